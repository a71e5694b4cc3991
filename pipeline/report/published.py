"""Published accuracies, offered only where the data set, the task and the architecture are the paper's.

CIFAR-10 (an ensemble of seven), SVHN and smallNORB (their own crops) are left out: no study here is that protocol.
"""

from typing import Any

from pipeline.evaluation.results import EvaluatedStudy, Group
from pipeline.report.content import Number

SOURCES = "Published figures are from the CapsNet paper (arXiv 1710.09829), with its own training recipe."
ORTHCAPS_SOURCE = "The published figure is from an earlier version of the OrthCaps paper, whose widths may differ."

CAPSNET = {
    "conv_channels": 256,
    "primary_types": 32,
    "primary_dim": 8,
    "class_dim": 16,
    "conv_capsule_types": [],
    "routing": "dynamic",
    "tolerance": None,
    "leaky": False,
    "orthogonal": False,
    "shared_weights": False,
    "prune_threshold": "off",
}
FULL_CAPSNET = CAPSNET | {"iterations": 3, "decoder": True}
MNIST_CNN = {"channels": [256, 256, 128], "kernels": [5, 5, 5], "strides": [1, 1, 1], "dense": [328, 192]}
OVERLAPPING_CNN = {"channels": [512, 256], "kernels": [9, 5], "strides": [2, 2], "dense": [1024], "multi_label": True}
ORTHCAPS_D = {"blocks": 7, "routing": "attention", "alpha": 1.5, "orthogonal": True, "prune_threshold": 0.7}

Figures = list[tuple[str, dict[str, Any], str]]  # model, the options it must have, accuracy in percent
TEST_ACCURACY: dict[tuple[str, str], Figures] = {
    ("mnist", "plain"): [
        ("capsnet", CAPSNET | {"iterations": 1, "decoder": False}, "99.66"),
        ("capsnet", CAPSNET | {"iterations": 1, "decoder": True}, "99.71"),
        ("capsnet", CAPSNET | {"iterations": 3, "decoder": False}, "99.65"),
        ("capsnet", FULL_CAPSNET, "99.75"),
        ("cnn", MNIST_CNN, "99.61"),
    ],
    ("mnist", "overlapping"): [("capsnet", FULL_CAPSNET, "94.8"), ("cnn", OVERLAPPING_CNN, "91.9")],
    ("fashion-mnist", "plain"): [("orthcaps_d", ORTHCAPS_D, "94.6")],
}
# No preset of `cnn` is known to be the CNN of this experiment, so its figure is not offered.
AFFNIST_ACCURACY: Figures = [("capsnet", FULL_CAPSNET, "79")]
INPUT_SHAPES = {"plain": [1, 28, 28], "overlapping": [1, 36, 36], "placed": [1, 40, 40]}


def _standard_data(evaluation: EvaluatedStudy) -> tuple[str, str] | None:
    """The data set and the task, if the splits are whole and the images have the paper's size."""
    data, task = evaluation.settings["data"], evaluation.settings["task"]["name"]
    whole = not any(data["limit"].values()) and data["val_fraction"] <= 0.2 and not data.get("folds")
    unscaled = set(data["image_size"] or [28]) == {28}
    return (
        (data["name"], task)
        if whole and unscaled and evaluation.data["input_shape"] == INPUT_SHAPES.get(task)
        else None
    )


def _matching(figures: Figures, group: Group) -> Number | None:
    record = group.best.record
    for model, options, text in figures:
        if record.model == model and all(record.options.get(key) == value for key, value in options.items()):
            return Number(float(text), text)
    return None


def _only_shifted(group: Group) -> bool:
    return not any(value for key, value in group.best.record.recipe["augment"].items() if key != "shift")


def published_accuracy(evaluation: EvaluatedStudy, group: Group) -> Number | None:
    key = _standard_data(evaluation)
    if key is None or (key[0] == "mnist" and not _only_shifted(group)):
        return None
    return _matching(TEST_ACCURACY.get(key, []), group)


def published_affnist(evaluation: EvaluatedStudy, group: Group) -> Number | None:
    """The paper stopped at about 99.2% on the placed digits, and comparisons hold only near that."""
    matched = abs(group.mean("accuracy", "accuracy") - 0.992) <= 0.002
    if _standard_data(evaluation) == ("mnist", "placed") and matched and _only_shifted(group):
        return _matching(AFFNIST_ACCURACY, group)
    return None


def source_of(evaluation: EvaluatedStudy) -> str:
    return ORTHCAPS_SOURCE if evaluation.settings["data"]["name"] == "fashion-mnist" else SOURCES
