import copy

import pytest
import torch
from torch import nn

from capsmodels.training.captured_update import moving_numbers, update
from capsmodels.training.optimisation import build_optimiser, build_schedule
from capsmodels.training.recipe import Recipe

STEPS = 30
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def learned(model, recipe, captured):
    """The gradients are noise that does not depend on the weights, so no difference can grow through them."""
    optimiser, generator = build_optimiser(model, recipe), torch.Generator().manual_seed(0)
    schedule = build_schedule(optimiser, recipe, STEPS)
    for step in range(1, STEPS + 1):
        for weight in model.parameters():
            weight.grad = torch.randn(weight.shape, generator=generator).to(weight)
        if captured and step > 1:
            update(optimiser, torch.tensor(moving_numbers(optimiser, step)).to(weight))
        else:
            optimiser.step()
        schedule.step()
    return model.state_dict(), optimiser.state_dict()["state"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("schedule", ["one_cycle", "exponential"])
@pytest.mark.parametrize("optimiser", ["adamw", "adam", "muon", "sgd"])
def test_it_leaves_the_weights_and_the_state_that_torchs_optimiser_leaves(optimiser, schedule, device):
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)).to(
        device
    )
    recipe = Recipe(optimiser=optimiser, schedule=schedule, learning_rate=0.02, weight_decay=0.3)
    torch.testing.assert_close(learned(copy.deepcopy(model), recipe, True), learned(model, recipe, False))
