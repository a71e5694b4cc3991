"""AUC, macro F1 and balanced accuracy: scikit-learn's figures, and each image's part in them.

Each is the mean of a figure for every class that has a test image. An image's part is the figure plus the image's
influence on it. The parts average to the figure and vary as it does, which is what `capsmodels.statistics` needs.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

# For each class: every image's part in its figure, and a mask of the images whose number limits how well it is known.
ClassParts = Iterator[tuple[np.ndarray, np.ndarray]]
Metric = Callable[[np.ndarray, np.ndarray], ClassParts]


def class_shares(scores: np.ndarray) -> np.ndarray:
    """Capsule lengths do not sum to 1, and a class is predicted by its lead over the others, not by its own length."""
    scores = scores.astype(float)
    return scores / np.maximum(scores.sum(1, keepdims=True), 1e-300)


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes of the area under the ROC curve of that class against the rest."""
    from sklearn.metrics import roc_auc_score  # slow to import, and every stage imports this module with the settings

    shares, present = class_shares(scores), np.unique(labels)
    if len(present) < 2:
        return math.nan
    return float(np.mean([roc_auc_score(labels == label, shares[:, label]) for label in present]))


def macro_f1(scores: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(labels, scores.argmax(1), labels=np.unique(labels), average="macro"))


def roc(scores: np.ndarray, labels: np.ndarray, classes: list[int], false_positives: np.ndarray) -> np.ndarray:
    """The rate of true positives at each rate of false ones, averaged over `classes`."""
    from sklearn.metrics import roc_curve

    shares = class_shares(scores)
    curves = [roc_curve(labels == label, shares[:, label])[:2] for label in classes]
    return np.mean([np.interp(false_positives, *curve) for curve in curves], axis=0)


def auc_by_class(scores: np.ndarray, labels: np.ndarray) -> ClassParts:
    """From DeLong's placements: the share of the other side that each image is rightly ranked against."""

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))

    def of_class(label: int) -> tuple[np.ndarray, np.ndarray]:
        member, share = labels == label, shares[:, label]
        placed = np.where(member, share_below(share, share[~member]), 1 - share_below(share, share[member]))
        area = placed[member].mean()
        parts = area + (placed - area) / np.where(member, member.mean(), 1 - member.mean())
        return parts, member if member.mean() <= 0.5 else ~member

    shares, present = class_shares(scores), np.unique(labels)
    if len(present) == 2:  # Both curves rank the same pairs of images, so they are one figure.
        (first, rarer), (second, _) = map(of_class, present)
        yield (first + second) / 2, rarer
    else:
        yield from map(of_class, present)


def f1_by_class(scores: np.ndarray, labels: np.ndarray) -> ClassParts:
    predicted = scores.argmax(1)
    for label in np.unique(labels):
        mentions = (labels == label).astype(float) + (predicted == label)
        hits = 2.0 * (mentions == 2)
        f1 = hits.sum() / mentions.sum()
        yield f1 + (hits - f1 * mentions) / mentions.mean(), labels == label


def recall_by_class(correct: np.ndarray, labels: np.ndarray) -> ClassParts:
    """Their mean is the balanced accuracy. An image with two labels counts for both classes."""
    for label in np.unique(labels):
        member = (labels.reshape(len(labels), -1) == label).any(1)
        recall = correct[member].mean()
        yield recall + member * (correct - recall) / member.mean(), member


def image_parts(by_class: ClassParts) -> np.ndarray:
    """[images], each one's part in the mean over the classes."""
    total, classes = np.zeros(1), 0
    for parts, _ in by_class:
        total, classes = total + parts, classes + 1
    return total / classes


def image_weights(by_class: ClassParts) -> np.ndarray:
    """[images], for `statistics.compare`. An image of a rare class can move the figure more than others can."""
    return image_parts((members / members.sum(), members) for _, members in by_class)


def over_seeds(metric: Metric, values: Sequence[np.ndarray] | np.ndarray, labels: np.ndarray) -> ClassParts:
    """The mean over the seeds, each of which has its own scores or right answers in `values`."""
    for seeds in zip(*(metric(each, labels) for each in values), strict=True):
        yield np.mean([parts for parts, _ in seeds], axis=0), seeds[0][1]


def val_score(row: dict[str, float]) -> float:
    """What `recipe.choose_by` names. An epoch's row has the balanced accuracy or the AUC only if that was chosen."""
    return row.get("val_auc", row.get("val_balanced_accuracy", row["val_accuracy"]))
