"""Each image's part in a metric averages to scikit-learn's figure, and varies as a bootstrap of that figure does."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score, recall_score, roc_auc_score

from capsmodels import metrics
from pipeline.evaluation.questions.accuracy import scored


def case(shares, images=300):
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), images, p=shares)
    lengths = random.random((images, len(shares))) + 0.4 * np.eye(len(shares))[labels]
    return lengths.round(1) + 0.1, labels  # with ties


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.5, 0.3, 0.2)])
@pytest.mark.parametrize(
    ("by_class", "figure"),
    [
        (metrics.auc_by_class, metrics.auc),
        (metrics.f1_by_class, lambda scores, labels: f1_score(labels, scores.argmax(1), average="macro")),
        (
            lambda scores, labels: metrics.recall_by_class(scores.argmax(1) == labels, labels),
            lambda scores, labels: balanced_accuracy_score(labels, scores.argmax(1)),
        ),
    ],
)
def test_parts(shares, by_class, figure):
    def parts(scores, labels):
        return metrics.image_parts(by_class(scores, labels))

    scores, labels = case(shares)
    assert parts(scores, labels).mean() == pytest.approx(figure(scores, labels))
    draws = np.random.default_rng(1).integers(len(labels), size=(1000, len(labels)))
    bootstrap = np.std([parts(scores[rows], labels[rows]).mean() for rows in draws])
    assert stats.sem(parts(scores, labels)) == pytest.approx(bootstrap, rel=0.08)


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes(positive):
    scores, labels = case((0.8, 0.2))
    found = scored(scores, labels, positive).metrics
    assert found["sensitivity"] == pytest.approx(recall_score(labels, scores.argmax(1), pos_label=positive))
    assert found["specificity"] == pytest.approx(recall_score(labels, scores.argmax(1), pos_label=1 - positive))
    assert found["auc"] == pytest.approx(roc_auc_score(labels, scores[:, 1] / scores.sum(1)), abs=1e-3)
    rates = np.linspace(0, 1, 2001)
    assert metrics.roc(scores, labels, [positive], rates).mean() == pytest.approx(found["auc"], abs=1e-3)


def test_one_class_has_no_auc():
    assert "auc" not in scored(np.eye(2), np.zeros(2, dtype=int)).metrics
