"""The code in a job's key: a version for each part of ours, and a hash for each file that the user wrote or edited.

The code is read once. Keys are made from that copy and workers run it, whatever is edited meanwhile.
"""

import ast
import hashlib
import inspect
import json
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from capsmodels.common.installed import installed_files, read_files
from capsmodels.common.registry import Registry
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.store.edits import AROUND_THE_JOBS, edited_files, without_docstrings
from pipeline.store.imports import OURS, files_of, imported_files, is_ours

KERNELS = "capsmodels/kernels/"  # They are found by name as they run, so whatever uses one is taken to use all.

Code = dict[str, str]  # such as {"model orthcaps_s": "1.2", "plugins/mine.py": "5d1f..."}


def digest(content: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:length]


def file_checksum(path: Path) -> str:
    return _checksum(path.absolute(), stamp(path))


def stamp(path: Path | os.DirEntry[str]) -> tuple[int, int, int]:
    """It differs after any change to a file. A copy can keep the first of the two times, but not the second."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _checksum(path: Path, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def read_sources() -> dict[str, bytes]:
    """Our code, the plugins, and the project's files that they import, by path from the import root."""
    sources = installed_files() | read_files(Path(), paths.PLUGINS.name)
    unread = [name for name in sources if not is_ours(name)]
    while unread:
        importer = unread.pop()
        for name in imported_files(importer, sources[importer]):
            if name not in sources and not is_ours(name) and Path(name).is_file():
                sources[name] = Path(name).read_bytes()
                unread.append(name)
    return sources


@cache
def installed_digest() -> str:
    """Of all our code, as it is. It is in no trial's key: it makes the stages run again, and the timings."""
    return digest({name: hashlib.sha256(content).hexdigest() for name, content in installed_files().items()})


def write_sources(folder: Path, names: list[str]) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(read_sources()[name])


def code_of(registry: Registry, name: str) -> Code:
    """The versions of the class and of its bases, if they are ours. If it has none, the hashes of its files too.

    Either way, with the hashes of the files of ours that it uses and that were edited.
    """
    cls, label = registry.get(name), f"{registry.kind} {name}"
    ours = [base for base in reversed(cls.__mro__) if base.__module__.partition(".")[0] in OURS]
    code = {label: ".".join(str(vars(base)["version"]) for base in ours if "version" in vars(base))}
    code |= edits_under(cls.__module__, *(base.__module__ for base in ours))
    if cls in ours and "version" in vars(cls):
        return code
    own = [f"{cls.__module__.replace('.', '/')}{end}" for end in (".py", "/__init__.py")]
    files = _reached(own, into_ours=False)
    if not files:  # A plugin may register a class of some installed package.
        files = {cls.__module__: Path(inspect.getfile(cls)).read_bytes()}
    return code | {file: _meaning(file, content) for file, content in sorted(files.items())}


def edits_under(*modules: str) -> Code:
    """The edited files of ours that those modules use, however indirectly."""
    if not (edited := edited_files()):
        return {}
    return {name: edited[name] for name in sorted(files_under(*modules) & edited.keys())}


def files_under(*modules: str) -> set[str]:
    return set(_reached((file for module in modules for file in files_of(module)), into_ours=True))


def versions_in(code: Code) -> Code:
    """Without the hashes of files."""
    return {name: value for name, value in code.items() if name == "trainer" or (" " in name and "/" not in name)}


def model_code(model: str, options: dict[str, Any]) -> Code:
    from capsmodels.models.base import MODELS  # They import torch, which most stages do without.
    from capsmodels.models.parts import chosen_parts

    code = code_of(MODELS, model)
    for registry, part in chosen_parts(options):
        code = code | code_of(registry, part)
    if model == "cnn" and options.get("match"):  # Its size follows from that model's.
        code = code | model_code(options["match"], options["match_options"])
    return code


def files_read(declared: list[Path], settings: Any) -> dict[str, str]:
    """The checksums of the files that a task or a question declares, and of any that one of its settings names."""
    for path in declared:
        if not Path(path).is_file():
            raise UserError(f"{path}: a plugin's `files` names it, and there is no such file. Correct the path.")
    named = map(Path, filter(os.path.isfile, map(os.path.expanduser, _texts(settings))))
    root = f"{paths.project_root()}/" if paths.is_a_copy() else ""  # So that the copy's keys are the project's.
    return {str(path).removeprefix(root): file_checksum(Path(path)) for path in (*declared, *named)}


def _texts(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts(value)


def _reached(start: Iterable[str], into_ours: bool) -> dict[str, bytes]:
    """Those files, all that they import, and the other files in `plugins/` that the user's mention."""
    sources, unread, found = read_sources(), list(start), dict[str, bytes]()
    others = [name for name in sources if name.startswith(f"{paths.PLUGINS}/") and not name.endswith(".py")]
    while unread:
        if (name := unread.pop()) in sources and name not in found and not name.startswith(AROUND_THE_JOBS):
            found[name] = content = sources[name]
            unread += [each for each in imported_files(name, content) if into_ours or not is_ours(each)]
            if name == f"{KERNELS}__init__.py":
                unread += [each for each in sources if each.startswith(KERNELS)]
            if not is_ours(name):
                unread += [other for other in others if Path(other).name.encode() in content]
    return found


@cache
def _meaning(name: str, content: bytes) -> str:
    """Blind to comments, docstrings and layout, and to nothing else."""
    if name.startswith(f"{paths.PLUGINS}/") and not name.endswith(".py"):
        return digest(content.hex(), 12)
    return digest(ast.unparse(without_docstrings(content)), 12)
