import random

import pytest
import torch

import capsmodels
from capsmodels.training import cuda_graph, graphed_step
from capsmodels.training.checkpoint_file import weights_checksum
from capsmodels.training.recipe import Recipe
from tests.support.bars import assert_a_graph_changes_nothing, bar_trainer
from tests.support.recorded_graph import graphed_on_the_cpu

SMALL = {"stem_channels": [16, 16], "stem_strides": [4, 2], "primary_types": 4}
EVERY_AUGMENTATION = {"flip": True, "rotate": 10, "scale": 0.1, "erase": 0.5, "crop": 24, "colour": 0.2, "mixup": 0.4}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def said():
    return []


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def new_trainer(request, monkeypatch, said):
    def new(options=(), **recipe):
        recipe = Recipe(epochs=2, batch_size=8, precision="float32", **recipe)
        trainer = bar_trainer("orthcaps_s", SMALL | dict(options), recipe, device=request.param)
        if request.param == "cpu":
            return graphed_on_the_cpu(monkeypatch, trainer, said.append)
        trainer.graphed.notify = said.append
        return trainer

    return new


@pytest.mark.parametrize(
    ("options", "recipe"),
    [
        ({}, {"augment": EVERY_AUGMENTATION}),
        ({"decoder": True}, {"optimiser": "muon"}),
        ({"loss": "spread"}, {"optimiser": "sgd", "learning_rate": 0.05}),
        ({}, {"optimiser": "adam", "schedule": "exponential", "class_weights": [1, 2, 3]}),
    ],
    ids=str,
)
def test_replays_follow_the_batches_the_schedule_and_the_progress(new_trainer, said, options, recipe):
    assert_a_graph_changes_nothing(lambda: new_trainer(options, **recipe))
    assert said == []


def counts(layer, given, capsules):
    layer.calls = getattr(layer, "calls", 0) + 1
    return capsules * (1 - 1 / (1 + layer.calls))


def remembers(layer, given, capsules):
    layer.seen = [*getattr(layer, "seen", []), None]
    return capsules / len(layer.seen)


def with_quirk(trainer, quirk):
    trainer.model.encoder.classes.register_forward_hook(quirk)
    return trainer


def finish(trainer):
    while not trainer.finished:
        trainer.run_epoch()
    return trainer.history, weights_checksum(trainer.model.state_dict())


def eagerly(trainer):
    trainer.graphed = None
    return finish(trainer)


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        (lambda layer, given, capsules: capsules / (1 + capsules.abs().max().item()), "waits for the GPU"),
        (lambda layer, given, capsules: capsules * random.random(), "random numbers on the CPU"),
        (counts, "counts"),
    ],
)
def test_a_model_that_cannot_be_replayed_learns_what_it_learns_eagerly(new_trainer, said, quirk, reason):
    assert finish(with_quirk(new_trainer(), quirk)) == eagerly(with_quirk(new_trainer(), quirk))
    (line,) = said
    assert line.startswith("Training without a CUDA graph") and reason in line and "\n" not in line


def test_a_replay_that_differs_is_caught(new_trainer, said):
    finish(with_quirk(new_trainer(), remembers))
    assert "differ in their loss" in said[0]


def test_a_wrong_optimiser_in_the_graph_is_caught_and_leaves_no_trace(new_trainer, said, monkeypatch):
    update = graphed_step.update
    monkeypatch.setattr(graphed_step, "update", lambda optimiser, numbers: update(optimiser, numbers * 1.05))
    assert finish(new_trainer()) == eagerly(new_trainer())
    assert "differ in what the optimiser does" in said[0]


def failing_with(error):
    def capture(work, generator):
        work()
        raise error

    return capture


def test_a_failed_capture_loses_nothing(new_trainer, said, monkeypatch):
    expected, trainer = eagerly(new_trainer()), new_trainer()
    monkeypatch.setattr(cuda_graph, "capture", failing_with(RuntimeError("not permitted when capturing\nmore")))
    assert finish(trainer) == expected
    assert said == ["Training without a CUDA graph: not permitted when capturing."]


def test_a_card_that_a_neighbour_fills_changes_no_number(new_trainer, said, monkeypatch):
    with capsmodels.reference_paths():  # The stand-in cannot record our C kernels.
        expected, trainer = finish(new_trainer()), new_trainer()
        monkeypatch.setattr(cuda_graph, "capture", failing_with(torch.OutOfMemoryError()))
        assert finish(trainer) == expected
    assert "no room" in said[0]


def test_batches_that_are_drawn_on_the_cpu_stay_outside_a_graph_that_still_holds_the_rest(new_trainer, said):
    def drawn_on_the_cpu(trainer):
        pixels = trainer.training_source.pixels
        trainer.training_source.pixels = lambda indices: pixels(indices).roll(random.randrange(3), -1)
        return trainer

    trainer = drawn_on_the_cpu(new_trainer())
    ours, theirs = finish(trainer)[0], eagerly(drawn_on_the_cpu(new_trainer()))[0]
    assert ours[-1]["train_loss"] == pytest.approx(theirs[-1]["train_loss"], rel=1e-3)
    assert len(said) == 1 and said[0].startswith(graphed_step.DRAWN_OUTSIDE) and trainer.graphed.graph
