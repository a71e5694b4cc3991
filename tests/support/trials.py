"""Small data, studies and stored trials for tests that start no Ray."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

import capsmodels
from capsmodels.common.validation import validate
from capsmodels.data.description import Description
from capsmodels.data.images.scale import BYTES
from capsmodels.training.recipe import Recipe
from capsmodels.training.recipe_checks import for_its_input
from capsmodels.training.trainer import Trainer
from pipeline.data.prepared import PreparedData, Split
from pipeline.store.folders import TrialFolder, TrialStore
from pipeline.store.keys import Trial
from pipeline.study.settings import Study
from pipeline.tasks import TaskSettings
from pipeline.training.building import build_trainer
from tests.support.bars import bar_splits
from tests.support.models import TINY_OPTIONS as TINY_OPTIONS

PROVENANCE = {"commit": "c0ffee", "data_name": "bars", "data_hash": "d47a"}


def bars(train: int = 48, val: int = 21) -> PreparedData:
    splits = [Split(*pair) for pair in bar_splits(train, val, 3)]
    return PreparedData(
        "bars",
        "all",
        "seen",
        ["a", "b", "c"],
        (1, 28, 28),
        [0.3],
        [0.3],
        Description((1, 28, 28), scale=BYTES),
        *splits,
    )


def trainer_on(data: PreparedData) -> Trainer:
    """A tiny CNN's trial, after its one epoch."""
    recipe = for_its_input(Recipe(epochs=1, batch_size=16, precision="float32"), data.description)
    trainer = build_trainer(
        "cnn", {"channels": [4], "dense": [8]}, recipe, TaskSettings(), 0, data, torch.device("cpu")
    )
    trainer.run_epoch()
    return trainer


def trained_on(data: PreparedData) -> capsmodels.Model:
    return capsmodels.model_from_bytes(trainer_on(data).best_model())


def scores_on(model: capsmodels.Model, split: Split) -> np.ndarray:
    """On prepared pictures."""
    return model(model.from_pixels(torch.tensor(split.images) / 255)).detach().numpy()


def study_of(variants: dict[str, Any] | None = None, **sections: Any) -> Study:
    train = {"variants": variants or {"orthcaps_s": {}}} | sections.pop("train", {})
    return validate(Study, {"train": train} | sections, "params.yaml")


def a_trial(seed: int = 0, name: str | None = None) -> Trial:
    recipe = {"epochs": 3, "augment": {"shift": 2}}
    return Trial(
        "cnn", {"dense": [4]}, recipe, {"name": "plain"}, seed, "data", "code", name or f"cnn seed={seed}", "cnn", "cnn"
    )


def history_of(epochs: int) -> list[dict[str, float]]:
    return [{"epoch": n, "train_loss": 1 / n, "val_loss": 2 / n, "val_accuracy": n / 4} for n in range(1, epochs + 1)]


def stored(
    store: TrialStore, trial: Trial, epochs: int, weights: bytes = b"weights", stage: str = "train"
) -> TrialFolder:
    """As a worker leaves it after that many of its three epochs."""
    folder = store[trial.key]
    folder.describe(asdict(trial), stage, PROVENANCE)
    folder.save_checkpoint(b"checkpoint", history_of(min(epochs, 2)))
    if epochs == 3:
        result = {"history": history_of(3), "summary": {"parameters": 7}, "precision": "float32"}
        folder.finish(weights, result | {"hardware": {"device": "cpu"}})
    return folder
