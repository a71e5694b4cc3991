"""The checks and timings of `python -m benchmarks gpu`."""

import gc
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch

import capsmodels
from benchmarks.measuring import ROUNDS, Row, Work, finish_queued_work, in_turns, on_references
from benchmarks.memory import peak_megabytes
from benchmarks.textbook import TextbookCapsNet
from capsmodels.checks.step_check import TOLERANCE, StepCheck, differentiate, random_batch
from capsmodels.kernels.gpu.availability import why_no_triton
from capsmodels.kernels.gpu.twin import VERDICTS
from capsmodels.training.checkpoint_file import weights_checksum
from capsmodels.training.costs import TIMED_STEPS
from capsmodels.training.images import Batch, LabelledImages
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Recipe
from capsmodels.training.step import TrainingStep, resolve_precision
from capsmodels.training.trainer import Trainer


class Setting(NamedTuple):
    model: str
    preset: str | None = None
    optimiser: Any = "adamw"
    batch_size: int = 128


SETTINGS = {
    "`capsnet`": Setting("capsnet"),
    "`orthcaps_s`": Setting("orthcaps_s"),
    "`orthcaps_s` with Muon": Setting("orthcaps_s", optimiser="muon"),
    "`orthcaps_d`": Setting("orthcaps_d"),
    "`orthcaps_d` with `preset: authors`": Setting("orthcaps_d", "authors"),
    "`matrix_capsnet`": Setting("matrix_capsnet", batch_size=16),
    "`efficient_capsnet`": Setting("efficient_capsnet"),
    "`cnn`": Setting("cnn"),
}
FAILED, CHECKSUM = "FAILED: ", "checksum"
TUNED, REFERENCES, TEXTBOOK = "With cuDNN's tuning", "Our references in a graph", "Textbook model"
COMPILED, NO_GRAPH = "One seed's whole step, compiled and tuned", "No graph"
IMAGES, MOST_STEPS = 8192, 20_000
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

    def check(self, name: str) -> list[Row]:
        """The verdict that each kernel gets at the shapes of this model, and the whole model's error."""
        VERDICTS.clear()
        with mock.patch.dict(os.environ, {"TRITON_INTERPRET": "1"} if self.rehearsal else {}):
            if reason := why_no_triton(self.device):
                raise RuntimeError(reason)
            model = self._model(name).to(self.device)
            for precision in {"float32", self._precision()}:
                with torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
                    differentiate(model, *random_batch(model, self._batch_size(name), 0))
        rows = []
        for verdict in VERDICTS.values():
            work, outcome = f"`{verdict.kernel}` on {verdict.inputs}", verdict.unused_because or "Used"
            errors = [] if verdict.error is None else [verdict.error]
            rows.append(Row(work, FAILED + outcome if verdict.is_fault else outcome, "error", errors, []))
        error, limit = StepCheck(self._model(name)).error(self.device), f"float64, with a limit of {TOLERANCE}"
        baseline = limit if error <= TOLERANCE else FAILED + limit
        return [*rows, Row(f"{name}, loss and gradients", baseline, "error", [error], [])]

    def warm_up(self, name: str, side: str) -> list[Row]:
        self._steps(name, 1, side)
        return []

    def learn(self, name: str, seeds: int) -> list[Row]:
        """A checksum of the first seed's weights after a few steps."""
        trainers = [self._trainer(name, seed) for seed in range(seeds)]
        self._warmed_up(trainers)
        finish_queued_work()
        checksum = zlib.crc32(str(weights_checksum(trainers[0].model.state_dict())).encode())
        return [Row(f"{name}, weights beside other seeds", CHECKSUM, "", [checksum], [])]

    def time(self, name: str, seeds: int, baseline: str) -> list[Row]:
        """Ours is a step as training takes it by default, with the drawing of its batch and the optimiser."""
        work = f"{name}, {'alone' if seeds == 1 else f'{seeds} seeds'}, {self._precision()}, a step and a seed"
        their_seeds = seeds if baseline == TUNED else 1
        sides = self._steps(name, seeds), self._steps(name, their_seeds, baseline)
        row = in_turns(work, baseline, *sides, rounds=1 if self.rehearsal else ROUNDS)
        return [replace(row, ours=[t / seeds for t in row.ours], theirs=[t / their_seeds for t in row.theirs])]

    def peak_memory(self, name: str) -> list[Row]:
        """With no graph, in whose pool the memory would hide."""
        measure = partial(self._peak_megabytes, name)
        measure()  # CUDA's libraries keep what they take in a stream's first step.
        return [Row(f"{name}, peak memory", "Our references", "MB", [measure()], [on_references(measure)()])]  # type: ignore[list-item]

    def _peak_megabytes(self, name: str) -> float:
        gc.collect()
        if self.rehearsal:
            self._steps(name, 1, NO_GRAPH)
            return peak_megabytes()
        torch.cuda.reset_peak_memory_stats()
        left_by_earlier_jobs = torch.cuda.memory_allocated()
        self._steps(name, 1, NO_GRAPH)
        return (torch.cuda.max_memory_allocated() - left_by_earlier_jobs) / 1e6

    def _steps(self, name: str, seeds: int, side: str = "") -> Work:
        """One step of each seed."""
        if side == TEXTBOOK:
            recipe = Recipe(schedule="exponential", repeatable=False)  # It goes on for any number of steps.
            step = TrainingStep(TextbookCapsNet().to(self.device), recipe, 1, self._precision(), Ranks())
            like = capsmodels.create_model("capsnet").to(self.device)
            return partial(step, Batch(*random_batch(like, self._batch_size(name), 0)))
        trainers = [self._trainer(name, seed, repeatable=side not in (TUNED, COMPILED)) for seed in range(seeds)]
        for trainer in trainers:
            if side == NO_GRAPH:
                trainer.graphed = None
            if side == COMPILED:
                step = trainer.step
                step.model = torch.compile(step.model, backend="eager" if self.rehearsal else "inductor")  # type: ignore[assignment]
                step.orthogonal = []
        if side == REFERENCES:
            with capsmodels.reference_paths():
                return on_references(self._warmed_up(trainers))
        return self._warmed_up(trainers)

    def _warmed_up(self, trainers: list[Trainer]) -> Work:
        running: dict[Trainer, Iterator[float]] = {trainer: trainer.steps_of_epoch() for trainer in trainers}

        def step_each() -> None:
            for trainer, steps in running.items():
                with trainer.lane.entered():
                    next(steps)

        for _ in range(2 if self.rehearsal else TIMED_STEPS + 1):
            step_each()
        return step_each

    def _trainer(self, name: str, seed: int, repeatable: bool = True) -> Trainer:
        model, size = self._model(name, seed).to(self.device), self._batch_size(name)
        images = torch.randint(256, (IMAGES, *model.input_shape), dtype=torch.uint8)
        data = LabelledImages(images.to(self.device), torch.arange(IMAGES, device=self.device) % model.num_classes)
        recipe = Recipe(batch_size=size, optimiser=SETTINGS[name].optimiser, repeatable=repeatable)
        recipe = recipe.model_copy(update={"precision": self._precision()})
        return Trainer(model, data, data, recipe, seed, _refuse_fallback, epoch_images=size * MOST_STEPS)

    def _model(self, name: str, seed: int = 0) -> capsmodels.Model:
        torch.manual_seed(seed)
        model, preset = SETTINGS[name][:2]
        if self.rehearsal:
            return capsmodels.create_model(model, (1, 17, 17), 3, preset=preset, **REHEARSED.get(model, {}))
        return capsmodels.create_model(model, preset=preset)

    def _batch_size(self, name: str) -> int:
        return 2 if self.rehearsal else SETTINGS[name].batch_size

    def _precision(self) -> str:
        return resolve_precision("bfloat16" if self.rehearsal else "auto", self.device)


def _refuse_fallback(notice: str) -> None:
    raise RuntimeError(notice)
