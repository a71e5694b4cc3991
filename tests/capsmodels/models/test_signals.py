import numpy as np
import pytest
import torch

import capsmodels
from capsmodels import UserError
from capsmodels.training.batches import augment
from capsmodels.training.images import Batch
from capsmodels.training.recipe import Augment
from tests.support.held import direct_scores, quick_fit, reloaded
from tests.support.models import NARROW
from tests.support.signals import bursts, patches

THREE_MODELS = pytest.mark.parametrize("name", ["capsnet", "orthcaps_s", "cnn"])


@THREE_MODELS
@pytest.mark.parametrize("make", [bursts, patches])
def test_each_learns_signals_and_small_patches_and_is_saved(name, make):
    model = capsmodels.fit(name, make(150), epochs=6, batch_size=16, options=NARROW.get(name)).model
    inputs, labels = make(60, seed=1)
    found = capsmodels.evaluate(reloaded(model), (inputs, labels))
    assert found.accuracy > 0.9
    assert np.allclose(direct_scores(model, inputs), found.scores, atol=1e-5)


@THREE_MODELS
@pytest.mark.parametrize("shape", [(1, 1, 3), (12, 1, 1000), (1, 1, 5000), (200, 9, 9), (103, 5, 5), (30, 1, 1)])
def test_the_default_options_suit_any_length_and_the_fast_paths_agree(name, shape):
    model = capsmodels.create_model(name, shape, 4, **NARROW.get(name, {}))
    batch, found = (torch.rand(8, *shape), torch.arange(8) % 4), []
    for paths in (capsmodels.reference_paths, torch.enable_grad):
        with paths():
            loss = model.eval()(*batch)[0]
        found.append([loss, torch.autograd.grad(loss, next(model.parameters()))[0]])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def test_the_cnn_is_matched_on_signals_with_filters_along_time():
    models = [capsmodels.create_model(name, (12, 1, 1000), 5) for name in ("orthcaps_s", "cnn")]
    assert capsmodels.summary(models[1]).parameters == pytest.approx(capsmodels.summary(models[0]).parameters, rel=0.02)
    assert {each.shape[2:] for each in models[1].parameters() if each.ndim == 4} == {(1, 25), (1, 9)}


def test_a_signal_is_shifted_in_time_only_with_its_channels_together_and_its_ends_held():
    ramp = torch.arange(10.0).expand(200, 2, 1, 10)
    moved = augment(Batch(ramp, torch.zeros(200)), Augment(shift=2), torch.Generator().manual_seed(0)).images
    expected = {tuple(np.clip(np.arange(10.0) + by, 0, 9)) for by in range(-2, 3)}
    assert set(map(tuple, moved[:, 0, 0].tolist())) == expected and moved[:, 0].equal(moved[:, 1])


def test_the_default_shift_reaches_signals_but_not_patches_whose_label_is_their_centre():
    shifts = [quick_fit(make(30)).model.metadata["recipe"]["augment"]["shift"] for make in (bursts, patches)]
    assert shifts == [2, 0]
    with pytest.raises(UserError, match="96 steps out of sight"):
        quick_fit(bursts(30), augment={"shift": 96})


def test_explain_draws_a_signal_as_lines():
    pytest.importorskip("captum")
    signals, labels = bursts(30)
    model = quick_fit((signals, labels), model="capsnet", options=NARROW["capsnet"]).model
    found = capsmodels.explain(model, signals[0])
    first = found.plot().axes[0]
    assert found.importance.shape == (1, 96) and not first.images
    assert np.corrcoef(first.lines[1].get_ydata(), signals[0, 1])[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((8, 1, 6, 6, 6)), np.arange(8) % 2), "Volumes and videos are not supported"),
        ((["a fine film", "dull"] * 4, np.arange(8) % 2), "Text is not supported"),
        ((np.array(["a fine film", "dull"] * 4), np.arange(8) % 2), "Text is not supported"),
        ((bursts(8)[0], np.ones((8, 3))), "must have exactly one class"),
    ],
)
def test_volumes_text_and_several_labels_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        quick_fit(data)
