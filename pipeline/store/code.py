"""The project's code, read once. Keys are made from this copy and workers run it, whatever is edited meanwhile."""

import ast
import hashlib
import importlib.util
import inspect
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import capsmodels
import pipeline
from pipeline import paths

SUFFIXES = {".py", ".c", ".h"}
COMPUTING = (
    "capsmodels/",
    "plugins/",
    "pipeline/metrics.py",
    "pipeline/tasks.py",
    "pipeline/training/",
    "pipeline/evaluation/",
)
# Tests hold these to their references, so only a timing depends on them.
FAST_PATHS = ("capsmodels/kernels/", "pipeline/training/cuda_graph.py")
# These move or check values that are in a key already. The library's front page names every module.
PLUMBING = {
    *(f"capsmodels/{name}.py" for name in ("__init__", "atomic", "errors", "registry", "saving", "shipped")),
    *(f"capsmodels/{name}.py" for name in ("appearance", "limits", "sizing")),  # These only describe or refuse a model.
    "pipeline/training/settings.py",
}

Digests = dict[str, str]  # by file


def digest(content: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def package_folders() -> dict[str, Path]:
    folders = {"capsmodels": capsmodels.__path__[0], "pipeline": pipeline.__path__[0], "plugins": str(paths.PLUGINS)}
    return {name: Path(folder).resolve() for name, folder in folders.items()}


@cache
def read_sources() -> dict[str, bytes]:
    """By path from the import root. An installed library holds the pipeline under `template`, which is left out."""
    return {
        name: path.read_bytes()
        for package, folder in package_folders().items()
        for path in sorted(folder.rglob("*"))
        if path.suffix in SUFFIXES and path.is_file()
        if "/." not in (name := f"{package}/{path.relative_to(folder).as_posix()}")
        if not name.startswith("capsmodels/template/")
    }


def write_sources(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(read_sources()[name])


def model_files(model: str, options: dict[str, Any]) -> list[Path]:
    files = capsmodels.defining_files(model, **options)
    if model == "cnn" and options.get("match"):
        files += capsmodels.defining_files(options["match"], **options["match_options"])
    return files


def job_code(model: str, options: dict[str, Any], task: str, entries: list[Any], timed: bool = False) -> Digests:
    """All that can change a job's result: its model, task and `entries`, and what those import."""
    from pipeline.tasks import find_tasks  # It imports torch, which tracking does without.

    files = [Path(inspect.getfile(each)) for each in (find_tasks()[task], *entries)]
    return file_digests((*model_files(model, options), *files), timed)


@cache
def file_digests(files: tuple[Path, ...], timed: bool = False) -> Digests:
    sources, queue, found = read_sources(), [_name(path) for path in files], set[str]()
    while queue:
        name = queue.pop()
        if name in sources and name.startswith(COMPUTING) and name not in found | PLUMBING:
            found.add(name)
            queue += _imported(name, sources[name])
    digests = {name: _meaning(sources[name]) for name in sorted(found) if not name.startswith(FAST_PATHS)}
    if timed:
        digests |= {name: digest(code.hex()) for name, code in sources.items() if name.startswith(FAST_PATHS)}
    # A plugin may register a class of some installed package.
    return digests | {path.name: _meaning(path.read_bytes()) for path in files if not _name(path)}


def _name(path: Path) -> str:
    for package, folder in package_folders().items():
        for candidate in (path.absolute(), path.resolve()):
            if candidate.is_relative_to(folder) and not candidate.is_relative_to(folder / "template"):
                return f"{package}/{candidate.relative_to(folder).as_posix()}"
    return ""


@cache
def _imported(name: str, source: bytes) -> list[str]:
    """The files that its imports could mean. Those that do not exist are dropped later."""
    package, modules, nodes = ".".join(name.split("/")[:-1]), [], list(ast.walk(ast.parse(source)))
    aliases = {node.asname or node.name for node in nodes if isinstance(node, ast.alias) and node.name == "capsmodels"}
    for node in nodes:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in {"capsmodels", *aliases}:
            modules.append(f"capsmodels.{node.attr}")
    public = {module.removeprefix("capsmodels.") for module in modules}.intersection(capsmodels.__all__)
    modules += [getattr(getattr(capsmodels, each), "__module__", "") for each in public]
    return [module.replace(".", "/") + ending for module in modules for ending in (".py", "/__init__.py")]


@cache
def _meaning(source: bytes) -> str:
    """Blind to comments, docstrings, layout and the order of imports, and to settings, which keys hold by value."""
    tree = ast.parse(source)
    imports = sorted(
        (getattr(node, "level", 0), getattr(node, "module", None) or "", alias.name, alias.asname or "")
        for node in tree.body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    )
    tree.body = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in ast.walk(tree):
        declares_settings = isinstance(node, ast.ClassDef) and node.name in ("Options", "Settings", "TaskSettings")
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not (_does_nothing(line) or (declares_settings and _is_field(line)))]
    return digest([imports, ast.unparse(tree)], 12)


def _does_nothing(line: ast.stmt) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))


def _is_field(line: ast.stmt) -> bool:
    return isinstance(line, ast.AnnAssign) and "ClassVar" not in ast.unparse(line.annotation)
