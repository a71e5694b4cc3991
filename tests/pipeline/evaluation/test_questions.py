"""Each measure, on a case whose answer is known."""

import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from torch.profiler import profile

import capsmodels
from capsmodels.analysis.perturbing import decoded_with_moves
from capsmodels.metrics import auc
from capsmodels.training.images import Batch
from pipeline.evaluation.question import NotApplicable
from pipeline.evaluation.questions import (
    accuracy,
    affine,
    cost,
    equivariance,
    reconstruction,
    redundancy,
    routing,
)
from pipeline.extensions import QUESTIONS
from pipeline.tasks import TaskSettings
from tests.support.evaluating import FEW_IMAGES, TINY
from tests.support.subjects import HandBuilt, subject_of


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def pixels_as_scores(rows, labels, **more):
    """A model whose scores, in hundredths, are the pixels of its image."""
    images = torch.tensor(rows, dtype=torch.uint8)[:, None, None]
    return subject_of(HandBuilt(lambda batch: batch.flatten(1) * 2.55, len(rows[0])), images, labels, **more)


def tiny(name, count=16, task=None, shape=(1, 20, 20), **options):
    model = capsmodels.create_model(name, shape, 4, **TINY[name]["options"] | options).eval()
    images = torch.randint(256, (count, 1, 20, 20), dtype=torch.uint8)
    return subject_of(model, images, torch.arange(count) % 2, task, batch_size=64)


def test_accuracy_confusion_calibration_and_mistakes():
    rows = [[95, 5, 0]] * 6 + [[65, 35, 0], [15, 85, 0], [25, 75, 0], [0, 45, 55]]
    answer = accuracy.measure(pixels_as_scores(rows, [0] * 6 + [1, 0, 1, 2], batch_size=4), accuracy.Settings())
    assert answer.metrics["accuracy"] == 0.8
    assert answer.metrics["balanced_accuracy"] == pytest.approx((6 / 7 + 1 / 2 + 1) / 3)
    assert answer.arrays["confusion"].tolist() == [[6, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert answer.metrics["calibration_error"] == pytest.approx((6 * 0.05 + 0.65 + 0.85 + 0.25 + 0.45) / 10)
    assert [(one["index"], one["label"], one["predicted"]) for one in answer.details["mistakes"]] == [
        (7, 0, 1),
        (6, 1, 0),
    ]
    assert answer.arrays["mistakes"].reshape(2, 3).tolist() == [rows[7], rows[6]]


def test_a_class_absent_from_the_test_split_does_not_count():
    assert (
        accuracy.measure(pixels_as_scores([[9, 0, 0], [0, 9, 0]], [0, 1]), accuracy.Settings()).metrics[
            "balanced_accuracy"
        ]
        == 1
    )


def test_the_temperature_of_an_overconfident_model_is_found():
    logits = 2 * torch.randn(5000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    losses = accuracy.loss_by_temperature((3 * logits).softmax(1), labels)
    assert accuracy.TEMPERATURES[losses.argmin()] == pytest.approx(3, rel=0.07)


def test_affine_accuracy_breaks_where_it_must_and_the_identity_is_clean():
    """The model says 1 while a 3×3 square covers the centre pixel."""
    images = torch.zeros(8, 1, 11, 11, dtype=torch.uint8)
    images[:6, :, 4:7, 4:7] = 255
    model = HandBuilt(lambda batch: torch.stack([1 - batch[:, 0, 5, 5], batch[:, 0, 5, 5]], 1))
    subject = subject_of(model, images, [1] * 8, batch_size=3)
    answer = affine.measure(subject, affine.Settings(shift=[1, 2], rotation=45, shear=[]))
    assert (
        answer.metrics["clean_accuracy"] == accuracy.measure(subject, accuracy.Settings()).metrics["accuracy"] == 0.75
    )
    assert answer.details["shift"] == {"amounts": [0, 1, 2], "accuracy": [0.75, 0.75, 0]}
    assert answer.details["rotation"]["accuracy"] == [0.75, 0.75]
    assert "shear" not in answer.details


def test_the_mean_colour_is_equivariant_to_hue_and_a_hash_is_not():
    grey = torch.randint(256, (40, 1, 8, 8), dtype=torch.uint8)

    def metrics(features):
        model = HandBuilt(features, input_shape=(3, 8, 8))
        subject = subject_of(model, grey, [0] * 40, TaskSettings(name="coloured"), featured=False)
        return equivariance.measure(subject, equivariance.Settings(images_per_class=40)).metrics

    colour = metrics(lambda images: images.mean((2, 3)))
    assert colour["hue_map_r2"] == pytest.approx(1, abs=1e-4)
    assert colour["hue_read_back"] == 1
    assert colour["hue_length_change"] == pytest.approx(0, abs=1e-5)
    assert colour["hue_identity_r2"] == pytest.approx(2 * math.cos(math.radians(45)) - 1, abs=0.05)
    hashed = metrics(lambda images: (1e4 * images.flatten(1)[:, 24:40]).sin())
    assert hashed["rotation_map_r2"] == pytest.approx(0, abs=0.06)


def test_primary_capsules_staying():
    before = equivariance.longest_share(torch.arange(8.0)[None])
    assert equivariance.share_staying(before, before) == 1
    assert equivariance.share_staying(before, before.flip(1)) == 0
    chance = equivariance.share_staying(*(equivariance.longest_share(torch.rand(200, 100)) for _ in range(2)))
    assert chance == pytest.approx(0.25, abs=0.02)


def test_coupling_statistics():
    uniform, layer = torch.full((2, 1, 4, 3), 0.25), routing.LayerStatistics()
    capsules = torch.tensor([1.0, 0.5, 0.04, 0]).view(1, 1, 4, 1).expand(2, -1, -1, -1)
    layer.add(capsules, uniform)
    assert layer.result(0.05) == pytest.approx({"entropy": 1, "zero_couplings": 0, "variation": 0, "dead": 0.5})

    # Each of four images sends everything to another parent: a coupling is 1 a quarter of the time.
    layer = routing.LayerStatistics()
    for decided in torch.eye(4).view(4, 1, 4, 1).expand(-1, -1, -1, 3).split(2):
        layer.add(capsules, decided, (uniform, decided, decided))
    assert layer.result(0.01) == pytest.approx(
        {"entropy": 0, "zero_couplings": 0.75, "variation": 3**0.5, "dead": 0.25}
    )
    assert layer.moved_by_iteration() == [0.75, 0]


def test_a_classmate_is_another_image_with_the_same_objects():
    pairs = np.array([[0, 1], [2, 3], [1, 0], [3, 2], [0, 2]])
    assert routing.classmates(pairs).tolist() == [2, 3, 0, 1, 4]


def test_uniform_routing_measures_as_uniform():
    answer = routing.measure(tiny("capsnet", routing="uniform"), routing.Settings())
    assert answer.metrics["entropy"] == pytest.approx(1)
    assert answer.metrics["variation"] == pytest.approx(0, abs=1e-6)
    assert answer.metrics["uniform_accuracy"] == answer.metrics["learned_accuracy"]


def test_uniform_accuracy_is_that_of_the_same_weights_without_routing():
    subject = tiny("capsnet", count=64)
    for parameter in subject.model.parameters():
        parameter.normal_(0, 1)
    twin = tiny("capsnet", iterations=1).model
    twin.load_state_dict(subject.model.state_dict())
    subject = subject_of(subject.model, subject.test.images, twin(subject.test.images / 255).argmax(1))
    answer = routing.measure(subject, routing.Settings())
    assert answer.metrics["learned_accuracy"] < answer.metrics["uniform_accuracy"] == 1


def test_cosines_leave_out_zeroed_capsules():
    capsules = torch.tensor([[[2.0, 0], [1, 1], [0, 0], [-1, 0]]])
    assert redundancy.pair_cosines(capsules).tolist() == pytest.approx([0.5**0.5, -1, -(0.5**0.5)])
    cosines = redundancy.Cosines(0.7)
    cosines.add(capsules[None])
    assert cosines.result()["redundant"] == pytest.approx(1 / 3)
    assert cosines.result()["mean_absolute"] == pytest.approx((1 + 2**0.5) / 3)


@pytest.mark.parametrize("dimensions", [2, 8, 16])
def test_random_capsules_have_a_similarity_of_one(dimensions):
    cosines = redundancy.Cosines(0.7)
    cosines.add(torch.randn(20, 4, 64, dimensions))
    assert cosines.result()["similarity"] == pytest.approx(1, abs=0.01)


def test_no_pair_above_the_threshold_survives_pruning():
    settings = redundancy.Settings(similar_above=0.5)
    pruned, whole = (
        redundancy.measure(tiny("orthcaps_s", prune_threshold=limit), settings).metrics for limit in (0.5, "off")
    )
    assert pruned["primary_redundant"] > pruned["pruning_redundant"] == 0
    assert 0 < pruned["capsules_kept"] < whole["capsules_kept"] == 1


def test_perturbation_moves_one_dimension_of_one_capsule():
    model = HandBuilt(None)
    model.decode = lambda capsules, labels: capsules[torch.arange(len(labels)), labels].view(-1, 1, 1, 3)
    grid = decoded_with_moves(model, torch.full((2, 3), 0.5), torch.tensor(1))
    expected = 0.5 + torch.eye(3)[:, None] * torch.linspace(-0.25, 0.25, 11)[:, None]
    torch.testing.assert_close(grid[:, :, 0, 0], expected)


def test_a_decoder_that_draws_the_mean_image_equals_its_control():
    subject = tiny("capsnet", count=100)
    mean = (subject.test.images / 255).mean(0)
    subject.model.decode = lambda capsules, labels: mean.expand(len(labels), -1, -1, -1)
    metrics = reconstruction.measure(subject, reconstruction.Settings(images=100)).metrics
    assert metrics["squared_error"] == pytest.approx(metrics["mean_image_error"], rel=1e-4)
    assert metrics["squared_error"] == pytest.approx(1 / 12, rel=0.03)


def test_two_reconstructions_are_scored_in_the_better_order():
    targets = torch.rand(3, 2, 1, 4, 4)
    batch = Batch(targets.sum(1), torch.zeros(3, 2), targets)
    assert reconstruction.squared_error(targets.flip(1) + 0.1, batch).tolist() == pytest.approx([0.01] * 3, abs=1e-6)


def test_cost_counts_multiply_adds():
    subject = tiny("cnn", channels=[2], strides=[1], dense=[5])
    answer = cost.measure(subject, cost.Settings(seconds=0))
    assert answer.metrics["multiply_adds"] == 20 * 20 * 9 * 2 + 2 * 5 + 5 * 4


@pytest.mark.parametrize(
    ("question", "model", "task", "reason"),
    [
        ("routing", "cnn", "plain", "no capsules"),
        ("redundancy", "cnn", "plain", "no capsules"),
        ("reconstruction", "orthcaps_s", "plain", "no decoder"),
        ("adversarial", "cnn", "overlapping", "one object"),
        ("equivariance", "cnn", "overlapping", "one object"),
    ],
)
def test_a_question_that_does_not_apply_says_why(question, model, task, reason):
    module = QUESTIONS.get(question)
    with pytest.raises(NotApplicable, match=reason):
        module.measure(tiny(model, task=TaskSettings(name=task)), module.Settings())


@pytest.mark.parametrize(("question", "method"), [("adversarial", "logits"), ("equivariance", "features")])
def test_a_plugin_without_a_method_says_which(question, method, monkeypatch):
    subject, module = tiny("cnn"), QUESTIONS.get(question)
    monkeypatch.delattr(type(subject.model), method)
    with pytest.raises(NotApplicable, match=f"does not define {method}"):
        module.measure(subject, module.Settings())


def peak_bytes(work):
    """Of torch's allocator and of Python's, which NumPy reports to."""
    # The compiled kernels leave small cycles to the garbage collector, whose timing would blur the figure.
    with capsmodels.reference_paths(), profile(profile_memory=True) as profiler:
        tracemalloc.start()
        work()
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return python + np.cumsum([event.nbytes() for event in events]).max(initial=0)


@pytest.mark.slow
@pytest.mark.parametrize("question", ["accuracy", "adversarial", "affine", "reconstruction", "redundancy", "routing"])
def test_memory_does_not_grow_with_the_images(question):
    """Every question is asked for all the images. One more float image each would cost 1,600 bytes."""
    module = QUESTIONS.get(question)
    everything = {key: 10_000 for key in FEW_IMAGES[question] if key.endswith("images")}
    settings = module.Settings(**FEW_IMAGES[question] | everything)
    peaks, answers = {}, []
    for count in (64, 128, 1280):  # the first run fills the caches
        subject = tiny("capsnet", count)
        peaks[count] = peak_bytes(lambda subject=subject: answers.append(module.measure(subject, settings)))
        # The outcomes per image are the result. They exist twice while their batches are joined.
        peaks[count] -= 2 * sum(each.nbytes for each in answers[-1].arrays.values() if each.shape[:1] == (count,))
        if question == "accuracy":  # What scikit-learn needs to rank them.
            peaks[count] -= peak_bytes(partial(auc, *(answers[-1].arrays[name] for name in ("scores", "labels"))))
    assert peaks[1280] - peaks[128] < 100 * (1280 - 128)


def test_the_entropy_of_couplings_that_sum_over_the_children_is_taken_over_those():
    subject = tiny("orthcaps_s", couplings_over="children", primary_types=7)
    with capsmodels.uniform_couplings(subject.model):
        assert routing.measure(subject, routing.Settings()).metrics["entropy"] == pytest.approx(1)


def test_a_cnn_with_a_decoder_is_judged_by_the_true_classs_vector_and_draws_the_class_it_predicts():
    subject = tiny("cnn", count=48, decoder=True, class_dim=20)
    model, (images, labels, _) = subject.model, subject.load(torch.arange(48))
    drawn_from = torch.stack([model.encode(images)[row, label] for row, label in enumerate(labels)])
    assert torch.equal(equivariance._view(model, images, labels).vectors, drawn_from)
    assert equivariance.measure(subject, equivariance.Settings()).details["width"] == 20
    shortest = int(model.encode(images)[0].norm(dim=-1).argmin())
    model.output.bias[shortest] = 100
    assert reconstruction.measure(subject, reconstruction.Settings()).details["predicted"] == [[shortest]] * 2
