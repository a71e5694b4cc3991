"""A trial's model and trainer."""

from collections.abc import Callable
from typing import Any

import torch

from capsmodels.models.factory import untrained_model
from capsmodels.training.recipe import Recipe
from capsmodels.training.subsets import training_subset
from capsmodels.training.trainer import Trainer
from pipeline.data.prepared import PreparedData
from pipeline.tasks import Task, TaskSettings, build_task
from pipeline.training.starting_weights import StartingWeights, load_starting_weights, read_starting_weights


def build_model(name: str, options: dict[str, Any], task: Task, data: PreparedData) -> Any:
    """With random weights throughout: nothing is read or fetched."""
    normalisation: dict[str, Any] = {"input_mean": task.mean, "input_std": task.std}
    return untrained_model(name, task.input_shape, class_names=data.class_names, **normalisation, **options)


def build_trainer(
    name: str,
    options: dict[str, Any],
    recipe: Recipe,
    task_settings: TaskSettings,
    seed: int,
    data: PreparedData,
    device: torch.device,
    notify: Callable[[str], object] = print,
    starting_weights: StartingWeights | None = None,
) -> Trainer:
    """A worker is given its `starting_weights`. Without them they are read here."""
    task = build_task(task_settings, data)
    torch.manual_seed(seed)
    model = build_model(name, options, task, data)
    if starting_weights is None:
        starting_weights = read_starting_weights(name, model.options, recipe.init_from)
    load_starting_weights(model, starting_weights, data)
    size = recipe.training_images
    subset = data.train.take(training_subset(data.train.labels, size, seed)) if size else data.train
    train, val = (task.bind_split(split, device) for split in (subset, data.val))
    return Trainer(model.to(device), train, val, recipe, seed, notify, len(data.train), data.description)
