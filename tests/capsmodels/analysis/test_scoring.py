import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics

import capsmodels
from capsmodels import UserError
from tests.support.held import quick_fit, reloaded
from tests.support.models import digits

IMAGES, LABELS = (part.numpy() for part in digits())
TRAIN, TEST = (IMAGES[:300], LABELS[:300]), (IMAGES[300:700], LABELS[300:700])


@pytest.fixture(scope="module")
def fits():
    recipes = {"barely": {"learning_rate": 1e-5}, "trained": {"epochs": 2, "learning_rate": 0.02}}
    options = {"channels": [8], "head": "flatten", "dense": []}
    return {name: [quick_fit(TRAIN, seed=s, options=options, **own) for s in range(3)] for name, own in recipes.items()}


def test_the_figures_are_scikit_learns_and_the_interval_is_wilsons(fits):
    model = fits["trained"][0].model.train()
    found, labels = capsmodels.evaluate(model, TEST, batch_size=37), TEST[1]
    assert model.training
    scores = model.eval()(torch.from_numpy(TEST[0])).detach().numpy()
    assert found.accuracy == pytest.approx(metrics.accuracy_score(labels, scores.argmax(1)))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, scores.argmax(1)))
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert np.array_equal(found.correct, scores.argmax(1) == labels)
    wilson = binomtest(found.correct.sum(), 400).proportion_ci(method="wilson")
    assert found.intervals["accuracy"] == pytest.approx(tuple(wilson))
    shown = found.plot().axes[0].images[0].get_array()
    assert np.allclose(shown, metrics.confusion_matrix(labels, scores.argmax(1), normalize="true"))


def test_repeated_images_do_not_narrow_the_interval_if_they_are_one_group(fits):
    repeated = np.repeat(np.arange(100), 4)
    images, labels = TEST[0][repeated], TEST[1][repeated]
    once, grouped, alone = (
        np.ptp(capsmodels.evaluate(fits["trained"][0], data).intervals["accuracy"])
        for data in ((images[::4], labels[::4]), (images, labels, repeated), (images, labels))
    )
    assert grouped == pytest.approx(once, rel=0.05) and alone == pytest.approx(once / 2, rel=0.05)


def test_images_that_the_model_has_seen_are_not_scored_as_new(fits):
    result = fits["trained"][0]
    with pytest.warns(UserWarning, match=r"Left out 84 image\(s\) that the model was trained on; 16 "):
        mixed = capsmodels.evaluate(result, (IMAGES[200:700], LABELS[200:700]))
    assert mixed.accuracy == capsmodels.evaluate(result, TEST).accuracy
    assert mixed.counted.tolist() == [False] * 100 + [True] * 400
    with pytest.warns(UserWarning, match="None of these images is new"):
        assert "None of these images" in repr(capsmodels.evaluate(result, TRAIN))


def test_one_class_has_no_auc_and_a_label_out_of_range_is_refused(fits):
    zeros = TEST[1] == 0
    assert np.isnan(capsmodels.evaluate(fits["trained"][0], (TEST[0][zeros], TEST[1][zeros])).auc)
    with pytest.raises(UserError, match="out of range"):
        capsmodels.evaluate(fits["trained"][0], (TEST[0], TEST[1] + 1))


def test_compare_gives_the_pipelines_verdict(fits):
    found = capsmodels.compare(fits | {"the same": [each.model for each in fits["barely"]]}, TEST)
    outcomes = [[capsmodels.evaluate(each, TEST).correct for each in fits[name]] for name in (*fits, "barely")]
    assert list(found.values()) == capsmodels.statistics.compare(outcomes)
    assert {name: each.verdict for name, each in found.items()} == {"trained": "higher", "the same": "equivalent"}
    by_auc = capsmodels.compare({name: own[0] for name, own in fits.items()}, TEST, measure="auc")
    first, second = (capsmodels.evaluate(own[0], TEST).auc for own in fits.values())
    assert by_auc["trained"].difference == pytest.approx(second - first) and "One seed" in repr(by_auc)


def test_what_would_make_a_comparison_false_is_refused(fits):
    barely, trained = fits.values()
    for models, words in (
        ({"a": barely}, "at least two"),
        ({"a": barely, "b": trained[:2]}, "'a' has 3, 'b' has 2"),
        ({"a": barely, "b": [trained[0]] * 3}, "trained with seed 0"),
    ):
        with pytest.raises(UserError, match=words):
            capsmodels.compare(models, TEST)


def test_names_stay_text_in_tables_and_plots(fits):
    name = "<b>$\\frac$"
    page = capsmodels.compare({name: fits["barely"], "b": fits["trained"]}, TEST)._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;" in page
    labels = np.array([name, "一"])[TRAIN[1] % 2]
    model = quick_fit((TRAIN[0][:40], labels[:40])).model
    assert capsmodels.evaluate(model, (TRAIN[0][40:], labels[40:])).plot()._repr_png_().startswith(b"\x89PNG")


def test_fits_with_one_seed_are_not_taken_for_several(fits):
    options = {"channels": [8], "head": "flatten", "dense": []}
    alike = [quick_fit(TRAIN, options=options, learning_rate=rate).model for rate in (0.01, 0.02, 0.03)]
    with pytest.raises(UserError, match="several of 'alike' were trained with seed 0"):
        capsmodels.compare({"trained": fits["trained"], "alike": list(map(reloaded, alike))}, TEST)


@pytest.mark.parametrize("measure", ["balanced_accuracy", "auc"])
def test_ten_images_of_a_class_leave_wide_intervals_however_many_the_other_has(measure):
    ones, zeros = (np.flatnonzero(digit == LABELS) for digit in (1, 0))
    train, test = np.r_[ones[:40], zeros[:40]], np.r_[ones[40:50], zeros[40:]]
    options, data = {"channels": [8], "head": "flatten", "dense": []}, (IMAGES[test], LABELS[test])
    own = [quick_fit((IMAGES[train], LABELS[train]), options=options, epochs=5, seed=seed) for seed in (0, 1)]
    found = capsmodels.evaluate(own[0], data)
    assert getattr(found, measure) > 0.95 and found.intervals[measure][0] < 0.87
    difference = capsmodels.compare({"one": own[0], "other": own[1]}, data, measure=measure)["other"]
    assert difference.verdict == "undecided" and difference.high > 0.1
