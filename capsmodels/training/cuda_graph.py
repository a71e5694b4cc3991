"""A step's forward and backward pass, replayed as one CUDA graph instead of launched operation by operation.

The optimiser stays outside the graph. Its rate and its momentum change at every step, and a graph would fix them.
"""

import os
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor, nn

from capsmodels.reference.precision import largest_relative_error
from capsmodels.training.images import Batch

Pass = Callable[[Batch], Tensor]  # Leaves gradients on the model's parameters, and returns the step's totals.
CHECKED_STEPS = 2
# cuDNN sums gradients in an order that varies from run to run, and bfloat16 rounds the sums to 1 part in 256.
TOLERANCE = 0.02
NO_GRAPH = "CAPSMODELS_NO_GRAPH"
WITHOUT_GRAPH = "Training without a CUDA graph"


def graphs_are_allowed() -> bool:
    return os.environ.get(NO_GRAPH, "0") in ("", "0")


class Unfit(Exception):
    """A graph would not do what the eager pass does."""


class GraphedPass:
    """Stands in for `eager`. The first step is captured; the next ones run both ways, and learn from the eager pass."""

    def __init__(self, eager: Pass, model: nn.Module, notify: Callable[[str], object]) -> None:
        self.eager, self.model, self.notify = eager, model, notify
        self.parameters = list(model.parameters())
        self.graph: torch.cuda.CUDAGraph | None = None
        self.gradients: list[Tensor | None] = []
        self.steps = 0

    def __call__(self, batch: Batch) -> Tensor:
        self.steps += 1
        if self.steps <= 1 + CHECKED_STEPS:
            return self._on_probation(batch)
        return self._replay(batch) if self.graph else self.eager(batch)

    def _on_probation(self, batch: Batch) -> Tensor:
        if self.steps > 1 and not self.graph:
            return self.eager(batch)
        before, on_host = _Snapshot(self.model), _host_state(self.model)
        totals = self.eager(batch)
        after = _Snapshot(self.model)
        try:
            if _host_state(self.model) != on_host:
                raise Unfit("the model counts or draws random numbers on the CPU, which a replay would not repeat")
            before.restore()
            if self.graph:
                self._compare(self._replay(batch), totals, after)
            else:
                self._capture(batch)
        except Exception as error:  # The eager pass has just worked, so training can go on with it.
            self.graph, self.gradients = None, []
            reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            self.notify(f"{WITHOUT_GRAPH}: {reason}.")
        after.restore()
        torch.cuda.empty_cache()  # The graph has a pool of its own, and other trials may share the card.
        return totals

    def _capture(self, batch: Batch) -> None:
        self.inputs = Batch(*(None if part is None else part.clone() for part in batch))  # type: ignore[arg-type]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream):
                with _refusing_to_wait():  # This also gives the new stream its cuBLAS workspace.
                    self.eager(self.inputs)
                self.model.zero_grad()
                stream.synchronize()
                torch.cuda.empty_cache()
                with _capturing(graph):
                    self.totals = self.eager(self.inputs)
        finally:
            torch.cuda.synchronize()
        self.graph, self.gradients = graph, [parameter.grad for parameter in self.parameters]

    def _replay(self, batch: Batch) -> Tensor:
        assert self.graph
        for held, part in zip(self.inputs, batch, strict=True):
            if held is not None and part is not None:
                if held.shape != part.shape:
                    return self.eager(batch)
                held.copy_(part)
        self.graph.replay()
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        return self.totals.clone()

    def _compare(self, totals: Tensor, eager_totals: Tensor, eager: "_Snapshot") -> None:
        replayed = _Snapshot(self.model)
        for name, ours, theirs in (
            ("loss", [totals[0]], [eager_totals[0]]),
            ("gradients", replayed.gradients, eager.gradients),
            ("buffers", replayed.buffers, eager.buffers),
        ):
            if not _agree(ours, theirs):
                raise Unfit(f"a replay and an eager step differ in their {name}")


class _Snapshot:
    """All that a pass changes on the device."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.random = model, torch.cuda.get_rng_state()
        self.gradients = [parameter.grad for parameter in model.parameters()]
        self.buffers = [buffer.clone() for buffer in model.buffers()]

    @torch.no_grad()
    def restore(self) -> None:
        torch.cuda.set_rng_state(self.random)
        for parameter, gradient in zip(self.model.parameters(), self.gradients, strict=True):
            parameter.grad = gradient
        for buffer, value in zip(self.model.buffers(), self.buffers, strict=True):
            buffer.copy_(value)


def _host_state(model: nn.Module) -> bytes:
    """The modules' plain numbers, where their buffers lie, and the CPU's generators."""
    numbers = [value for module in model.modules() for value in vars(module).values() if isinstance(value, int | float)]
    places = [buffer.data_ptr() for buffer in model.buffers()]
    return pickle.dumps((numbers, places, random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _agree(ours: list, theirs: list) -> bool:
    """Each tensor within the tolerance of its own size."""
    if [each is None for each in ours] != [each is None for each in theirs]:
        return False
    found, exact = ([each for each in side if each is not None] for side in (ours, theirs))
    return all(map(torch.equal, found, exact)) or largest_relative_error(found, exact, TOLERANCE) <= TOLERANCE


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Finds the usual obstacle to a capture before one has begun."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error):
            raise Unfit("the model waits for the GPU within a step, as `.item()` and `if tensor:` do") from None
        raise
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        yield
    except BaseException:
        with suppress(RuntimeError):
            graph.capture_end()
        # A failed capture leaves torch's generator refusing to draw, until another one has ended well.
        with warnings.catch_warnings(action="ignore"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            pass
        raise
    graph.capture_end()
