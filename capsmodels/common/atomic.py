"""Files that are whole or absent, whenever the process dies."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def open_atomically(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """What is written takes the place of `path` once the block has ended without an error.

    A link is replaced too, since it may lead into DVC's cache. Resolve a path that the user chose.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{_tag(path)}{uuid.uuid4().hex}.partial")
    try:
        with partial.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def remove_leftovers(path: Path) -> None:
    """Of writers of `path` that were killed. Only for a file that no other process is writing."""
    for leftover in path.parent.glob(f".{_tag(path)}*.partial"):
        leftover.unlink(missing_ok=True)


def _tag(path: Path) -> str:
    """The name itself may leave no room for more."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
