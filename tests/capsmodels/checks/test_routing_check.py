import pytest
import torch
from torch import nn

import capsmodels
from capsmodels.checks import doctor
from capsmodels.routing import Routing
from capsmodels.routing.base import ROUTINGS


@pytest.fixture
def registered(monkeypatch):
    ROUTINGS.names()
    monkeypatch.setattr(ROUTINGS, "_classes", dict(ROUTINGS._classes))
    return lambda **members: capsmodels.register_routing("planted")(type("Planted", (Routing,), members))


def logits(votes):
    return (votes * votes.sum(2, keepdim=True)).sum(-1)


def right(self, votes):
    return logits(votes).softmax(1)


def with_a_gain(self):
    self.gain = nn.Parameter(torch.ones(()))


MISTAKES = {
    "sum to between .* over the parents": {"couple": lambda self, votes: logits(votes).softmax(2)},
    r"couplings have the shape \[3, 7, 5\]": {"couple": lambda self, votes: right(self, votes).mT},
    "parents have the shape": {"couple": right, "combine": lambda self, votes, c: (votes * c[..., None]).sum(1)},
    "affect each other": {"couple": lambda self, votes: (logits(votes) / votes.std()).softmax(1)},
    "order of the children": {"couple": lambda self, votes: logits(votes).mT.reshape(votes.shape[:3]).softmax(1)},
    "not finite where children are zero": {"couple": lambda self, votes: votes.square().sum(-1).sqrt().softmax(1)},
    "no gradient reaches its parameter `gain`": {
        "build": with_a_gain,
        "couple": lambda self, votes: (self.gain * logits(votes)).detach().softmax(1),
    },
    "no gradient reaches the children": {"couple": right, "combine": lambda self, votes, c: votes.sum(2).detach()},
    "negative": {"couple": lambda self, votes: logits(votes) / logits(votes).sum(1, keepdim=True)},
    "fails on votes of the shape": {"couple": lambda self, votes: votes @ votes},
}


@pytest.mark.parametrize("name", capsmodels.list_routings())
def test_every_built_in_routing_passes_and_the_generator_is_untouched(name):
    state = torch.get_rng_state()
    capsmodels.check_routing(name)
    assert torch.get_rng_state().equal(state)


def test_options_are_checked_too():
    capsmodels.check_routing("dynamic", leaky=True, routing_bias=True, tolerance=0.01)
    capsmodels.check_routing("attention", alpha=2)


@pytest.mark.parametrize("words", MISTAKES)
def test_a_planted_mistake_is_named(registered, words):
    registered(**MISTAKES[words])
    with pytest.raises(capsmodels.UserError, match=f"'planted' .*{words}"):
        capsmodels.check_routing("planted")


def test_a_routing_is_held_to_what_it_declares(registered):
    declared = {"couple": lambda self, votes: 2 * logits(votes).softmax(2), "couplings_sum_over": "children"}
    registered(**declared, couplings_sum_to=2)
    capsmodels.check_routing("planted")
    registered(**MISTAKES["order of the children"], depends_on_child_order=True)
    capsmodels.check_routing("planted")
    registered(**declared)
    with pytest.raises(capsmodels.UserError, match="over the children, and not to 1"):
        capsmodels.check_routing("planted")


def test_the_doctor_finds_a_softmax_over_the_wrong_axis(registered, monkeypatch):
    monkeypatch.setattr(doctor, "_cases", lambda: [("cnn", {"channels": [2]})])
    registered(couple=lambda self, votes: logits(votes).softmax(2))
    report = doctor.examine()
    assert not report["fit"] and "'planted' is wrong: its couplings sum" in doctor.describe(report)
