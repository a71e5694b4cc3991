"""Where the installed code is, and what its files hold."""

import hashlib
from functools import cache
from pathlib import Path

import capsmodels

_LIBRARY = Path(capsmodels.__file__).parent
CODE_ROOT = _LIBRARY / "template" if (_LIBRARY / "template").is_dir() else _LIBRARY.parent  # A wheel, or a checkout.


@cache
def installed_files() -> dict[str, bytes]:
    """The library, the pipeline and the stages, by path from the import root. The pretrained weights are left out."""
    library = read_files(
        _LIBRARY.parent, *(f"capsmodels/{each.name}" for each in _LIBRARY.iterdir() if each != CODE_ROOT)
    )
    return library | read_files(CODE_ROOT, "pipeline", "stages")


def fingerprint(content: bytes) -> str:
    """The same in a checkout on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def read_files(root: Path, *names: str) -> dict[str, bytes]:
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for name in names
        for path in (root / name, *(root / name).rglob("*"))
        if path.is_file()
        and "__pycache__" not in path.parts
        and path.name != ".DS_Store"
        and path.suffix != ".safetensors"
    }
