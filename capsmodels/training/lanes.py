"""Seeds side by side in one process. Each has a lane, so that what it learns does not depend on its neighbours."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Protocol, TypeVar
from weakref import WeakValueDictionary, ref

import torch

from capsmodels.common.randomness import CpuGenerators

MOST_SIDE_BY_SIDE = 8  # CUDA has this many queues for a process, unless it is told otherwise.
STREAMS_OF_A_CARD = 32  # Torch hands these out in a circle.


class Lane:
    """Its own states of the global random generators, and on a card its own stream."""

    _on_the_cpu: ClassVar[Callable[[], "Lane | None"]] = lambda: None  # whose states the CPU's generators are in

    def __init__(self, device: torch.device, has_stream: bool = True) -> None:
        self.device, self.stream = device, None
        self._left_at: CpuGenerators | None = None
        if device.type == "cuda" and has_stream:
            self.stream, self._default = _free_stream(self, device), torch.cuda.default_generators[device.index]
            # Graphs that were captured with one state would all read their seed from one place.
            self._own = self._default.clone_state()

    def take_cpu_generators(self) -> None:
        """Before anything that may draw from them. Swapping them takes a good part of the time of a graph's replay."""
        if (other := Lane._on_the_cpu()) is not self:
            if other:
                other._left_at = CpuGenerators.now()
            if self._left_at:
                self._left_at.restore()
            Lane._on_the_cpu = ref(self)

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self.stream is None:
            yield
            return
        outer = self._default.graphsafe_get_state()
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        self._default.graphsafe_set_state(self._own)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            self._default.graphsafe_set_state(outer)


_holders = WeakValueDictionary[torch.cuda.Stream, Lane]()


def _free_stream(lane: Lane, device: torch.device) -> torch.cuda.Stream:
    """The first that no living lane has. Each stream keeps a cuBLAS workspace once used, so new ones would leak."""
    stream = next((each for each in _streams(device) if each not in _holders), _streams(device)[-1])
    _holders[stream] = lane
    return stream


@functools.cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(STREAMS_OF_A_CARD)]


class InLane(Protocol):
    lane: Lane

    def steps_of_epoch(self) -> Iterator[float]: ...


Seed = TypeVar("Seed", bound=InLane)


def epoch_side_by_side(seeds: Sequence[Seed], on_step: Callable[[Seed, float], None]) -> dict[Seed, Exception]:
    """One epoch of each, a step in turn. On a card their steps overlap. Returns the errors of those that failed."""
    running, errors = {seed: seed.steps_of_epoch() for seed in seeds}, dict[Seed, Exception]()
    try:
        while running:
            for seed, steps in list(running.items()):
                try:
                    with seed.lane.entered():
                        epochs_done = next(steps, None)
                except Exception as error:
                    errors[seed], epochs_done = error, None
                if epochs_done is None:
                    del running[seed]
                else:
                    on_step(seed, epochs_done)
    finally:
        for stream in (seed.lane.stream for seed in seeds if seed.lane.stream):
            stream.synchronize()
    return errors
