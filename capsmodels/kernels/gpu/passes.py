"""Checks that a kind of card has passed, remembered in the user's cache until its libraries or our kernels change."""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock

from capsmodels.common.atomic import write_atomically
from capsmodels.kernels.compiler import cache_folder
from capsmodels.kernels.gpu.availability import triton_version


@dataclass
class Pass:
    error: float | None = None  # None until the check has passed


@contextmanager
def remembered_pass(kind: str, device: torch.device, *identity: object) -> Iterator[Pass]:
    """Set its `error` to have it remembered. A failure is not, so that a card can be tried again once repaired.

    Processes that start together take turns here, so the first one builds and checks for all.
    """
    known, file = Pass(), None
    with ExitStack() as held:
        with suppress(OSError, RuntimeError, ValueError):  # No usable cache, or no record.
            if device.type != "cpu":  # Triton's interpreter says nothing about a card.
                name = hashlib.sha256(repr((_card(device), identity)).encode()).hexdigest()[:20]
                file = cache_folder() / f"checked-{kind}" / name
                file.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(file.with_suffix(".lock")))
                known.error = float(file.read_text())
        remembered = known.error
        yield known
        if file and known.error != remembered:
            with suppress(OSError):
                write_atomically(file, str(known.error).encode())


def card_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@functools.cache
def _card(device: torch.device) -> tuple[object, ...]:
    kernels = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    return card_name(device), str(torch.__version__), torch.backends.cudnn.version(), triton_version(), kernels.digest()
