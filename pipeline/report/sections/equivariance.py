"""Whether equivariance is learned, against its controls: the untrained model, no map, the CNN and the decoder off."""

import math
from statistics import fmean

import numpy as np

from capsmodels.statistics import spread
from pipeline.evaluation.results import EvaluatedStudy, Group
from pipeline.report import charts
from pipeline.report.comparisons import (
    Outcomes,
    against,
    against_control,
    baseline_variant,
    in_pairs,
    on_sample,
    option_pairs,
    ratio,
)
from pipeline.report.content import Cell, Chart, ComparisonTable, Measure, NotApplicableCell, Section, Table, Wording
from pipeline.report.rows import Row, answered, model_table, only_variants, question_rows
from pipeline.report.wording import counted, listed, number, percent, whole

QUESTION = "equivariance"
COLUMNS = [
    "Width",
    "Map R²",
    "Untrained R²",
    "No-map R²",
    "Amount read back",
    "Length change (%)",
    "Primary capsules staying (%)",
]


def _values(row: Row, changes: list[str], measure: str, prefix: str = "") -> list[float]:
    """For each seed, the mean over `changes`."""
    keys = [f"{prefix}{change}_{measure}" for change in changes]
    complete = [answer.metrics for answer in row.group.answers(QUESTION) if set(keys) <= answer.metrics.keys()]
    return [fmean(metrics[key] for key in keys) for metrics in complete]


def _mean(row: Row, changes: list[str], measure: str, prefix: str = "") -> float:
    return fmean(_values(row, changes, measure, prefix) or [math.nan])


def _table(name: str, caption: str, rows: list[Row], changes: list[str]) -> Table:
    def cells(row: Row) -> list[Cell]:
        staying = _values(row, changes, "primary_staying")
        return [
            whole(row.featured(QUESTION).details["width"]),
            number(spread(_values(row, changes, "map_r2"))),
            number(spread(_values(row, changes, "map_r2", "untrained_"))),
            number(spread(_values(row, changes, "identity_r2"))),
            number(spread(_values(row, changes, "read_back"))),
            percent(spread(_values(row, changes, "length_change"))),
            percent(spread(staying)) if staying else NotApplicableCell("no capsules"),
        ]

    return model_table(name, caption, rows, QUESTION, COLUMNS, cells)


def _chart(rows: list[Row], change: str) -> Chart:
    dots = [
        charts.Dots(
            row.label,
            row.look,
            [max(value, 0) for value in _values(row, [change], "map_r2")],
            controls=[
                max(_mean(row, [change], "map_r2", "untrained_"), 0),
                max(_mean(row, [change], "identity_r2"), 0),
            ],
        )
        for row in rows
    ]
    return charts.dots(
        f"equivariance-{change}",
        change.capitalize(),
        dots,
        "R² (negative drawn at 0)",
        ["map", "untrained", "no map"],
        xlim=(-0.05, 1.05),
    )


def r_squared(changes: list[str], guess: str = "map", prefix: str = "") -> Outcomes:
    """Each image's part in the mean R² over `changes`."""

    def outcomes(group: Group) -> np.ndarray | None:
        names = [prefix + change for change in changes]
        errors = [ratio(QUESTION, f"{name}_{guess}_error", f"{name}_mean_error")(group) for name in names]
        measured = [error for error in errors if error is not None]
        return 1 - np.mean(measured, axis=0) if len(measured) == len(changes) else None

    return outcomes


def r_squared_measure(evaluation: EvaluatedStudy, changes: list[str], name: str) -> Measure:
    measure = on_sample(evaluation, QUESTION, f"{changes[0]}_map_error", name, False, "images_per_class")
    return measure._replace(bound=math.inf)


def _comparisons(evaluation: EvaluatedStudy, rows: list[Row], changes: list[str], what: str) -> list[ComparisonTable]:
    variants, mapped = only_variants(rows), r_squared(changes)
    measure = r_squared_measure(evaluation, changes, f"{what}_map_r2")
    comparisons = [
        ComparisonTable(
            f"equivariance-{what}-untrained",
            f"Does training make the response to {what} more linear?",
            f"R² for {what}, against the untrained model",
            measure,
            against_control(measure, mapped, variants, "untrained", r_squared(changes, prefix="untrained_")),
            Wording("Yes for {}", "Less linear for {}", "No for {}", +1),
        ),
        ComparisonTable(
            f"equivariance-{what}-unmapped",
            f"Does the representation move with {what}, rather than ignore it?",
            f"R² for {what}, against no map",
            measure,
            against_control(measure, mapped, variants, "no map", r_squared(changes, "identity")),
            Wording("It moves in {}", "No map does better in {}", "It stays put in {}", +1),
            leading=what == "hue",
        ),
        ComparisonTable(
            f"equivariance-{what}-decoder",
            f"Does a decoder make capsules more equivariant to {what}?",
            f"R² for {what} with a decoder, against without",
            measure,
            in_pairs(measure, mapped, option_pairs(rows, "decoder")),
            Wording("Yes for {}", "Less so for {}", "No for {}", +1),
            leading=False,
        ),
    ]
    if variants:
        baseline = baseline_variant(variants)
        rivalry = ComparisonTable(
            f"equivariance-{what}-differences",
            f"Is any model more equivariant to {what} than {baseline.label}?",
            f"R² for {what}, against {baseline.label}",
            measure,
            against(measure, mapped, variants, baseline),
            Wording("Yes: {}", "Less so: {}", "As much: {}", +1),
        )
        comparisons.insert(1, rivalry)
    return comparisons


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = question_rows(evaluation, QUESTION)
    section = Section(
        QUESTION,
        "Equivariance",
        "Is equivariance really learned?",
        "An image is changed in equal steps. One linear map for each class, fitted on some images, predicts the next "
        "step's capsule on others: R² is 1 for perfect equivariance and 0 for noise. It shows learned equivariance "
        "only where it beats the controls: no map (which an invariant capsule passes), the untrained model, and a "
        "CNN's features at equal width.",
    )
    measured = answered(rows, QUESTION)
    if not measured:
        section.tables = [_table(QUESTION, "Equivariance.", rows, [])]
        return [section]

    answer = measured[0].featured(QUESTION)
    changes = answer.details["changes"]
    geometric = [change for change in changes if change != "hue"]
    section.comparisons = _comparisons(evaluation, measured, geometric, "pose")
    if "hue" in changes:
        section.comparisons += _comparisons(evaluation, measured, ["hue"], "hue")
    else:
        section.notes.append("Hue is not applicable to grey images: `task.name: coloured` tints them.")
    section.charts = [_chart(measured, change) for change in changes]
    caption = (
        f"Pose is the mean over {listed(geometric)}, on {counted(answer.images, 'test image')} of "
        f"{counted(answer.details['classes'], 'class', 'classes')}. Read back: 1 if the maps always tell how many "
        "steps were taken, 0 at chance. Length change and staying are at the last step; staying is the share of the "
        "longest quarter of primary capsules that is still in it (25% by chance)."
    )
    section.tables = [_table(QUESTION, caption, rows, geometric)]
    for change in changes:
        section.tables.append(_table(f"equivariance-{change}", f"{change.capitalize()} alone.", rows, [change]))
        section.tables[-1].folded = change != "hue"
    return [section]
