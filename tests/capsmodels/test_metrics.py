"""Each image's part in a metric averages to scikit-learn's figure, and varies as a bootstrap of that figure does."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score

from capsmodels import metrics
from tests.support.tensors import scores_with_ties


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

    scores, labels = scores_with_ties(shares)
    assert parts(scores, labels).mean() == pytest.approx(figure(scores, labels))
    draws = np.random.default_rng(1).integers(len(labels), size=(1000, len(labels)))
    bootstrap = np.std([parts(scores[rows], labels[rows]).mean() for rows in draws])
    assert stats.sem(parts(scores, labels)) == pytest.approx(bootstrap, rel=0.08)
