"""What only a card can show. `test_graphed_step.py` has the rest, on a card and on a stand-in."""

import gc
import subprocess
import sys

import pytest
import torch
from torch import nn

import capsmodels
from capsmodels.common.devices import tensor_float32
from capsmodels.training.recipe import Recipe
from tests.support.bars import assert_a_graph_changes_nothing, bar_trainer, finish

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", capsmodels.list_models())
def test_a_graphed_run_and_a_resumed_one_learn_what_an_eager_one_learns(name, precision):
    recipe = Recipe(epochs=2, batch_size=8, precision=precision)
    assert_a_graph_changes_nothing(lambda: bar_trainer(name, {}, recipe, device="cuda"))


def test_one_seed_gives_the_same_weights_in_two_processes():
    program = (
        "import capsmodels; from tests.support.bars import bar_splits; "
        "from capsmodels.training.checkpoint_file import weights_checksum; "
        "print(weights_checksum(capsmodels.fit('orthcaps_s', *bar_splits(), batch_size=8).model.state_dict()))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(2))
    assert first == second


def test_a_capture_that_cuda_breaks_off_leaves_the_process_able_to_capture(capsys):
    recipe = Recipe(epochs=2, batch_size=8)
    trainer = bar_trainer("cnn", {"dropout": 0.1}, recipe, device="cuda")
    trainer.model.output.register_forward_hook(lambda *_: torch.cuda.synchronize())
    finish(trainer)
    assert "without a CUDA graph" in capsys.readouterr().out
    assert_a_graph_changes_nothing(lambda: bar_trainer("cnn", {"dropout": 0.1}, recipe, device="cuda"))


def test_finished_trainers_leave_no_memory_behind():
    held = []
    for _ in range(4):
        finish(bar_trainer("cnn", {}, Recipe(epochs=1, batch_size=8), device="cuda"))
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[1]


@pytest.mark.parametrize(("setting", "rounded"), [("none", (0, 0)), ("convolutions", (1, 0)), ("all", (1, 1))])
def test_tf32_rounds_only_what_the_setting_names(setting, rounded):
    x = torch.randn(64, 64, 8, 8, device="cuda").contiguous(memory_format=torch.channels_last)
    operations = (lambda x: nn.functional.conv2d(x, x[..., :3, :3]), lambda x: x.reshape(512, -1) @ x.reshape(512, -1))
    with tensor_float32(setting):
        errors = [(each(x) - each(x.double())).norm() / each(x).norm() for each in operations]
    assert tuple(error > 3e-5 for error in errors) == rounded
