"""Timing two things in turns, and the row of the table that results."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

import capsmodels

Work = Callable[[], object]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ROUNDS = 7
SHORTEST_TURN = 0.1  # Seconds. Quicker work is repeated within its turn.


@dataclass(frozen=True)
class Row:
    """One measurement a round for our side and, if there is one, for the baseline."""

    work: str
    baseline: str
    unit: str
    ours: list[float]
    theirs: list[float]

    def cells(self) -> list[str]:
        ours = self._median(self.ours) if self.ours else "not measured"
        if not self.theirs:
            return [self.work, self.baseline, ours, "", "", ""]
        ratios = [theirs / own if own else math.inf for own, theirs in zip(self.ours, self.theirs, strict=True)]
        spread = f"{min(ratios):.1f}–{max(ratios):.1f}" if len(ratios) > 1 else "one run"
        return [self.work, self.baseline, ours, self._median(self.theirs), f"{statistics.median(ratios):.2f}×", spread]

    def _median(self, values: list[float]) -> str:
        median = statistics.median(values)
        return f"{median:{',.0f' if median >= 1000 else '.4g'}} {self.unit}"


def seconds(work: Work, repeats: int = 1) -> float:
    finish_queued_work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    finish_queued_work()
    return (time.perf_counter() - start) / repeats


def in_turns(work: str, baseline: str, ours: Work, theirs: Work, rounds: int = ROUNDS) -> Row:
    sides = (ours, theirs)
    for side in sides:
        side()
    repeats = [max(1, int(SHORTEST_TURN / seconds(side))) for side in sides]
    turns = [[1000 * seconds(side, count) for side, count in zip(sides, repeats, strict=True)] for _ in range(rounds)]
    return Row(work, baseline, "ms", [turn[0] for turn in turns], [turn[1] for turn in turns])


def on_references(work: Work) -> Work:
    return capsmodels.reference_paths()(work)


def forward_and_backward(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Work:
    leaves = [each.to(DEVICE).requires_grad_() for each in inputs]
    grad = torch.randn_like(function(*leaves))
    return lambda: torch.autograd.grad(function(*leaves), leaves, grad)


def finish_queued_work() -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
