"""Which files a Python file uses, from its text alone."""

import ast
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from capsmodels.common.installed import installed_files

OURS = ("capsmodels", "pipeline", "stages")


def is_ours(name: str) -> bool:
    """Of a file, by its path from the import root."""
    return name.partition("/")[0] in OURS


def files_of(module: str) -> list[str]:
    """Those that importing it could run. Most of them do not exist."""
    path = Path(*module.split("."))
    return [f"{each.as_posix()}{end}" for each in (path, *path.parents[:-1]) for end in (".py", "/__init__.py")]


@cache
def imported_files(name: str, source: bytes) -> list[str]:
    package, modules = ".".join(Path(name).parent.parts), list[str]()
    with suppress(SyntaxError, ValueError, ImportError):  # The loader says what is wrong with such a file.
        tree = ast.parse(source if name.endswith(".py") else "")
        bound = dict[str, str]()
        for alias, module in _imports(tree, package, skips_annotations=is_ours(name)):
            modules.append(module)
            bound[alias] = module
        modules += [
            f"capsmodels.{node.attr}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
            if "capsmodels" in (node.value.id, bound.get(node.value.id))
        ]
    return [file for module in (package, *modules) for file in files_of(_lazy_names().get(module, module))]


def outside_packages(name: str, source: bytes) -> set[str]:
    """The top-level packages that it imports, other than ours."""
    return {file.partition("/")[0] for file in imported_files(name, source) if "/" in file and not is_ours(file)}


def _imports(node: ast.AST, package: str, skips_annotations: bool) -> Iterator[tuple[str, str]]:
    """Each name that is bound, and the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from ((alias.asname or alias.name, f"{parent}.{alias.name}") for alias in node.names)
    elif not (skips_annotations and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package, skips_annotations)


@cache
def _lazy_names() -> dict[str, str]:
    """Where the names at the library's top, such as `capsmodels.inspect`, come from."""
    stub = ast.parse(installed_files()["capsmodels/__init__.pyi"])
    return {f"capsmodels.{name}": module for name, module in _imports(stub, "capsmodels", False)}
