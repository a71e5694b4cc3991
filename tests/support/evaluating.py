"""A study trained and evaluated in this process, without Ray, DVC or MLflow."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsmodels.common.atomic import write_atomically
from capsmodels.data.description import Description
from capsmodels.data.images.scale import BYTES
from capsmodels.metrics import val_score
from capsmodels.training.recipe import Recipe
from capsmodels.training.trainer import best_row
from pipeline.data.prepared import PreparedData, Split
from pipeline.evaluation.folds import pool_folds
from pipeline.evaluation.measuring import measure, unpack
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.records import TrialRecord, checksum, weights_path, write_records
from pipeline.store.keys import Trial
from pipeline.study import evaluation
from pipeline.study.plan import plan_study
from pipeline.study.settings import Study
from pipeline.training.building import build_trainer

AWKWARD_NAMES = ["<script>alert(1)</script>", "=1+1", "a_b & 5%", "$x$", "_first"]
TINY = {
    "capsnet": {"model": "capsnet", "options": {"conv_channels": 8, "primary_types": 2, "class_dim": 4}},
    "orthcaps_s": {"model": "orthcaps_s", "options": {"stem_channels": [8, 8], "stem_strides": [2, 2]}},
    "cnn": {"model": "cnn", "options": {"channels": [8, 8], "dense": [24]}},
}
FEW_IMAGES = {
    "accuracy": {"mistakes": 2, "calibration_images": 16},
    "adversarial": {"images": 8, "steps": 2, "epsilons": [0.1]},
    "affine": {"images": 8},
    "corruption": {"images": 8, "noise": [0.3], "blur": [1, 2]},
    "cost": {"seconds": 0},
    "equivariance": {"classes": 1, "images_per_class": 8, "reach": 1},
    "reconstruction": {"images": 8, "examples": 4},
    "redundancy": {"images": 4},
    "routing": {"images": 8, "uniform_images": 8, "examples": 4},
}
ONLY_ACCURACY = {name: {"enabled": False} for name in FEW_IMAGES if name != "accuracy"}


def blotches(
    class_names: list[str], shape: tuple[int, int, int] = (1, 20, 20), each: int = 10, **more: Any
) -> PreparedData:
    """Every class is one coarse random pattern under noise."""
    random, (channels, height, width) = np.random.default_rng(0), shape
    patterns = (random.random((len(class_names), channels, 5, 5)) > 0.6).repeat(8, 2).repeat(8, 3)[..., ::2, ::2]
    patterns = np.resize(patterns, (len(class_names), channels, height, width))

    def split(count: int) -> Split:
        labels = random.permutation(np.arange(len(class_names)).repeat(count))
        return Split(
            (patterns[labels] * 155 + random.integers(100, size=(len(labels), *shape))).astype(np.uint8), labels
        )

    statistics = {"mean": [0.4] * channels, "std": [0.3] * channels, "description": Description(shape, scale=BYTES)}
    splits = {"train": split(each), "val": split(max(1, each // 4)), "test": split(each)}
    return PreparedData("blotches", "abc123", "def456", class_names, shape, **statistics, **splits, **more)


def _train(trial: Trial, study: Study, data: PreparedData) -> tuple[TrialRecord, bytes]:
    trainer = build_trainer(
        trial.model,
        trial.options,
        Recipe(**trial.recipe),
        study.task,
        trial.seed,
        data.fold(trial.fold),
        torch.device("cpu"),
    )
    while not trainer.finished:
        trainer.run_epoch()
    best, weights = best_row(trainer.history), trainer.best_model()
    record = TrialRecord(
        **{
            key: getattr(trial, key)
            for key in ("key", "name", "group", "model", "options", "recipe", "seed", "overrides")
        },
        history=trainer.history,
        best_epoch=int(best["epoch"]),
        val_accuracy=best["val_accuracy"],
        best_val_score=val_score(best),
        parameters=sum(parameter.numel() for parameter in trainer.model.parameters()),
        core_seconds=trainer.costs.spent["core_seconds"],
        images_per_second=trainer.costs.spent["images"] / trainer.costs.spent["training_seconds"],
        precision="float32",
        hardware={"device": "cpu", "host": "private-host"},
        commit="0123abc",
        data_hash=data.training_hash,
        training_hash=trial.data_hash,
        fold=trial.fold,
        dataset=trial.dataset,
        weights_sha256=checksum(weights),
    )
    return record, weights


def train_study(folder: Path, study: Study, data: PreparedData) -> None:
    """Leaves `train/` and `ablations/` in the folder, as the stages do in `outputs/`."""
    for stage, plan in plan_study(study).items():
        output, records = folder / stage.replace("ablate@", "ablations/"), []
        for trial in plan.trials(data):
            record, weights = _train(trial, study, data)
            write_atomically(weights_path(output, trial.key), weights)
            records.append(record)
        write_records(output, records)


def tiny_study(variants: dict[str, Any], seeds: list[int], **sections: Any) -> Study:
    recipe = {"epochs": 2, "batch_size": 16, "learning_rate": 0.01, "precision": "float32"}
    return Study(
        **{"train": {"seeds": seeds, "recipe": recipe, "variants": variants}, "evaluate": FEW_IMAGES} | sections
    )


def evaluate(study: Study, data: PreparedData, trained: Path, ablated: Path) -> EvaluatedStudy:
    device = torch.device("cuda" if study.evaluate.device == "cuda" else "cpu")

    def answer(jobs):
        return [unpack(measure(job, job.weights.read_bytes(), data, device)) for job in jobs]

    return pool_folds(*evaluation.evaluate([study], {study.dataset: data}, trained, ablated, answer))


def evaluated(folder: Path, study: Study, data: PreparedData) -> EvaluatedStudy:
    train_study(folder, study, data)
    return evaluate(study, data, folder / "train", folder / "ablations")
