"""Images that any model learns at once, and a trainer on them, from the library alone."""

import numpy as np
import pytest
import torch

import capsmodels
from capsmodels.data.description import Description
from capsmodels.data.images.scale import BYTES
from capsmodels.training.images import LabelledImages
from capsmodels.training.trainer import Trainer


def bar_splits(*counts):
    """Pairs of uint8 [N, 1, 28, 28] and labels. Three classes, told apart by how many bright bars cross the noise."""
    random, splits = np.random.default_rng(0), []
    for count in counts or (48, 21):
        labels = np.arange(count) % 3
        images = random.integers(60, size=(count, 1, 28, 28), dtype=np.uint8)
        for label in range(3):
            images[labels >= label, :, 4 + 8 * label : 7 + 8 * label] = 255
        splits.append((images, labels))
    return splits


def bar_trainer(name, options, recipe, seed=0, splits=None, device="cpu"):
    torch.manual_seed(seed)
    model = capsmodels.create_model(name, class_names=list("abc"), input_mean=[0.3], input_std=[0.3], **options)
    sources = (LabelledImages(*(torch.tensor(part).to(device) for part in pair)) for pair in splits or bar_splits())
    return Trainer(model.to(device), *sources, recipe, seed, description=Description((1, 28, 28), scale=BYTES))


def finish(trainer):
    while not trainer.finished:
        trainer.run_epoch()
    return trainer.history, trainer.best_model()


def assert_resuming_changes_nothing(new_trainer):
    expected, checkpoint = finish(new_trainer()), None
    for _ in expected[0]:
        trainer = new_trainer()
        if checkpoint:
            trainer.restore(checkpoint)
        torch.rand(7)
        trainer.run_epoch()
        checkpoint = trainer.checkpoint()
    assert (trainer.history, trainer.best_model()) == expected


def assert_a_graph_changes_nothing(new_trainer):
    """Over two epochs. A resumed run repeats it bit for bit, and an eager one but for the optimiser's rounding."""
    graphed, eager, resumed = (new_trainer() for _ in range(3))
    eager.graphed = None
    graphed.run_epoch()
    resumed.restore(graphed.checkpoint())
    for trainer in (graphed, eager, eager, resumed):
        trainer.run_epoch()
    assert graphed.graphed.only_replays and resumed.graphed.only_replays
    torch.testing.assert_close(resumed.model.state_dict(), graphed.model.state_dict(), rtol=0, atol=0)
    assert resumed.history == graphed.history
    # Adam makes a full step of any rounding in a gradient that should be zero, so the losses are what can be compared.
    losses = [[row["train_loss"] for row in trainer.history] for trainer in (graphed, eager)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02 if graphed.step.precision == "bfloat16" else 1e-3)
