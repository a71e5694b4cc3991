import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from capsmodels import metrics
from pipeline.evaluation.questions.accuracy import scored
from tests.support.tensors import scores_with_ties


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes(positive):
    scores, labels = scores_with_ties((0.8, 0.2))
    found = scored(scores, labels, positive).metrics
    assert found["sensitivity"] == pytest.approx(recall_score(labels, scores.argmax(1), pos_label=positive))
    assert found["specificity"] == pytest.approx(recall_score(labels, scores.argmax(1), pos_label=1 - positive))
    assert found["auc"] == pytest.approx(roc_auc_score(labels, scores[:, 1] / scores.sum(1)), abs=1e-3)
    rates = np.linspace(0, 1, 2001)
    assert metrics.roc(scores, labels, [positive], rates).mean() == pytest.approx(found["auc"], abs=1e-3)


def test_one_class_has_no_auc():
    assert "auc" not in scored(np.eye(2), np.zeros(2, dtype=int)).metrics
