"""The variants side by side: accuracy against size and cost."""

from dataclasses import replace

import numpy as np

from capsmodels.statistics import ALPHA, share_interval
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts, published
from pipeline.report.comparisons import (
    Outcomes,
    against,
    baseline_variant,
    correct,
    groups_of,
    on_test_split,
    over_classes,
)
from pipeline.report.content import Cell, Chart, ComparisonTable, Finding, Measure, Section, Table, Wording
from pipeline.report.rows import Row, model_table, variant_rows
from pipeline.report.wording import counted, number, percent, whole

ACCURACY = "Test accuracy (%)"
BEST = "best.differences"


def accuracy_dots(evaluation: EvaluatedStudy, row: Row) -> charts.Dots:
    low, high = share_interval(np.asarray(correct(row.group)), groups_of(evaluation))
    seeds = [100 * value for value in row.group.values("accuracy", "accuracy")]
    return charts.Dots(row.label, row.look, seeds, (100 * low, 100 * high))


def _highest(evaluation: EvaluatedStudy, rows: list[Row]) -> tuple[str, Row]:
    metric = "balanced_accuracy" if evaluation.data["imbalanced"] else "accuracy"
    return metric, max(rows, key=lambda row: row.group.mean("accuracy", metric))


def _accuracy_table(evaluation: EvaluatedStudy, rows: list[Row]) -> Table:
    figures = {row.label: published.published_accuracy(evaluation, row.group) for row in rows}
    balanced, quoted = evaluation.data["imbalanced"], any(figures.values())

    def cells(row: Row) -> list[Cell]:
        low, high = accuracy_dots(evaluation, row).interval or (0, 0)
        return [
            percent(row.group.spread("accuracy", "accuracy"), 2),
            f"[{low:.1f} to {high:.1f}]",
            *([percent(row.group.spread("accuracy", "balanced_accuracy"), 2)] if balanced else []),
            whole(row.group.best.record.parameters),
            *([figures[row.label]] if quoted else []),
        ]

    columns = [
        ACCURACY,
        "95% interval",
        *(["Balanced accuracy (%)"] if balanced else []),
        "Parameters",
        *(["Published (%)"] if quoted else []),
    ]
    caption = (
        f"Accuracy on {counted(evaluation.data['sizes']['test'], 'test image')}."
        + (" Balanced accuracy is the mean over classes, which differ much in size here." if balanced else "")
        + (f" {published.source_of(evaluation)}" if quoted else "")
    )
    table = model_table("variants", caption, rows, "accuracy", columns, cells)
    return replace(table, opening=True, highest=_highest(evaluation, rows)[1].label if rows[1:] else None)


def _cost_table(evaluation: EvaluatedStudy, rows: list[Row]) -> Table:
    def cells(row: Row) -> list[Cell]:
        return [
            number(row.group.mean("cost", "multiply_adds"), 2, 1e-6),
            number(row.group.mean("cost", "other_operations"), 2, 1e-6),
            number(row.group.spread("cost", "latency_ms")),
            whole(row.group.spread("cost", "images_per_second")),
        ]

    caption = (
        f"The cost of inference in float32 on {evaluation.device}: latency for one image, and throughput in batches of "
        f"{rows[0].featured('cost').images}. Each is the fastest of repeats that agree. On a CPU it is the processor "
        f"time of one thread, which other programs hardly move. {rows[0].featured('cost').details.get('counted', '')}"
    )
    columns = ["Multiply-adds (millions)", "Other operations (millions)", "Latency (ms)", "Images a second"]
    return model_table("cost", caption, rows, "cost", columns, cells)


def _against(rows: list[Row], name: str, title: str, x: str, positions: list[float]) -> Chart:
    series = [
        charts.Series(
            row.label, row.look, [position], [[100 * seed] for seed in row.group.values("accuracy", "accuracy")]
        )
        for row, position in zip(rows, positions, strict=True)
    ]
    return charts.scatter(f"accuracy-{name}", title, series, x, ACCURACY)


def _measured(evaluation: EvaluatedStudy, metric: str) -> tuple[Measure, Outcomes]:
    if metric == "accuracy":
        return on_test_split(evaluation), correct
    return over_classes(evaluation, metric, points=metric != "auc")


def _best(evaluation: EvaluatedStudy, rows: list[Row]) -> ComparisonTable:
    """The others against the highest score. Since the test split picks that, the intervals allow for every pair."""
    metric, best = _highest(evaluation, rows)
    (measure, outcomes), words = _measured(evaluation, metric), metric.replace("_", " ")
    return ComparisonTable(
        BEST,
        f"Which model has the highest {words}?",
        f"{words.capitalize()}, against {best.label}, which scores highest",
        measure,
        against(measure, outcomes, rows, best, 2 * ALPHA / len(rows)),
        Wording("Higher: {}", "Lower: {}", "As high: {}", +1),
        preface=f"{best.label}, with {percent(best.group.mean('accuracy', metric), 2)}%",
    )


def _comparisons(evaluation: EvaluatedStudy, rows: list[Row]) -> list[ComparisonTable]:
    baseline = baseline_variant(rows)

    def compared(name: str, metric: str, words: str) -> ComparisonTable:
        measure, outcomes = _measured(evaluation, metric)
        return ComparisonTable(
            name,
            f"Has any model a higher {words} than {baseline.label}?",
            f"{words[0].upper()}{words[1:]}, against {baseline.label}",
            measure,
            against(measure, outcomes, rows, baseline),
            Wording("Yes: {}", "Lower: {}", "As high: {}", +1),
        )

    comparisons = [_best(evaluation, rows), compared("variant-differences", "accuracy", "test accuracy")]
    if evaluation.data["imbalanced"]:
        comparisons.append(compared("variant-differences.balanced", "balanced_accuracy", "balanced accuracy"))
    if len(evaluation.data["class_names"]) == 2 and baseline.group.values("accuracy", "auc"):
        comparisons.append(compared("variant-differences.auc", "auc", "AUC"))
    return comparisons


def _against_chance(evaluation: EvaluatedStudy, row: Row) -> Finding:
    """For a study with no second variant to compare with."""
    dots, seen = accuracy_dots(evaluation, row), row.featured("accuracy").arrays["seen_by_class"]
    low, high = dots.interval or (0, 0)
    chance = f" Always naming the commonest class scores {percent(float(seen.max() / seen.sum()))}%."
    headline = f"It scores {np.mean(dots.seeds):.1f}%." + (
        chance if seen.sum() == row.featured("accuracy").images else ""
    )
    return Finding(headline, f"{low:.1f} to {high:.1f}%", f"How accurate is {row.label}?", "accuracy")


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = variant_rows(evaluation)
    section = Section(
        "variants",
        "Variants",
        "Accuracy, size and cost",
        "Each model is its best epoch by validation, scored on the test split. Large marks are means and small ones "
        "seeds. A pale bar is the 95% interval of one accuracy; a difference can be known more closely, because models "
        "share their hard images.",
        findings=[_against_chance(evaluation, rows[0])] if len(rows) == 1 else [],
        comparisons=_comparisons(evaluation, rows),
        tables=[_accuracy_table(evaluation, rows)],
    )
    section.charts = [
        charts.dots("accuracy", "Test accuracy", [accuracy_dots(evaluation, row) for row in rows], ACCURACY),
        _against(
            rows,
            "parameters",
            "Accuracy against size",
            "Parameters",
            [row.group.best.record.parameters for row in rows],
        ),
    ]
    if "cost" in evaluation.questions:
        work = [row.group.mean("cost", "multiply_adds") for row in rows]
        section.charts.append(_against(rows, "multiply-adds", "Accuracy against cost", "Multiply-adds an image", work))
        section.tables.append(_cost_table(evaluation, rows))
    return [section]
