import random

import pytest
import torch
from torch import nn

import capsmodels
from capsmodels.common.devices import tensor_float32
from capsmodels.training.images import Batch
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Recipe
from capsmodels.training.step import TrainingStep
from tests.support.bars import (
    assert_a_graph_changes_nothing,
    bar_trainer,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def repeatable_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", capsmodels.list_models())
def test_a_graphed_run_and_a_resumed_one_learn_what_an_eager_one_learns(name, precision):
    recipe = Recipe(epochs=2, batch_size=8, precision=precision)
    assert_a_graph_changes_nothing(lambda: bar_trainer(name, {}, recipe, device="cuda"))


class Quirky(nn.Module):
    def __init__(self, quirk):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2))
        self.quirk, self.calls, self.seen = quirk, 0, []

    def forward(self, images, labels, targets):
        scores = self.quirk(self, self.layers(images))
        return nn.functional.cross_entropy(scores, labels), scores


def counts(model, scores):
    model.calls += 1
    return scores * min(1, model.calls / 1000)


def remembers(model, scores):
    model.seen.append(None)
    return scores * len(model.seen)


def synchronises(model, scores):
    torch.cuda.synchronize()
    return scores


def learned(quirk, graphed):
    torch.manual_seed(0)
    random.seed(0)
    model, said = Quirky(quirk).cuda(), []
    step = TrainingStep(model, Recipe(), 6, "float32", Ranks(), said.append)
    if not graphed:
        step.differentiate = step.eager_pass
    for _ in range(6):
        step(Batch(torch.rand(8, 1, 2, 2, device="cuda"), torch.arange(8, device="cuda") % 3))
    return model.state_dict(), said


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        (lambda model, scores: scores / scores.abs().max().item(), "waits for the GPU"),
        (lambda model, scores: scores * random.random(), "random numbers on the CPU"),
        (counts, "counts"),
        (synchronises, "captur"),
    ],
)
def test_a_model_that_cannot_be_replayed_trains_eagerly_and_says_why_once(quirk, reason):
    weights, (line,) = learned(quirk, graphed=True)
    assert reason in line and "\n" not in line
    torch.testing.assert_close(weights, learned(quirk, graphed=False)[0])
    assert learned(lambda model, scores: scores, graphed=True)[1] == []


def test_a_replay_that_differs_is_caught():
    _, (line,) = learned(remembers, graphed=True)
    assert "differ in their loss" in line


@pytest.mark.parametrize(("setting", "rounded"), [("none", (0, 0)), ("convolutions", (1, 0)), ("all", (1, 1))])
def test_tf32_rounds_only_what_the_setting_names(setting, rounded):
    x = torch.randn(64, 64, 8, 8, device="cuda").contiguous(memory_format=torch.channels_last)
    operations = (lambda x: nn.functional.conv2d(x, x[..., :3, :3]), lambda x: x.reshape(512, -1) @ x.reshape(512, -1))
    with tensor_float32(setting):
        errors = [(each(x) - each(x.double())).norm() / each(x).norm() for each in operations]
    assert tuple(error > 3e-5 for error in errors) == rounded
