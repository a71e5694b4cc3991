"""The settings of a recipe, each against torch's or torchvision's own."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms import functional as vision

import capsmodels
from capsmodels import ops
from capsmodels.layers.convolution import BatchNorm
from capsmodels.training.batches import augment, jitter_colour, mix_up
from capsmodels.training.images import Batch
from capsmodels.training.optimisation import build_optimiser, build_schedule
from capsmodels.training.recipe import Augment, Recipe
from capsmodels.training.recipe_checks import class_weights
from tests.support.bars import bar_splits
from tests.support.held import quick_fit
from tests.support.models import digits

LABELS = torch.tensor([0, 0, 0, 0, 1, 1, 2, 0])
RESNET = {"backbone": "test_resnet", "backbone_weights": "random", "freeze_backbone": False}


def shaped(loss, smoothing=0.0, **recipe):
    model = capsmodels.create_model("cnn", class_names=["a", "b", "7"], channels=[2], loss=loss)
    model.shape_loss(class_weights(Recipe(**recipe), model.class_names, LABELS), smoothing)
    return model


@pytest.mark.parametrize(
    "given, weights", [("balanced", [1 / 5, 1 / 2, 1]), ([1, 2, 4], [1, 2, 4]), ({"b": 2, 7: 0.5}, [1, 2, 0.5])]
)
def test_class_weights_are_torchs_for_cross_entropy_and_weigh_each_image_in_the_other_losses(given, weights):
    outputs, weights = torch.rand(8, 3), torch.tensor(weights, dtype=torch.float32)
    expected = F.cross_entropy(outputs, LABELS, weight=weights)
    torch.testing.assert_close(shaped("cross_entropy", class_weights=given).class_loss(outputs, LABELS), expected)
    for name, loss in (("margin", ops.margin_loss), ("spread", ops.spread_loss)):
        alone = torch.stack([loss(outputs[[row]], LABELS[[row]]) for row in range(8)])
        expected = (alone * weights[LABELS]).sum() / weights[LABELS].sum()
        torch.testing.assert_close(shaped(name, class_weights=given).class_loss(outputs, LABELS), expected)


def test_label_smoothing_is_torchs_and_spares_validation():
    model, logits = shaped("cross_entropy", 0.2), torch.randn(8, 3)
    torch.testing.assert_close(model.class_loss(logits, LABELS), F.cross_entropy(logits, LABELS, label_smoothing=0.2))
    torch.testing.assert_close(model.eval().class_loss(logits, LABELS), F.cross_entropy(logits, LABELS))


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_is_torchvisions(channels):
    images = torch.rand(4, channels, 9, 9)
    expected = vision.adjust_saturation(vision.adjust_contrast(vision.adjust_brightness(images, 1.3), 0.7), 1.4)
    torch.testing.assert_close(jitter_colour(images, *torch.tensor([1.3, 0.7, 1.4])), expected, atol=1e-3, rtol=0)
    grey = Batch(torch.full((500, channels, 2, 2), 0.5), LABELS)
    jittered = augment(grey, Augment(shift=0, colour=0.2), torch.Generator().manual_seed(0)).images
    assert jittered.aminmax() == pytest.approx((0.4, 0.6), abs=0.005)


def test_mixup_blends_images_and_labels_alike():
    images, labels, _ = mix_up(Batch(F.one_hot(LABELS).float()[..., None, None], LABELS), 0.7, 3)
    assert images.flatten(1).equal(labels) and labels[4].tolist() == pytest.approx([0.3, 0.7, 0])


def test_sgd_has_nesterov_momentum():
    model = capsmodels.create_model("cnn", channels=[2])
    optimiser, start = build_optimiser(model, Recipe(optimiser="sgd", learning_rate=0.1)), model.output.bias.clone()
    model.output.bias.grad = torch.ones(10)
    optimiser.step()
    torch.testing.assert_close(model.output.bias, start - 0.1 * 1.9)


@pytest.mark.parametrize("schedule", ["one_cycle", "exponential"])
def test_a_backbone_keeps_its_own_rate_through_the_schedule(schedule):
    model = capsmodels.create_model("orthcaps_s", **RESNET)
    recipe = Recipe(learning_rate=0.01, backbone_learning_rate=0.0001, schedule=schedule)
    plan = build_schedule(optimiser := build_optimiser(model, recipe), recipe, 10)
    peaks = {}
    for _ in range(10):
        for group in optimiser.param_groups:
            peaks |= {each: max(peaks.get(each, 0), group["lr"]) for each in group["params"]}
        optimiser.step()
        plan.step()
    for name, parameter in model.named_parameters():
        assert peaks[parameter] == pytest.approx(0.0001 if "stem" in name else 0.01), name


@pytest.mark.parametrize("name, options", [("orthcaps_s", RESNET), ("orthcaps_s", {}), ("cnn", {"channels": [8, 8]})])
def test_after_a_short_run_eval_mode_scores_as_training_mode_does(name, options):
    images, labels = (part[:160] for part in digits())
    recipe = {"batch_size": 32, "epochs": 3, "copies": "ignore"}
    model = quick_fit((images, labels), (images, labels), name, options=options, **recipe).model
    with torch.no_grad():
        evaluated, trained = model(images), copy.deepcopy(model).train()(images)
    assert (evaluated - trained).norm() < 0.15 * trained.norm()


@pytest.mark.parametrize(
    "name, options", [("orthcaps_s", {}), ("orthcaps_d", {"blocks": 1}), ("efficient_capsnet", {})]
)
def test_after_15_steps_of_ones_own_loop_the_scores_do_not_vanish_in_eval_mode(name, options, each_path):
    model, (images, labels) = capsmodels.create_model(name, **options), (part[:16] for part in digits())
    optimiser = torch.optim.AdamW(model.parameters(), 0.001)
    for _ in range(15):
        optimiser.zero_grad()
        loss, scores = model(images, labels)
        loss.backward()
        optimiser.step()
    assert model.eval()(images).amax(1).mean() > 0.5 * scores.amax(1).mean()


def test_batch_norm_starts_at_its_first_batch_and_is_torchs_from_then_on(each_path):
    ours, torchs, batches = BatchNorm(16), torch.nn.BatchNorm2d(16, momentum=1.0), 3 * torch.randn(3, 4, 16, 5, 5)
    for number, batch in enumerate(batches):
        if number == 2:  # Statistics that were loaded are not a start.
            state, ours = ours.state_dict(), BatchNorm(16)
            ours.load_state_dict(state)
        torch.testing.assert_close(ours(batch), torchs(batch))
        torch.testing.assert_close(ours.state_dict(), torchs.state_dict())
        torchs.momentum = 0.1


def test_a_frozen_backbone_keeps_its_statistics():
    model = capsmodels.create_model("cnn", num_classes=3, **RESNET | {"freeze_backbone": True})
    before = copy.deepcopy(model.body[0].state_dict())
    torch.testing.assert_close(quick_fit(*bar_splits(), model).model.body[0].state_dict(), before, rtol=0, atol=0)
