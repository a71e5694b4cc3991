"""Capturing work as a CUDA graph, and telling beforehand what a graph could not repeat."""

import gc
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from capsmodels.common.randomness import CpuGenerators

NO_GRAPH = "CAPSMODELS_NO_GRAPH"


def graphs_are_allowed() -> bool:
    return os.environ.get(NO_GRAPH, "0") in ("", "0")


class Unfit(Exception):
    """A graph would not do what the eager step does."""


def capture(work: Callable[[], Tensor], generator: torch.Generator) -> Callable[[], Tensor]:
    """Returns the replay, which gives the same tensor each time. The current stream must not be the default one."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # The graph has a pool of its own, and other trials may share the card.
    try:
        with _capturing(generator) as graph:
            result = work()
    except BaseException:
        # A failed capture leaves torch's generators refusing to draw, until another one has ended well.
        with warnings.catch_warnings(action="ignore"), _capturing(generator):
            pass
        raise
    finally:
        torch.cuda.synchronize()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@contextmanager
def _capturing(generator: torch.Generator) -> Iterator[torch.cuda.CUDAGraph]:
    graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    with warnings.catch_warnings(action="ignore"):  # Torch 2.11 needs this, and 2.14 calls it deprecated.
        graph.register_generator_state(generator)
    graph.capture_begin(capture_error_mode="thread_local")
    gc.disable()  # An old graph that was destroyed now would spoil the capture.
    try:
        yield graph
    except BaseException:
        with suppress(RuntimeError):
            graph.capture_end()
        raise
    else:
        graph.capture_end()
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def refusing_to_wait(who: str) -> Iterator[None]:
    """Finds the usual obstacle to a capture before one has begun."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error):
            raise Unfit(f"{who} waits for the GPU within a step, as `.item()` and `if tensor:` do") from None
        raise
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def host_state(owners: Iterable[object], tensors: Iterable[Tensor] = ()) -> bytes:
    """What a replay would not change: the owners' plain numbers, where the tensors lie, and the CPU's generators."""
    numbers = [value for owner in owners for value in vars(owner).values() if isinstance(value, int | float)]
    python, numpy, of_torch = CpuGenerators.now()
    return pickle.dumps((numbers, [each.data_ptr() for each in tensors], python, numpy, of_torch.numpy()))
