"""Error rates where few cases decide, as with a rare class or a few patients, in seeded simulations."""

import numpy as np
import pytest
from scipy import optimize, stats

from capsmodels import metrics
from capsmodels.statistics import CONTINUITY, compare, mean_share_interval, share_interval

TABLES, NEGATIVES = 400, 200
CLAIMS = ("higher", "lower")
# How far the positives lie from the negatives, the threshold, and the share of positives that a model misses wholly.
MODELS = {"weak": (1.5, 0.75, 0), "specific": (3, 2.5, 0), "strong": (4, 2, 0), "blind to a few": (5, 2, 0.1)}
MEASURES = {
    "balanced accuracy": lambda scores, labels: metrics.recall_by_class(scores.argmax(1) == labels, labels),
    "AUC": metrics.auc_by_class,
    "macro F1": metrics.f1_by_class,
}


def scores_of(random, labels, shared, distance, threshold, missed):
    found = labels * (random.random(len(labels)) >= missed)
    positive = stats.logistic.cdf(0.8 * shared + 0.6 * random.normal(size=len(labels)) + distance * found - threshold)
    return np.stack([1 - positive, positive], axis=1)


def truth_of(positives, distance, threshold, missed):
    shares, means = np.array([1 - missed, missed]), np.array([distance, 0])
    sensitivity, specificity = shares @ stats.norm.cdf(means - threshold), stats.norm.cdf(threshold)
    hits = np.array([positives * sensitivity, NEGATIVES * specificity])
    return {
        "balanced accuracy": (sensitivity + specificity) / 2,
        "AUC": shares @ stats.norm.cdf(means / 2**0.5),
        "macro F1": np.mean(2 * hits / (2 * hits + positives + NEGATIVES - hits.sum())),
    }


def compared(by_class, labels, *models):
    outcomes = [[metrics.image_parts(by_class(scores, labels))] for scores in models]
    return compare(outcomes, weights=metrics.image_weights(by_class(models[0], labels)), bound=1)[0]


@pytest.mark.parametrize("positives", [10, 30])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_intervals_cover_and_equal_models_are_seldom_called_different(positives, model):
    """The rival has the same AUC and balanced accuracy, and trades sensitivity for specificity."""
    random, labels, (distance, threshold, missed) = (
        np.random.default_rng(0),
        np.repeat([1, 0], [positives, NEGATIVES]),
        model,
    )
    truth, covered, claimed = truth_of(positives, *model), [], []
    for _ in range(TABLES):
        shared = random.normal(size=len(labels))
        own = scores_of(random, labels, shared, *model)
        rival = scores_of(random, labels, shared, distance, distance - threshold if not missed else threshold, missed)
        ends = {name: mean_share_interval(by_class(own, labels)) for name, by_class in MEASURES.items()}
        covered.append([low <= truth[name] <= high for name, (low, high) in ends.items()])
        claimed.append([compared(MEASURES[name], labels, own, rival).verdict in CLAIMS for name in list(truth)[:2]])
    assert np.mean(covered, axis=0).min() >= 0.92
    assert np.mean(claimed, axis=0).max() <= 0.07


@pytest.mark.parametrize("measure", ["balanced accuracy", "AUC"])
def test_a_much_better_model_is_found_with_thirty_positives(measure):
    random, labels, verdicts = np.random.default_rng(0), np.repeat([1, 0], [30, NEGATIVES]), []
    for shared in random.normal(size=(100, len(labels))):
        weak, strong = (scores_of(random, labels, shared, *MODELS[name]) for name in ("weak", "strong"))
        verdicts.append(compared(MEASURES[measure], labels, weak, strong).verdict)
    assert verdicts.count("higher") >= 80


@pytest.mark.parametrize(("classes", "each", "groups"), [(50, 4, None), (2, 100, np.arange(200) % 20)])
def test_balanced_accuracy_covers_with_many_small_classes_and_with_groups_across_classes(classes, each, groups):
    random, labels, covered = np.random.default_rng(0), np.arange(classes).repeat(each), []
    for _ in range(2 * TABLES):
        chance = 0.9 if groups is None else random.beta(2.7, 0.3, 20)[groups]
        low, high = mean_share_interval(metrics.recall_by_class(random.random(200) < chance, labels), groups)
        covered.append(low <= 0.9 <= high)
    assert np.mean(covered) >= 0.92


def test_two_recalls_get_the_score_interval_as_a_search_over_the_likelihood_finds_it():
    right, counts = np.array([9, 170]), np.array([10, 200])
    labels = np.repeat([0, 1], counts)
    correct = np.concatenate([np.arange(count) < hits for hits, count in zip(right, counts, strict=True)])
    low, high = mean_share_interval(metrics.recall_by_class(correct, labels))
    seen, counts = right / counts, counts - 1
    for end in (low + CONTINUITY / 20, high - CONTINUITY / 20):
        first = optimize.minimize_scalar(
            lambda share, end=end: (
                counts @ stats.entropy([seen, 1 - seen], [[share, 2 * end - share], [1 - share, 1 - 2 * end + share]])
            ),
            bounds=(2 * end - 1, 1),
            options={"xatol": 1e-9},
        ).x
        shares = np.array([first, 2 * end - first])
        deviation = np.sqrt((shares * (1 - shares) / counts).sum()) / 2
        assert abs(seen.mean() - end) / deviation == pytest.approx(stats.norm.ppf(0.975), rel=1e-4)


@pytest.mark.parametrize("count", [10, 30])
def test_a_model_that_fails_on_one_group_in_twenty_is_not_equivalent(count):
    random, groups, found, covered = np.random.default_rng(0), np.arange(count).repeat(100), [], []
    for _ in range(TABLES):
        baseline = random.random(len(groups)) < 0.95
        failing = baseline & (random.random(count) >= 0.05)[groups]
        found += compare([[baseline], [failing]], groups)
        low, high = share_interval([failing], groups)
        covered.append(low <= 0.95**2 <= high)
    assert np.mean([one.verdict == "equivalent" for one in found]) <= 0.07
    assert min(np.mean(covered), np.mean([one.low <= -0.05 * 0.95 <= one.high for one in found])) >= 0.92


def test_a_loss_of_ten_points_is_found_with_fifty_groups():
    random, groups = np.random.default_rng(0), np.arange(50).repeat(20)
    tables = random.random((100, 2, 1, 1000)) < np.reshape([0.9, 0.8], (2, 1, 1))
    assert sum(compare(each, groups)[0].verdict == "lower" for each in tables) >= 90
