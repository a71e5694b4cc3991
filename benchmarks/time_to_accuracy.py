"""Core-seconds from scratch to 99.1% on MNIST. Needs the pipeline's packages, and downloads MNIST if it is missing.

Both models climb one ladder of budgets with one recipe. Each rung is a new one-cycle run on one thread, and the first
to reach the target on the validation split counts. The test split is not read.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import DEVICE, Row
from capsmodels.training.recipe import Augment, Recipe
from capsmodels.training.step import tune_process
from pipeline.data.prepared import PreparedData, Split, load_prepared
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from pipeline.tasks import TaskSettings
from pipeline.training.building import build_trainer

TARGET = 0.991
# (epochs, share of the training split): 0.5, 0.75, 1, 1.5, 2, 3 and 4 passes over the data.
LADDER = [(1, 0.5), (1, 0.75), (1, 1.0), (2, 0.75), (2, 1.0), (3, 1.0), (4, 1.0)]
RECIPE = Recipe(batch_size=64, learning_rate=0.01, precision="float32", augment=Augment(shift=1))


def time_to_accuracy(data_path: str, seeds: int) -> Iterator[Row]:
    tune_process(1)
    with tempfile.TemporaryDirectory() as folder:
        settings = DataSettings(name="mnist", path=data_path)
        prepare(load_source(settings), settings, Path(folder, "prepared"))
        data = load_prepared(Path(folder, "prepared"))
        pairs = [[_climb(name, seed, data) for name in ("orthcaps_s", "efficient_capsnet")] for seed in range(seeds)]
    ours, theirs = map(list, zip(*pairs, strict=True))
    yield Row("`orthcaps_s` to 99.1% on MNIST", "`efficient_capsnet`", "core-s", ours, theirs)


def _climb(name: str, seed: int, data: PreparedData) -> float:
    """The training seconds of the first rung that reaches the target; infinity if none does."""
    for epochs, share in LADDER:
        count = round(share * len(data.train))
        part = replace(data, train=Split(data.train.images[:count], data.train.labels[:count]))
        trainer = build_trainer(
            name, {}, RECIPE.model_copy(update={"epochs": epochs}), TaskSettings(), seed, part, DEVICE
        )
        while not trainer.finished:
            trainer.run_epoch()
        accuracy, spent = trainer.history[-1]["val_accuracy"], trainer.costs.spent["training_seconds"]
        print(f"{name}, seed {seed}, {epochs * share:g} passes: {accuracy:.2%} in {spent:.0f} s", file=sys.stderr)
        if accuracy >= TARGET:
            return spent
    return float("inf")
