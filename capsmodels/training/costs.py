"""What a trial has cost, though others share its process and its card."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

TIMED_STEPS = 12  # The first few build and check things.


class Costs:
    def __init__(self, device: torch.device, ranks: int) -> None:
        self.device, self.ranks, self.steps_to_time = device, ranks, TIMED_STEPS if device.type == "cuda" else 0
        self.spent = defaultdict[str, float](float)  # Carried through checkpoints.

    @contextmanager
    def counted_as(self, name: str) -> Iterator[None]:
        started, cpu_before = time.perf_counter(), time.process_time()
        yield
        self.spent[name] += time.perf_counter() - started
        # Processor time, so that a busy machine does not make a trial look dearer.
        self.spent["core_seconds"] += (time.process_time() - cpu_before) * self.ranks

    @contextmanager
    def of_a_step(self) -> Iterator[None]:
        """A process's first steps each wait until its neighbours' work is done, and the card times them."""
        if not self.steps_to_time:
            yield
            return
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize(self.device)
        start.record()
        yield
        end.record()
        end.synchronize()
        self.spent["fastest_step"] = min(self.spent.get("fastest_step", math.inf), start.elapsed_time(end) / 1000)
        self.steps_to_time -= 1

    def add_epoch(self, steps: int, images: int) -> None:
        self.spent["images"] += images
        self.spent["steps"] += steps

    def summary(self) -> dict[str, float]:
        """On a card, the time and the speed are those of its steps with the card to themselves."""
        spent, seconds, on_card = self.spent, self.spent["training_seconds"], {}
        if self.device.type == "cuda":
            seconds = spent["steps"] * spent["fastest_step"]
            on_card = {"card_seconds": seconds * self.ranks}
        return {"core_seconds": spent["core_seconds"], "images_per_second": spent["images"] / seconds, **on_card}
