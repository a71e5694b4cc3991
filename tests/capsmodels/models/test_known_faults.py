"""The faults that users of other capsule code report, for every registered model."""

import re

import pytest
import torch

import capsmodels
from capsmodels import OptionError, create_model
from tests.support.models import EVERY_CAPSULE_MODEL, EVERY_MODEL, NARROW, accuracy, digits, fit
from tests.support.tensors import assert_equals


@EVERY_CAPSULE_MODEL
def test_couplings_are_normalised_over_parents(name):
    traces = capsmodels.inspect(create_model(name), digits()[0][:2])
    for couplings in [trace.couplings for trace in traces.values() if trace.couplings is not None]:
        assert_equals(couplings.sum(2), torch.ones_like(couplings[:, :, 0]), 1e-5)
    assert traces["classes"].couplings.shape[2] == 10


@EVERY_MODEL
def test_an_image_scores_the_same_alone_and_in_a_batch(name):
    model, images = create_model(name), digits()[0][:64]
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(images)  # Real batch-norm statistics, or an untrained model's scores are all near zero.
        together = model.eval()(images)
        for index in (0, 13, 63):
            assert_equals(model(images[index : index + 1])[0], together[index], 1e-5)


@EVERY_CAPSULE_MODEL
def test_one_position_of_the_primary_convolution_moves_only_its_own_capsules(name):
    model = create_model(name).eval()

    def one_position(_module, _inputs, maps):
        return torch.zeros_like(maps).index_put_((*map(torch.tensor, (0, range(maps.shape[1]), -1, 0)),), torch.ones(1))

    model.encoder.primary.conv.register_forward_hook(one_position)
    active = capsmodels.inspect(model, torch.rand(1, 1, 28, 28))["primary"].capsules[0].any(-1)
    assert active.sum() == model.encoder.primary.types and active.any(1).sum() == 1


@EVERY_MODEL
@pytest.mark.parametrize("training", [True, False])
def test_a_black_image_gives_finite_scores_and_gradients(each_path, name, training):
    model, images = create_model(name).train(training), torch.zeros(2, 1, 28, 28, requires_grad=True)
    loss, scores = model.loss(images, torch.tensor([0, 1]))
    loss.backward()
    assert all(each.isfinite().all() for each in (scores, images.grad, *(p.grad for p in model.parameters())))


@EVERY_CAPSULE_MODEL
def test_reconstruction_error_is_summed_over_pixels(name):
    model = create_model(name, decoder=True, loss="margin").eval()
    images, labels = torch.zeros(2, 1, 28, 28), torch.tensor([0, 1])
    model.decoder.register_forward_hook(lambda _module, _inputs, drawn: torch.ones_like(drawn))
    loss, scores = model.loss(images, labels)
    assert_equals(loss - capsmodels.ops.margin_loss(scores, labels), 0.392, 1e-6)


def test_capsnet_on_32_pixels_has_2048_primary_capsules_and_under_17_has_smaller_filters():
    couplings = capsmodels.inspect(create_model("capsnet", (3, 32, 32)), torch.rand(1, 3, 32, 32))["classes"].couplings
    assert couplings.shape[-1] == 2048
    kernels = [create_model("capsnet", (1, side, side)).encoder.primary.conv.kernel_size for side in (17, 16, 4)]
    assert kernels == [(9, 9), (3, 3), (1, 1)]
    with pytest.raises(OptionError, match="5×5 is too small"):
        create_model("capsnet", (1, 5, 5), conv_capsule_types=[4])


@EVERY_MODEL
def test_a_tiny_image_works_or_is_refused_with_the_smallest_size_that_does(name):
    side = 8
    try:
        create_model(name, (1, side, side))
    except OptionError as error:
        side = int(re.search(r"smallest size that works is (\d+)×", str(error))[1])
        with pytest.raises(OptionError):
            create_model(name, (1, side, side - 1))
    assert create_model(name, (1, side, side))(torch.rand(1, 1, side, side)).shape == (1, 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in capsmodels.list_models()), ("capsnet", {"conv_capsule_types": [8, 8]})],
)
def test_no_layer_starves(name, options):
    model, (images, labels) = create_model(name, **options), digits()
    model.loss(images[:8], labels[:8])[0].backward()
    for key, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.abs().max() > 1e-7, key


@EVERY_MODEL
def test_overfits_32_images(name):
    images, labels = (each[:32] for each in digits())
    model = fit(create_model(name, **NARROW.get(name, {})), images, labels, steps=80, learning_rate=0.01)
    assert accuracy(model, images, labels) == 1


@EVERY_CAPSULE_MODEL
def test_weights_stay_orthogonal_and_their_vectors_undecayed_after_100_adamw_steps(name):
    model = create_model(name, (1, 17, 17), 3, orthogonal=True, **NARROW.get(name, {}))
    fit(model, torch.rand(2, 1, 17, 17), torch.tensor([0, 1]), steps=100, weight_decay=10)
    assert capsmodels.diagnostics(model, torch.rand(1, 1, 17, 17))["orthogonality_error"] < 1e-5
    assert min(p.norm(dim=-1).median() for key, p in model.named_parameters() if key.endswith("vectors")) > 0.3
