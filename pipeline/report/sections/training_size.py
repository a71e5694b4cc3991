"""Accuracy against the number of training images, from every setting that differs from another only in that."""

import json
import math
from collections import defaultdict

from matplotlib.ticker import NullLocator

from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts
from pipeline.report.comparisons import baseline_variant, correct, in_pairs, on_test_split
from pipeline.report.content import Cell, Chart, ComparisonTable, Section, Table, Wording
from pipeline.report.rows import Row, setting_rows, variant_look, variant_rows
from pipeline.report.sections.overview import ACCURACY
from pipeline.report.wording import percent, whole

SIZE = "training_images"
Curve = dict[int, Row]  # by the number of images, in order


def _label(row: Row) -> str:
    if row.ablation is None:
        return row.label
    changes = {key: value for key, value in row.group.best.record.overrides.items() if key != f"recipe.{SIZE}"}
    model = changes.pop("model", row.ablation.variant)
    return " ".join([model, *(f"{key.rpartition('.')[2]}={value}" for key, value in changes.items())])


def _curves(evaluation: EvaluatedStudy) -> list[Curve]:
    """A variant gives its name and colour to its curve, and the point at its own size if no ablation has that."""
    variants, alike = variant_rows(evaluation), defaultdict(list)
    for row in (*variants, *(row for each in evaluation.ablations for row in setting_rows(evaluation, each))):
        record = row.group.best.record
        alike[json.dumps([record.model, record.options, record.recipe | {SIZE: None}], sort_keys=True)].append(row)
    curves: dict[str, Curve] = {}
    for first, *others in alike.values():
        by_size = {
            row.group.best.record.recipe.get(SIZE) or evaluation.data["sizes"]["train"]: row
            for row in sorted([first, *others], key=lambda row: f"recipe.{SIZE}" in row.group.best.record.overrides)
        }
        if len(by_size) > 1:
            label = _label(first) + (f" ({first.ablation.name})" if first.ablation and _label(first) in curves else "")
            look = first.look if first.ablation is None else variant_look(len(variants) + len(curves))
            curves[label] = {size: by_size[size]._replace(label=label, look=look) for size in sorted(by_size)}
    return list(curves.values())


def _chart(curves: list[Curve]) -> Chart:
    series = []
    for curve in curves:
        seeds = [[100 * value for value in row.group.values("accuracy", "accuracy")] for row in curve.values()]
        padded = [own + [math.nan] * (max(map(len, seeds)) - len(own)) for own in seeds]
        first = curve[min(curve)]
        series.append(charts.Series(first.label, first.look, list(curve), list(zip(*padded, strict=True))))
    chart = charts.lines("training-size", "Accuracy against training images", series, "Training images", ACCURACY)
    axes, sizes = chart.figure.axes[0], sorted({size for curve in curves for size in curve})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], rotation=(45 if len(sizes) > 5 else 0))
    axes.xaxis.set_minor_locator(NullLocator())
    return chart


def _comparison(evaluation: EvaluatedStudy, curves: list[Curve]) -> ComparisonTable:
    def seeds(row: Row) -> list[int]:
        return [trial.record.seed for trial in row.group.trials]

    ends = [curve[max(curve)] for curve in curves]
    baseline = baseline_variant(ends)
    control = next(curve for curve, end in zip(curves, ends, strict=True) if end is baseline)
    pairs = [
        (row._replace(label=f"{row.label} at {size:,}"), control[size])
        for curve in curves
        for size, row in curve.items()
        if curve is not control and size in control and seeds(row) == seeds(control[size])
    ]
    measure = on_test_split(evaluation)
    return ComparisonTable(
        "training-size-differences",
        f"With the same training images, is any model more accurate than {baseline.label}?",
        f"Test accuracy, against {baseline.label} on the same training images",
        measure,
        in_pairs(measure, correct, pairs),
        Wording("Yes: {}", "Less accurate: {}", "As accurate: {}", +1),
        noun="point",
    )


def build(evaluation: EvaluatedStudy) -> list[Section]:
    if not (curves := _curves(evaluation)):
        return []
    rows: list[list[Cell]] = [
        [row.label, whole(size), whole(len(row.group.trials)), percent(row.group.spread("accuracy", "accuracy"), 2)]
        for curve in curves
        for size, row in curve.items()
    ]
    columns = ["Model", "Training images", "Seeds", ACCURACY]
    section = Section(
        "training-size",
        "Training size",
        "How many training images does it need?",
        "Each seed draws its own subsets, each within the next, and every model gets the same ones. All sizes train "
        f"for as many steps, choose their epoch on the same {evaluation.data['sizes']['val']:,} validation images, and "
        "are scored on the same test images. Lines are means, and bands span the seeds.",
        comparisons=[_comparison(evaluation, curves)],
        charts=[_chart(curves)],
        tables=[Table("training-size", "Accuracy by the number of training images.", columns, rows)],
    )
    return [section]
