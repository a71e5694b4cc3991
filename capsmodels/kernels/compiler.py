"""Builds the C kernels on first use with the system's compiler, and keeps them in the user's cache."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from capsmodels.kernels.pointers import Pointer

SOURCES = Path(__file__).parent / "c"
# Images or positions that a kernel works on at once; see c/lanes.h.
LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
STORED = (torch.float32, torch.bfloat16)  # See c/storage.h.
FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared"]
FLAGS += ["-mprefer-vector-width=512"] if LANES == 16 else []
# Kernels that are specialised to no shape, and that most studies use.
COMMON = [(name, {"BFLOAT16": kind}) for name in ("convolution", "batch_norm", "scaling", "rows") for kind in (0, 1)]
SECONDS_FOR_A_BUILD = 5  # After that, the process that claimed it is taken to be gone.


class Library:
    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))

    def run(self, function: str, *arguments: Pointer | int | float | None) -> None:
        """Call a kernel with checked tensors, longs and floats. Its last argument is torch's thread count."""
        if getattr(self._functions, function)(*map(_to_c, (*arguments, torch.get_num_threads()))):
            raise MemoryError(f"The C kernel `{function}` could not allocate its working memory.")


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
    build = _Build(name, constants)
    try:
        with suppress(OSError):  # Not built yet, or damaged.
            return Library(build.cached)
        if not build.claim():
            _wait_for_another_process(build)
            with suppress(OSError):
                return Library(build.cached)
        return Library(build.into_cache())
    except (OSError, RuntimeError):  # No usable cache: build for this process alone.
        with tempfile.TemporaryDirectory() as folder:
            return Library(build.into(Path(folder)))


def library_for(x: torch.Tensor, name: str, **constants: int) -> Library:
    """The same, for kernels that read `x` as it is stored."""
    return library(name, BFLOAT16=STORED.index(x.dtype), **constants)


@functools.cache
def _compiler_target(command: tuple[str, ...]) -> str:
    """The compiler's version and this processor's features, since machines may share one cache."""
    macros = subprocess.run([*command, "-dM", "-E", "-x", "c", os.devnull], capture_output=True, text=True, check=True)
    return platform.machine() + "".join(sorted(macros.stdout.splitlines()))


class _Build:
    def __init__(self, name: str, constants: dict[str, int]) -> None:
        compiler = (*shlex.split(os.environ.get("CC") or "cc"), *FLAGS)
        self.command = [*compiler, *(f"-D{key}={value}" for key, value in {"LANES": LANES, **constants}.items())]
        self.source = SOURCES / f"{name}.c"
        identity = [" ".join(self.command), _compiler_target(compiler), self.source.read_text()]
        identity += [header.read_text() for header in sorted(SOURCES.glob("*.h"))]
        self.file_name = f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.so"

    @property
    def cached(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsmodels" / self.file_name

    @property
    def claimed(self) -> Path:
        """It exists while a process builds for the cache. That only spares work, since two builds do no harm."""
        return self.cached.with_suffix(".building")

    def claim(self) -> bool:
        self.cached.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.claimed.touch(exist_ok=False)
            return True
        return False

    def into_cache(self) -> Path:
        try:
            with tempfile.TemporaryDirectory(dir=self.cached.parent) as folder:
                return self.into(Path(folder)).replace(self.cached)
        finally:
            self.claimed.unlink(missing_ok=True)

    def into(self, folder: Path) -> Path:
        target = folder / self.file_name
        subprocess.run([*self.command, str(self.source), "-o", str(target)], capture_output=True, check=True)
        with target.open("rb") as built:  # A library cut short by a power loss would crash whoever loads it.
            os.fsync(built.fileno())
        return target


def _wait_for_another_process(build: _Build) -> None:
    """Workers that start together want the same kernels at once. Those that wait build what is likely to come next."""
    deadline = time.monotonic() + SECONDS_FOR_A_BUILD
    others = (_Build(name, constants) for name, constants in COMMON)
    spare = (other for other in others if not other.cached.exists() and other.claim())
    while build.claimed.exists() and time.monotonic() < deadline:
        if other := next(spare, None):
            with suppress(subprocess.SubprocessError):  # It shows where that kernel is needed.
                other.into_cache()
        else:
            time.sleep(0.05)


def _to_c(argument: Pointer | int | float | None) -> object:
    if argument is None or isinstance(argument, Pointer):
        return argument
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    raise TypeError(f"A C kernel takes numbers and what `kernels.pointers` gives, not {type(argument).__name__}.")
