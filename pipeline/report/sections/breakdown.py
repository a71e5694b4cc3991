"""Test accuracy by the values of the user's columns, and on familiar against unseen conditions."""

from collections import Counter

import numpy as np

from capsmodels.statistics import share_interval
from pipeline.data.prepared import HELD_OUT
from pipeline.evaluation.exports import distinct_stems
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts
from pipeline.report.comparisons import against, baseline_variant, correct, groups_of, in_conditions
from pipeline.report.content import Cell, Chart, ComparisonTable, Section, Table, Wording
from pipeline.report.rows import Row, variant_rows
from pipeline.report.wording import seeds_of, share_cell, whole

MOST_VALUES, BINS = 24, 6


def _as_numbers(values: list[str]) -> np.ndarray | None:
    """Blanks become NaN."""
    try:
        return np.array([float(value or "nan") for value in values])
    except ValueError:
        return None


def parts_of(values: list[str]) -> dict[str, np.ndarray]:
    """The images of each value. Many numbers are cut into ranges of equal counts, and rare names share a part."""
    texts, numbers = np.array(values), _as_numbers(values)
    known = texts != "" if numbers is None else np.isfinite(numbers)
    if numbers is None:
        common = [name for name, _ in Counter(texts[known].tolist()).most_common(MOST_VALUES)]
        parts = {name: texts == name for name in sorted(common)} | {"(others)": known & ~np.isin(texts, common)}
    elif len(distinct := np.unique(numbers[known])) <= MOST_VALUES:
        parts = {f"{number:.10g}": numbers == number for number in distinct}
    else:
        edges = np.unique(np.quantile(numbers[known], np.arange(1, BINS) / BINS, method="lower"))
        masks = [known & (edges.searchsorted(numbers) == place) for place in range(len(edges) + 1)]
        parts = {f"{numbers[mask].min():.10g} to {numbers[mask].max():.10g}": mask for mask in masks if mask.any()}
    return {name: mask for name, mask in (parts | {"(blank)": ~known}).items() if mask.any()}


def _shown(evaluation: EvaluatedStudy, rows: list[Row], column: str, stem: str) -> tuple[Table, Chart]:
    parts, groups = parts_of(evaluation.images.columns[column]), groups_of(evaluation)
    dots: dict[str, list[charts.Dots]] = {name: [] for name in parts}
    body: list[list[Cell]] = []
    for name, mask in parts.items():
        body.append([name, whole(int(mask.sum()))])
        for row in rows:
            right = np.asarray(correct(row.group))[:, mask]
            low, high = share_interval(right, None if groups is None else groups[mask])
            dots[name].append(charts.Dots(row.label, row.look, 100 * right.mean(1), (100 * low, 100 * high)))
            body[-1].append(share_cell(float(right.mean()), (low, high)))
    title = "Familiar and unseen conditions" if column == HELD_OUT else f"By {column}"
    caption = f"{title}: test accuracy (%) over {seeds_of([row.group for row in rows])}, with its 95% interval."
    table = Table(f"by-{stem}", caption, [column, "Images", *(row.label for row in rows)], body)
    positions = _as_numbers(list(parts))
    if positions is None or len(parts) < 4:
        return table, charts.grouped(f"by-{stem}", title, dots, "Accuracy (%)")
    series = [
        charts.Series(
            row.label, row.look, positions.tolist(), np.transpose([one[place].seeds for one in dots.values()])
        )
        for place, row in enumerate(rows)
    ]
    return table, charts.lines(f"by-{stem}", title, series, column, "Accuracy (%)")


def _unseen(evaluation: EvaluatedStudy, rows: list[Row]) -> list[ComparisonTable]:
    unseen = np.array(evaluation.images.columns[HELD_OUT]) == "unseen"
    if not unseen.any():
        return []
    (measure, outcomes), baseline = in_conditions(evaluation, "unseen_accuracy", unseen), baseline_variant(rows)
    return [
        ComparisonTable(
            "unseen-differences",
            f"In conditions that training never saw, is any model more accurate than {baseline.label}?",
            f"Accuracy in unseen conditions, against {baseline.label}",
            measure,
            against(measure, outcomes, rows, baseline),
            Wording("Yes: {}", "Less accurate: {}", "As accurate: {}", +1),
        )
    ]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    known, rows = evaluation.images.columns, variant_rows(evaluation)
    columns = [
        name for name in dict.fromkeys([HELD_OUT, *evaluation.settings["evaluate"].get("by", [])]) if name in known
    ]
    if not columns:
        return []
    shown = [_shown(evaluation, rows, column, stem) for column, stem in distinct_stems(columns).items()]
    return [
        Section(
            "breakdown",
            "Breakdown",
            "Where is it right, and where wrong?",
            "Bars are 95% intervals, and a curve's band spans its seeds. Each part's interval stands alone, so among "
            "many parts a few will look unusual by chance.",
            comparisons=_unseen(evaluation, rows) if HELD_OUT in columns else [],
            tables=[table for table, _ in shown],
            charts=[chart for _, chart in shown],
        )
    ]
