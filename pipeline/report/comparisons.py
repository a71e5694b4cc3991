"""What is set against what. No baseline is chosen by its test score."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from capsmodels import metrics
from capsmodels.statistics import ALPHA, MARGIN, compare, compare_pairs, ratio_outcomes
from pipeline.evaluation.question import ROWS
from pipeline.evaluation.results import Ablation, EvaluatedStudy, Group
from pipeline.report.content import Contrast, Measure
from pipeline.report.rows import Row, only_variants

OTHER_MARGIN = 0.05  # of an evaluation that was saved without the setting

Outcomes = Callable[[Group], np.ndarray | None]  # [seeds, images]; `None` where they were not kept


def has_capsules(row: Row) -> bool:
    return "routing" in row.group.best.record.options


def baseline_variant(rows: Sequence[Row]) -> Row:
    """The control that is best on validation. Without both capsule models and controls, the first variant."""
    controls = [row for row in rows if not has_capsules(row)]
    if len(controls) in (0, len(rows)):
        return rows[0]
    return max(controls, key=lambda row: np.mean([trial.record.val_score for trial in row.group.trials]))


def reference_row(evaluation: EvaluatedStudy, ablation: Ablation, rows: Sequence[Row]) -> Row:
    """The setting that is the variant itself, or else the first."""
    own = next(group for group in evaluation.variants if group.name == ablation.variant).best.record
    same = [
        row for row in rows if (row.group.best.record.model, row.group.best.record.options) == (own.model, own.options)
    ]
    return next((row for row in same if row.group.best.record.recipe == own.recipe), (same or rows)[0])


class Family(NamedTuple):
    """Rows that share their seeds and make one table: the variants, or an ablation's settings."""

    suffix: str  # of file names
    where: str  # of titles
    rows: list[Row]
    baseline: Row


def families(evaluation: EvaluatedStudy, rows: Sequence[Row]) -> Iterator[Family]:
    if variants := only_variants(rows):
        yield Family("", "", variants, baseline_variant(variants))
    for ablation in evaluation.ablations:
        if members := [row._replace(label=row.group.name) for row in rows if row.ablation is ablation]:
            reference = reference_row(evaluation, ablation, members)
            yield Family(f".{ablation.name}", f" ({ablation.name} ablation)", members, reference)


def option_pairs(rows: Sequence[Row], option: str) -> list[tuple[Row, Row]]:
    """Models that differ only in having the option on and off, each pair once."""
    pairs = {}
    for first, second in product(rows, repeat=2):
        on, off = first.group.best.record, second.group.best.record
        alike = first.ablation is second.ablation and (on.model, on.recipe) == (off.model, off.recipe)
        if alike and on.options.get(option) and off.options == on.options | {option: False}:
            pairs[off.key] = (first, second)
    return list(pairs.values())


def margins(evaluation: EvaluatedStudy) -> tuple[float, float]:
    """For accuracy on unchanged test images, and for every other measure."""
    settings = evaluation.settings["evaluate"]
    return settings.get("margin", MARGIN), settings.get("other_margin", OTHER_MARGIN)


def groups_of(evaluation: EvaluatedStudy) -> np.ndarray | None:
    return None if evaluation.images.groups is None else np.array(evaluation.images.groups)


def _more_data(evaluation: EvaluatedStudy) -> tuple[tuple[float, str], ...]:
    data = evaluation.settings["data"]
    if data["limit"]["test"]:
        return ((math.inf, "raise data.limit.test"),)
    is_own = data["name"] in ("folder", "csv", "npz")
    return ((math.inf, "add images to data.path" if is_own else "choose a larger data set in data.name"),)


def on_test_split(evaluation: EvaluatedStudy, name: str = "accuracy", points: bool = True) -> Measure:
    """A measure that lies between 0 and 1."""
    folds, remedies = evaluation.images.folds, _more_data(evaluation)
    if not (folds or evaluation.settings["data"]["limit"]["test"]):
        remedies = ((sum(evaluation.data["sizes"].values()), "set data.folds"), *remedies)
    by_fold = None if folds is None else np.array(folds)
    return Measure(name, points, margins(evaluation)[0], groups_of(evaluation), by_fold, 1, remedies)


def on_sample(
    evaluation: EvaluatedStudy, question: str, outcome: str, name: str, points: bool = True, size_key: str = "images"
) -> Measure:
    """A measure on the images for which the question kept `outcome`. Under cross-validation they are all fold 1's."""
    answers = (trial.answers[question] for trial in evaluation.trials if question in trial.answers)
    rows = next((answer.arrays[ROWS + outcome] for answer in answers if ROWS + outcome in answer.arrays), None)
    groups, folds = groups_of(evaluation), evaluation.images.folds
    has_key = size_key in evaluation.settings["evaluate"].get(question, {})
    larger = f"raise evaluate.{question}.{size_key}" if has_key else f"enlarge the sample of evaluate.{question}"
    return Measure(
        name,
        points,
        margins(evaluation)[1],
        None if groups is None or rows is None else groups[rows],
        bound=1 if points else None,
        more_images=((folds.count(1) if folds else evaluation.data["sizes"]["test"], larger), *_more_data(evaluation)),
    )


def correct(group: Group) -> np.ndarray | None:
    return group.stacked("accuracy", "correct")


BY_CLASS: dict[str, tuple[metrics.Metric, str]] = {  # Each takes one of accuracy's arrays, and the labels.
    "balanced_accuracy": (metrics.recall_by_class, "correct"),
    "auc": (metrics.auc_by_class, "scores"),
    "macro_f1": (metrics.f1_by_class, "scores"),
}


def class_parts(group: Group, name: str) -> metrics.ClassParts:
    """Of a measure that is a mean over classes, as the mean over the seeds."""
    (metric, array), labels = BY_CLASS[name], group.best.answers["accuracy"].arrays["labels"]
    return metrics.over_seeds(metric, np.asarray(group.stacked("accuracy", array)), labels)


def over_classes(evaluation: EvaluatedStudy, name: str, points: bool = True) -> tuple[Measure, Outcomes]:
    measure, first = on_test_split(evaluation, name, points), evaluation.variants[0]
    if first.stacked("accuracy", "labels") is None:  # Version 1 did not keep them.
        return measure, lambda group: None

    def outcomes(group: Group) -> np.ndarray:
        return np.stack([metrics.image_parts(class_parts(Group("", [trial]), name)) for trial in group.trials])

    return measure._replace(weights=metrics.image_weights(class_parts(first.at_look(1), name))), outcomes


def in_conditions(evaluation: EvaluatedStudy, name: str, images: np.ndarray) -> tuple[Measure, Outcomes]:
    """Accuracy on the test images that the mask picks."""
    measure = on_test_split(evaluation, name)
    groups, folds = (None if each is None else each[images] for each in (measure.groups, measure.folds))
    measure = measure._replace(groups=groups, folds=folds, more_images=_more_data(evaluation))
    return measure, lambda group: np.asarray(correct(group))[:, images] if images.any() else None


def kept(question: str, name: str) -> Outcomes:
    return lambda group: group.outcomes(question, name)


def ratio(question: str, numerator: str, denominator: str) -> Outcomes:
    def outcomes(group: Group) -> np.ndarray | None:
        above, below = (group.outcomes(question, name) for name in (numerator, denominator))
        return None if above is None or below is None else ratio_outcomes(above, below)

    return outcomes


def _options(measure: Measure) -> dict[str, Any]:
    return {name: getattr(measure, name) for name in ("groups", "folds", "weights", "margin", "bound")}


def against(
    measure: Measure,
    outcomes: Outcomes,
    rows: Sequence[Row],
    baseline: Row,
    alpha: float = ALPHA,
    looks: Sequence[int] | None = None,
) -> list[Contrast]:
    """Each of the other rows minus the baseline, as one table."""
    first = outcomes(baseline.group)
    others = [(row, found) for row in rows if row is not baseline and (found := outcomes(row.group)) is not None]
    if first is None:
        return []
    table = compare([first, *(found for _, found in others)], alpha=alpha, looks=looks, **_options(measure))
    return [
        Contrast(row.label, baseline.label, row.look, one, (row.seeds_key, baseline.seeds_key), max(looks or [0]))
        for (row, _), one in zip(others, table, strict=True)
    ]


def in_pairs(measure: Measure, outcomes: Outcomes, pairs: Sequence[tuple[Row, Row]]) -> list[Contrast]:
    """The first of each pair minus the second, as one table."""
    return [one for row, baseline in pairs for one in against(measure, outcomes, [row], baseline, ALPHA / len(pairs))]


def against_control(
    measure: Measure, outcomes: Outcomes, rows: Sequence[Row], name: str, control: Outcomes
) -> list[Contrast]:
    """Each row minus its own control, as one table."""
    measured = [
        (row, (before, after))
        for row in rows
        if (before := control(row.group)) is not None and (after := outcomes(row.group)) is not None
    ]
    table = compare_pairs([pair for _, pair in measured], **_options(measure))
    return [
        Contrast(row.label, name, row.look, one, (row.seeds_key,))
        for (row, _), one in zip(measured, table, strict=True)
    ]
