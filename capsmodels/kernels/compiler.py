"""Builds the C kernels on first use with the system's compiler, and keeps them in the user's cache."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import torch
from filelock import FileLock

from capsmodels.common.atomic import write_atomically
from capsmodels.kernels.pointers import Pointer

SOURCES = Path(__file__).parent / "c"
# Images or positions that a kernel works on at once; see c/lanes.h.
LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
STORED = (torch.float32, torch.bfloat16)  # See c/storage.h.
FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared"]
FLAGS += ["-mprefer-vector-width=512"] if LANES == 16 else []


class Library:
    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))

    def run(self, function: str, *arguments: Pointer | int | float | None) -> None:
        """Call a kernel with checked tensors, longs and floats. Its last argument is torch's thread count."""
        if getattr(self._functions, function)(*map(_to_c, (*arguments, torch.get_num_threads()))):
            raise MemoryError(f"The C kernel `{function}` could not allocate its working memory.")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsmodels"


@functools.cache
def compiler_works() -> bool:
    """Whether C kernels can be built and loaded here. Without them, the references run."""
    if ctypes.sizeof(ctypes.c_long) < 8:  # As on Windows: the kernels' indices would overflow.
        return False
    try:
        library("rows", BFLOAT16=0)
    except (OSError, subprocess.SubprocessError):
        return False
    return True


@functools.cache
def library(name: str, **constants: int) -> Library:
    """The kernels of c/NAME.c, specialised to `constants`. Call it only if `compiler_works`."""
    compiler, source = (*shlex.split(os.environ.get("CC") or "cc"), *FLAGS), SOURCES / f"{name}.c"
    command = [*compiler, *(f"-D{key}={value}" for key, value in {"LANES": LANES, **constants}.items()), str(source)]
    identity = [command[:-1], _compiler_target(compiler), *map(Path.read_text, [source, *sorted(SOURCES.glob("*.h"))])]
    file_name = f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.so"
    try:
        cached = cache_folder() / file_name
        with FileLock(f"{cached}.lock"):  # Workers that start together want the same kernels at once.
            with suppress(OSError):  # Not built yet, or damaged.
                return Library(cached)
            return _build(command, cached)
    except (OSError, RuntimeError):  # No usable cache: build for this process alone.
        with tempfile.TemporaryDirectory() as folder:
            return _build(command, Path(folder, file_name))


def _build(command: list[str], target: Path) -> Library:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-o", built := Path(folder, target.name)], capture_output=True, check=True)
        write_atomically(target, built.read_bytes())  # A library cut short would crash whoever loads it.
    return Library(target)


def library_for(x: torch.Tensor, name: str, **constants: int) -> Library:
    """The same, for kernels that read `x` as it is stored."""
    return library(name, BFLOAT16=STORED.index(x.dtype), **constants)


@functools.cache
def _compiler_target(command: tuple[str, ...]) -> str:
    """The compiler's version and this processor's features, since machines may share one cache."""
    macros = subprocess.run([*command, "-dM", "-E", "-x", "c", os.devnull], capture_output=True, text=True, check=True)
    return platform.machine() + "".join(sorted(macros.stdout.splitlines()))


def _to_c(argument: Pointer | int | float | None) -> object:
    if argument is None or isinstance(argument, Pointer):
        return argument
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    raise TypeError(f"A C kernel takes numbers and what `kernels.pointers` gives, not {type(argument).__name__}.")
