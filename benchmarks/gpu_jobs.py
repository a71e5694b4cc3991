"""The checks and timings of `python -m benchmarks gpu`."""

import gc
import io
import os
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch

import capsmodels
from benchmarks.measuring import ROUNDS, Row, Work, in_turns, on_references, seconds
from benchmarks.memory import peak_megabytes
from benchmarks.textbook import TextbookCapsNet
from capsmodels.checks.step_check import TOLERANCE, StepCheck, differentiate, random_batch
from capsmodels.kernels.gpu.availability import why_no_triton
from capsmodels.kernels.gpu.twin import VERDICTS
from capsmodels.training.cuda_graph import CHECKED_STEPS, NO_GRAPH, WITHOUT_GRAPH
from capsmodels.training.images import Batch
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Recipe
from capsmodels.training.step import TrainingStep, resolve_precision

FAILED = "FAILED: "
BASELINES = ("Our references in a graph", "Our references", "Textbook model", "`torch.compile`")
SMALL_ORTHCAPS = {"stem_channels": [4, 4], "stem_strides": [4, 4], "primary_types": 3, "class_dim": 4}
REHEARSED: dict[str, dict[str, Any]] = {
    "capsnet": {"conv_channels": 4, "primary_types": 1, "primary_dim": 2, "class_dim": 2},
    "orthcaps_s": SMALL_ORTHCAPS,
    "orthcaps_d": SMALL_ORTHCAPS | {"blocks": 1},
    "matrix_capsnet": {"conv_channels": 4, "primary_types": 1, "conv_capsule_types": [2], "iterations": 2},
}


@dataclass(frozen=True)
class Jobs:
    """A rehearsal runs the same code on the CPU with small models. It has no CUDA graph, and its times mean nothing."""

    rehearsal: bool

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.rehearsal else torch.device("cuda", 0)

    def check_kernels(self) -> list[Row]:
        """The verdict that each kernel gets at its first call, at the shapes that the models give it."""
        with mock.patch.dict(os.environ, {"TRITON_INTERPRET": "1"} if self.rehearsal else {}):
            if reason := why_no_triton(self.device):
                raise RuntimeError(reason)
            for name in ("capsnet", "orthcaps_s", "orthcaps_d", "matrix_capsnet"):
                model = self._model(name).to(self.device)
                for precision in {"float32", self._precision()}:
                    with torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
                        differentiate(model, *random_batch(model, self._batch_size(name), 0))
        rows = []
        for verdict in VERDICTS.values():
            work, outcome = f"`{verdict.kernel}` on {verdict.inputs}", verdict.unused_because or "Used"
            errors = [] if verdict.error is None else [verdict.error]
            rows.append(Row(work, FAILED + outcome if verdict.is_fault else outcome, "error", errors, []))
            if verdict.speedup is not None:
                rows.append(Row(work, "Its reference", "times as fast", [verdict.speedup], []))
        return rows

    def check_model(self, name: str) -> list[Row]:
        error, limit = StepCheck(self._model(name)).error(self.device), f"float64, with a limit of {TOLERANCE}"
        return [
            Row(f"`{name}` loss and gradients", limit if error <= TOLERANCE else FAILED + limit, "error", [error], [])
        ]

    def fit_both_ways(self) -> list[Row]:
        """Each class is a bright row in noise, which any working model learns."""
        labels = torch.arange(100 if self.rehearsal else 4000) % 10
        images = torch.rand(len(labels), 28, 28) / 2
        images[torch.arange(len(labels)), 4 + 2 * labels] = 1
        options = REHEARSED["orthcaps_s"] if self.rehearsal else None
        fit = partial(capsmodels.fit, "orthcaps_s", (images, labels), options=options, device=self.device, epochs=3)
        times, results = [], []
        for no_graph in ("1", "0", "1"):  # The first run pays for building and checking the kernels.
            with mock.patch.dict(os.environ, {NO_GRAPH: no_graph}), redirect_stdout(io.StringIO()) as printed:
                times.append(seconds(lambda: results.append(fit().history[-1])))
            for line in printed.getvalue().splitlines():
                _refuse_fallback(line)
        rows = [Row("`fit` in a graph, 3 epochs of `orthcaps_s`", "No graph", "s", times[1:2], times[2:])]
        for key in ("train_loss", "val_accuracy"):
            rows.append(Row(f"Its last `{key}`", "No graph", "", [results[1][key]], [results[2][key]]))
        return rows

    def time_step(self, name: str, baseline: str) -> list[Row]:
        """Ours is a step as training takes it: the kernels in a graph, and then the optimiser."""
        work = f"`{name}` step in {self._precision()}, batch {self._batch_size(name)}"
        rows = []
        if baseline in ("Our references", "Textbook model"):  # A graph's memory would hide in its pool.
            ours, theirs = (self._peak_megabytes(self._step(name, side)) for side in ("No graph", baseline))
            rows.append(Row(f"{work}, peak memory with no graph", baseline, "MB", [ours], [theirs]))
        sides = self._step(name, "Ours"), self._step(name, baseline)
        return [in_turns(work, baseline, *sides, rounds=1 if self.rehearsal else ROUNDS), *rows]

    def _step(self, name: str, side: str) -> Work:
        torch.backends.cudnn.benchmark = True
        is_textbook = side == "Textbook model"
        model = (capsmodels.create_model(name) if is_textbook else self._model(name)).to(self.device)
        batch = Batch(*random_batch(model, self._batch_size(name), 0))
        trained = TextbookCapsNet().to(self.device) if is_textbook else model
        recipe = Recipe(schedule="exponential")  # It goes on for any number of steps.
        step: Any = TrainingStep(trained, recipe, 1, self._precision(), Ranks(), _refuse_fallback)
        if side not in ("Ours", "Our references in a graph"):
            step.differentiate = step.eager_pass
        if side == "`torch.compile`":
            torch.compiler.reset()
            how: dict[str, Any] = {"backend": "eager"} if self.rehearsal else {"mode": "reduce-overhead"}
            step.model = torch.compile(model, **how)
        work = on_references(partial(step, batch)) if "references" in side else partial(step, batch)
        for _ in range(1 if self.rehearsal else 1 + CHECKED_STEPS):
            work()
        return work

    def _peak_megabytes(self, work: Work) -> float:
        gc.collect()
        if not self.rehearsal:
            torch.cuda.reset_peak_memory_stats()
        work()
        return peak_megabytes() if self.rehearsal else torch.cuda.max_memory_allocated() / 1e6

    def _model(self, name: str) -> capsmodels.Model:
        torch.manual_seed(0)
        if self.rehearsal:
            return capsmodels.create_model(name, (1, 17, 17), 3, **REHEARSED.get(name, {}))
        return capsmodels.create_model(name)

    def _batch_size(self, name: str) -> int:
        return 2 if self.rehearsal else 16 if name == "matrix_capsnet" else 128

    def _precision(self) -> str:
        return resolve_precision("bfloat16" if self.rehearsal else "auto", self.device)


def _refuse_fallback(notice: str) -> None:
    if notice.startswith(WITHOUT_GRAPH):
        raise RuntimeError(notice)
