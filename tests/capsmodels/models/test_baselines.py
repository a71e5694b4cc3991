import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import capsmodels
from capsmodels import UserError
from capsmodels.models.base import MODELS
from tests.support.bars import bar_splits
from tests.support.held import interrupt_after, quick_fit, reloaded, same_weights
from tests.support.models import TINY_OPTIONS
from tests.support.signals import bursts

TRAIN, VAL, TEST = bar_splits(48, 12, 30)


class Net(nn.Module):
    """As tutorials write one, with a `view` that channels-last maps would refuse."""

    def __init__(self, num_classes=3, in_channels=1, width=4, dropout=0):
        super().__init__()
        self.conv, self.dropout = nn.Conv2d(in_channels, width, 5, 4), nn.Dropout(dropout)
        self.linear = nn.LazyLinear(num_classes)

    def forward(self, x):
        return self.linear(self.dropout(self.conv(x).relu().view(len(x), -1)))


def for_signals():
    return nn.Sequential(nn.Conv1d(2, 4, 9), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 88, 3))


@pytest.fixture
def registered(monkeypatch):
    MODELS.names()
    monkeypatch.setattr(MODELS, "_classes", dict(MODELS._classes))
    assert capsmodels.register_model("net")(Net) is Net


def test_a_step_on_a_module_is_that_of_a_plain_loop():
    images, labels = torch.tensor(TRAIN[0]) / 255, torch.tensor(TRAIN[1])
    ours, theirs = (torch.manual_seed(0) and nn.Sequential(nn.Flatten(), nn.Linear(784, 3)) for _ in range(2))
    recipe = {"schedule": "exponential", "optimiser": "sgd", "weight_decay": 0, "augment": {"shift": 0}}
    quick_fit(TRAIN, VAL, model=ours, batch_size=48, copies="ignore", **recipe)
    F.cross_entropy(theirs(images), labels).backward()
    torch.optim.SGD(theirs.parameters(), 3e-3, momentum=0.9, nesterov=True).step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("form", ["bytes", "normalised", "signals"])
def test_a_module_is_trained_in_place_on_the_values_that_it_is_later_called_with(form):
    module, (train, test) = Net(), (TRAIN, TEST)
    if form == "normalised":
        train, test = (((images / 255 - 0.2) / 0.3, labels) for images, labels in (train, test))
    if form == "signals":
        module, train, test = for_signals(), bursts(48), bursts(30, seed=1)
    result = quick_fit(train, model=module, copies="ignore")
    direct = module(torch.tensor(test[0] / (255 if form == "bytes" else 1)).float()).softmax(1).detach()
    unknown = copy.deepcopy(module)
    for given in (result, module, unknown):
        assert np.allclose(capsmodels.evaluate(given, test).scores, direct, atol=1e-4)


def test_the_module_alone_keeps_its_classes_and_seen_images_and_is_not_kept_alive():
    names, module = np.array(["cat", "ant", "bee"]), Net()
    quick_fit((TRAIN[0], names[TRAIN[1]]), model=module, copies="ignore")
    with pytest.warns(UserWarning, match="Left out"):
        found = capsmodels.evaluate(module, (np.concatenate([TRAIN[0][:3], TEST[0]]), names[np.arange(33) % 3]))
    assert found.class_names == ["ant", "bee", "cat"] and found.counted.sum() == 30
    assert capsmodels.predict(module, TEST[0][0])[0].label in names
    alive = weakref.ref(module)
    del module
    gc.collect()
    assert alive() is None


def test_labels_in_either_form_give_one_loss_and_gradient(registered):
    model, images, labels = capsmodels.create_model("net", num_classes=3), torch.rand(6, 1, 28, 28), torch.arange(6) % 3
    losses = [model(images, form)[0] for form in (labels, F.one_hot(labels).float())]
    torch.testing.assert_close(*([each, *torch.autograd.grad(each, list(model.parameters()))] for each in losses))


def test_only_a_module_that_can_take_them_gets_channels_last_maps():
    flattening = nn.Sequential(nn.Conv2d(1, 4, 5, 4), nn.Flatten(), nn.LazyLinear(3))
    fitted = [quick_fit(TRAIN, VAL, each, copies="ignore").model for each in (Net(), flattening)]
    assert [model.is_channels_last for model in fitted] == [False, True]
    images = torch.tensor(TEST[0]) / 255
    found = [
        torch.autograd.grad(each(images).square().sum(), flattening[0].weight)
        for each in (flattening, fitted[1].logits)
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_a_module_that_is_given_a_new_head_learns_other_classes():
    quick_fit(TRAIN, VAL, module := Net(), copies="ignore")
    module.linear = nn.LazyLinear(2)
    assert quick_fit((TRAIN[0], TRAIN[1] % 2), model=module, copies="ignore").model.class_names == ["0", "1"]


def test_a_resnet_and_a_module_stand_in_one_comparison_beside_capsules():
    pytest.importorskip("timm")
    models = {"resnet18": "resnet18", "mine": Net, "capsules": "orthcaps_s"}
    options = {"capsules": {"options": TINY_OPTIONS["orthcaps_s"]}}
    fits = {
        key: quick_fit(TRAIN, VAL, each, seeds=[0, 1], copies="ignore", **options.get(key, {}))
        for key, each in models.items()
    }
    found = capsmodels.compare(fits, TEST)
    assert list(found) == ["mine", "capsules"] and found.notes[0] == "2 seeds each."
    assert same_weights(fits["mine"][1].model, quick_fit(TRAIN, VAL, Net, seed=1, copies="ignore").model)
    resnet = fits["resnet18"][0].model
    assert sum(each.numel() for each in resnet.parameters()) == 11_689_512 - 997 * 513 - 2 * 64 * 49
    assert np.array_equal(*(capsmodels.evaluate(each, TEST).scores for each in (resnet, reloaded(resnet))))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [("resnet10t", (200, 9, 9), {}), ("resnet10t", (2, 1, 96), {}), ("test_vit", (1, 28, 28), {"image_size": 32})],
)
def test_a_timm_network_is_built_for_the_input(name, shape, options):
    pytest.importorskip("timm")
    model, images = capsmodels.create_model(name, shape, 4, **options).eval(), torch.rand(2, *shape)
    assert model(images).shape == (2, 4) and model.features(images).ndim == 2
    torch.testing.assert_close(reloaded(model)(images), model(images))


def test_a_registered_module_has_options_and_is_saved_and_one_that_is_not_says_how(registered):
    model = quick_fit(TRAIN, VAL, "net", options={"width": 6, "dropout": 0.1}, copies="ignore").model
    assert model.network.conv.out_channels == 6 and model.input_mean.item() > 0
    assert same_weights(reloaded(model), model)
    for unnamed in (Net(), quick_fit(TRAIN, VAL, Net(), copies="ignore").model):
        with pytest.raises(UserError, match=r"register_model\("):
            capsmodels.model_to_bytes(unnamed)


def test_a_module_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    settings = {"epochs": 2, "copies": "ignore", "checkpoint": tmp_path / "run.ckpt"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 1)
        quick_fit(TRAIN, VAL, Net, **settings)
    expected = quick_fit(TRAIN, VAL, Net, **settings | {"checkpoint": None})
    assert same_weights(quick_fit(TRAIN, VAL, Net, **settings).model, expected.model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(num_classes=10), "10 logit.s. an image, and there are 3 classes"),
        (nn.Sequential(Net(), nn.Softmax(1)), "Remove its last softmax"),
        (nn.Conv2d(1, 3, 3), r"gives \[2, 3, 26, 26\]"),
        (nn.Sequential(nn.Flatten(), nn.Linear(100, 3)), r"cannot take a batch of \[2, 1, 28, 28\]"),
        (nn.Flatten(), "has no parameters"),
        (lambda width: Net(), "Give it a default"),
        (lambda: 3, "Return a plain nn.Module"),
        (7, "expected a name, a model or an nn.Module"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_module_that_cannot_be_trained_is_refused_with_the_remedy(model, message):
    with pytest.raises(UserError, match=message):
        quick_fit(TRAIN, VAL, model, copies="ignore")


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet-18", "Did you mean 'resnet18'"), ("resnet18.a1_in1k", "names trained weights"), ("capsnt", "'capsnet'")],
)
def test_a_name_that_is_no_model_gets_the_nearest(name, message):
    pytest.importorskip("timm")
    with pytest.raises(UserError, match=message):
        capsmodels.create_model(name)
