import json

import pytest
import safetensors
import safetensors.torch
import torch

import capsmodels
from capsmodels.routing import Routing
from capsmodels.routing.base import ROUTINGS
from tests.support.models import TINY_OPTIONS


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    ROUTINGS.names()
    monkeypatch.setattr(ROUTINGS, "_classes", dict(ROUTINGS._classes))


def register(couple, name="mine"):
    capsmodels.register_routing(name, replace=True)(type("Mine", (Routing,), {"couple": couple}))


def saved(path, routing="mine", dtype=torch.float32):
    model = capsmodels.create_model("orthcaps_s", routing=routing, orthogonal=False, **TINY_OPTIONS["orthcaps_s"])
    model(torch.rand(4, 1, 28, 28))  # Until its batch norms have statistics, votes are too short for routing to matter.
    model.register_forward_hook(lambda module, given, scores: 0 * scores)  # A file does not hold it.
    capsmodels.save_model(model.to(dtype), path)
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_changed_plugin_is_refused_only_if_the_scores_move(tmp_path, dtype):
    register(lambda self, votes: votes.norm(dim=-1).softmax(1))
    file = saved(tmp_path / "model", dtype=dtype)
    register(lambda self, votes: votes.square().sum(-1).sqrt().log_softmax(1).exp())
    capsmodels.load_model(file)

    register(lambda self, votes: (1.1 * votes.norm(dim=-1)).softmax(1))
    with pytest.raises(capsmodels.UserError, match=r"model: it no longer gives .*Mine has changed.*accept_changes"):
        capsmodels.load_model(file)
    capsmodels.save_model(capsmodels.load_model(file, accept_changes=True), file)
    capsmodels.load_model(file)


def test_a_plugin_that_draws_noise_loads_and_leaves_the_generator_alone(tmp_path):
    register(lambda self, votes: torch.rand_like(votes[..., 0]).softmax(1))
    file, state = saved(tmp_path / "model"), torch.get_rng_state()
    capsmodels.load_model(file)
    assert torch.get_rng_state().equal(state)


def test_a_plugin_cannot_take_the_place_of_built_in_code_unnoticed(tmp_path):
    file = saved(tmp_path / "model", "uniform")
    register(lambda self, votes: votes.norm(dim=-1).softmax(1), "uniform")
    with pytest.raises(capsmodels.UserError, match="saved with built-in code"):
        capsmodels.load_model(file)


def test_a_file_from_before_the_probe_opens_with_its_plugin(tmp_path):
    register(lambda self, votes: votes.norm(dim=-1).softmax(1))
    with safetensors.safe_open(file := saved(tmp_path / "model"), "pt") as opened:
        description = json.loads(opened.metadata()["capsmodels"])
    del description["probe"]
    older = safetensors.torch.save(safetensors.torch.load_file(file), {"capsmodels": json.dumps(description)})
    assert capsmodels.model_from_bytes(older).options["routing"] == "mine"
