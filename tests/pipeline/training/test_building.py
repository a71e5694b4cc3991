"""A trial's trainer: with each task, and beside `fit`."""

import dataclasses

import numpy as np
import pytest
import torch

import capsmodels
from capsmodels.training.batches import augment
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Augment, Recipe
from capsmodels.training.step import TrainingStep
from capsmodels.training.subsets import training_subset
from pipeline.data.prepared import load_prepared
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from pipeline.tasks import TaskSettings, build_task
from pipeline.training.building import build_model, build_trainer
from tests.support.bars import (
    assert_a_graph_changes_nothing,
    assert_resuming_changes_nothing,
)
from tests.support.held import same_weights
from tests.support.models import TINY_OPTIONS, digits
from tests.support.trials import bars

CPU = torch.device("cpu")


def trainer_of(name="orthcaps_s", seed=0, task="plain", data=None, options=None, **recipe):
    recipe = Recipe(**{"epochs": 3, "batch_size": 16, "precision": "float32"} | recipe)
    options = TINY_OPTIONS[name] | (options or {})
    return build_trainer(name, options, recipe, TaskSettings(name=task), seed, data or bars(), CPU)


def test_a_task_that_draws_resumes_bit_for_bit():
    assert_resuming_changes_nothing(lambda: trainer_of("capsnet", task="overlapping"))


@pytest.mark.parametrize("name", ["placed", "overlapping", "coloured"])
def test_every_task_runs_on_the_meta_device(name):
    task = build_task(TaskSettings(name=name), data := bars())
    source = task.bind(*(torch.tensor(part).to("meta") for part in (data.train.images, data.train.labels)))
    step = TrainingStep(build_model("capsnet", {}, task, data).to("meta"), Recipe(), 10, "float32", Ranks())
    batch = source.batch(torch.arange(16, device="meta"), generator := torch.Generator())
    every_change = Augment(shift=2, flip=True, rotate=10, scale=0.1, erase=0.5, crop=24)
    assert step(augment(batch, every_change, generator)).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(
    ("name", "options", "task", "recipe"),
    [
        ("cnn", {"dropout": 0.5}, "coloured", {"optimiser": "muon", "tf32": "all", "precision": "float32"}),
        ("capsnet", {"tolerance": 0.01}, "overlapping", {"schedule": "exponential"}),
    ],
    ids=str,
)
def test_a_task_learns_the_same_in_a_cuda_graph(monkeypatch, name, options, task, recipe):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    settings = Recipe(epochs=2, batch_size=8, **recipe), TaskSettings(name=task)
    assert_a_graph_changes_nothing(lambda: build_trainer(name, options, *settings, 0, bars(), torch.device("cuda")))


@pytest.mark.parametrize("name", ["capsnet", "matrix_capsnet", "cnn"])
def test_overlapping_pairs_of_two_classes_train(name):
    data = bars()
    train, val = (dataclasses.replace(each, labels=each.labels % 2) for each in (data.train, data.val))
    data = dataclasses.replace(data, class_names=["a", "b"], train=train, val=val)
    assert trainer_of(name, task="overlapping", data=data).run_epoch()["val_accuracy"] == 1


@pytest.mark.parametrize("task", ["plain", "overlapping"])
def test_no_other_image_is_learned_from_and_the_steps_are_as_many(task):
    def trained(data, size):
        recipe = Recipe(epochs=1, batch_size=16, training_images=size)
        trainer = build_trainer("cnn", {"channels": [4]}, recipe, TaskSettings(name=task), 5, data, torch.device("cpu"))
        return trainer.run_epoch(), trainer.costs.spent["images"]

    spoiled = bars()
    spoiled.train.images[np.setdiff1d(np.arange(48), training_subset(spoiled.train.labels, 6, 5))] = 0
    assert trained(bars(), 6) == trained(spoiled, 6)
    assert trained(bars(), 6)[1] == 48
    assert trained(bars(), 48) == trained(bars(), None) != trained(spoiled, None)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, (images, labels) = tmp_path_factory.mktemp("digits"), digits()
    np.savez(folder / "digits.npz", images=(255 * images[:150, 0]).round().byte(), labels=labels[:150])
    settings = DataSettings(name="npz", path=str(folder / "digits.npz"))
    prepare(load_source(settings), settings, folder / "prepared")
    return load_prepared(folder / "prepared")


@pytest.mark.parametrize(
    "name, options, recipe",
    [
        ("orthcaps_s", {"decoder": True, "prune_threshold": "off", "prune_share": 0.3}, {"augment": {"mixup": 0.4}}),
        ("capsnet", {}, {"optimiser": "muon", "balanced_sampling": True}),
        ("cnn", {}, {"training_images": 20}),
        ("cnn", {"dropout": 0.2}, {"class_weights": "balanced", "augment": {"rotate": 10, "colour": 0.2}}),
        ("orthcaps_s", {"preset": "fashion-mnist"}, {"init_from": "fashion-mnist"}),
    ],
)
def test_fit_ends_with_the_weights_of_a_trial(prepared, name, options, recipe):
    options = options if "preset" in options else TINY_OPTIONS[name] | options
    recipe = recipe | {"epochs": 2, "batch_size": 32}
    trial = build_trainer(name, options, Recipe(**recipe), TaskSettings(), 7, prepared, torch.device("cpu"))
    while not trial.finished:
        trial.run_epoch()
    train, val = ((split.images, split.labels) for split in (prepared.train, prepared.val))
    result = capsmodels.fit(name, train, val, seed=7, device="cpu", options=options, **recipe)
    assert same_weights(result.model, capsmodels.model_from_bytes(trial.best_model()))
    assert result.history == trial.history
    assert not same_weights(result.model, capsmodels.fit(name, train, val, seed=8, options=options, **recipe).model)
