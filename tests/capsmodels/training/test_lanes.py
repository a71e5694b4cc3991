import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import capsmodels
from capsmodels import UserError
from capsmodels.training import fitting
from capsmodels.training.trainer import Trainer
from tests.support.bars import bar_splits
from tests.support.held import TINY_CNN, Wrapper, interrupt_after, quick_fit, same_weights
from tests.support.models import EVERY_MODEL, TINY_OPTIONS

SEEDS = [4, 0, 7]
WITH_DROPOUT = {"options": TINY_CNN | {"dropout": 0.3}, "epochs": 2, "copies": "ignore"}


def assert_alike(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.history == other.history and same_weights(one.model, other.model)
        assert one.model.metadata == other.model.metadata


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"training_images": 20, "optimiser": "muon", "augment": {"mixup": 0.3, "rotate": 5}},
        {"epochs": 6, "patience": 1, "learning_rate": 0.1},
        {"model": "orthcaps_s", "options": TINY_OPTIONS["orthcaps_s"] | {"prune_threshold": "off", "prune_share": 0.3}},
    ],
    ids=["dropout", "subsets", "early stops", "random pruning"],
)
def test_each_seed_learns_bit_for_bit_what_it_learns_alone(changes):
    settings = WITH_DROPOUT | changes
    together = quick_fit(*bar_splits(), seeds=SEEDS, **settings)
    assert_alike(together, [quick_fit(*bar_splits(), seed=seed, **settings) for seed in SEEDS])
    assert not same_weights(together[0].model, together[1].model)
    assert "patience" not in changes or len({len(each.history) for each in together}) > 1


def test_so_it_does_with_a_data_set_that_draws_from_every_generator_and_in_several_groups(monkeypatch):
    def noisy(image, label):
        return image * random.random() * np.random.rand() * torch.rand(()), label

    monkeypatch.setattr(fitting, "MOST_SIDE_BY_SIDE", 2)
    (images, labels), val = bar_splits()
    train = Wrapper(torch.utils.data.TensorDataset(torch.tensor(images) / 255, torch.tensor(labels)), noisy)
    alone = [quick_fit(train, val, seed=seed, **WITH_DROPOUT) for seed in SEEDS]
    assert_alike(quick_fit(train, val, seeds=SEEDS, **WITH_DROPOUT), alone)


def test_interrupted_seeds_carry_on_from_files_of_their_own(tmp_path, monkeypatch):
    expected, settings = quick_fit(*bar_splits(), seeds=SEEDS, **WITH_DROPOUT), {"checkpoint": tmp_path / "run.ckpt"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 1)
        quick_fit(*bar_splits(), seeds=SEEDS, **WITH_DROPOUT | settings)
    assert_alike(quick_fit(*bar_splits(), seeds=SEEDS, **WITH_DROPOUT | settings), expected)
    assert len(list(tmp_path.glob("*.ckpt"))) == len(SEEDS)


def test_a_seed_that_fails_leaves_the_others_their_results(monkeypatch):
    expected, learn = quick_fit(*bar_splits(), seeds=[4, 7], **WITH_DROPOUT), Trainer._learn_from
    monkeypatch.setattr(Trainer, "_learn_from", lambda self, *batch: learn(self, *batch) * (self.seed / self.seed))
    with pytest.raises(ZeroDivisionError, match="Failed seeds: 0") as raised:
        quick_fit(*bar_splits(), seeds=SEEDS, **WITH_DROPOUT)
    assert_alike(raised.value.results.values(), expected)


def test_a_model_that_is_given_is_copied_for_each_seed(capsys):
    model = capsmodels.create_model("cnn", num_classes=3, **TINY_CNN)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    first, second = quick_fit(*bar_splits(), model=model, seeds=range(2))
    assert "only their batches differ" in capsys.readouterr().out and not same_weights(first.model, second.model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seeds": 5}, "a list such as"),
        ({"seeds": []}, "a list such as"),
        ({"seeds": [1, 1]}, "1 stands twice"),
        ({"seeds": [-1]}, "at least 0"),
        ({"seeds": [1], "seed": 0}, "Give one of them"),
    ],
)
def test_seeds_that_make_no_sense_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        quick_fit(*bar_splits(), **given)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__.strip("_"))
        return operation(*args, **kwargs or {})


@EVERY_MODEL
def test_no_model_uses_an_operation_that_a_card_sums_in_any_order(name):
    """Those that `torch.use_deterministic_algorithms` lists, and that a model might need."""
    unordered = {"index_add", "scatter_add", "scatter_reduce", "put", "adaptive_avg_pool2d_backward"}
    unordered |= {"grid_sampler_2d_backward", "upsample_bilinear2d_backward", "replication_pad2d_backward"}
    if name == "matrix_capsnet":  # `Windows` adds only zeros to each value by index.
        unordered.remove("index_add")
    model = capsmodels.create_model(name).to("meta")
    with capsmodels.reference_paths(), Operations() as seen:
        model(torch.empty(2, 1, 28, 28, device="meta"), torch.empty(2, dtype=torch.long, device="meta"))[0].backward()
    assert "convolution_backward" in seen.names and seen.names & unordered == set()
