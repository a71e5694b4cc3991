"""One section an ablation: every setting against the variant's own, and pruning against pruning at random."""

import numpy as np

from pipeline.evaluation.results import Ablation, EvaluatedStudy
from pipeline.report import charts
from pipeline.report.comparisons import against, correct, in_pairs, on_test_split, reference_row
from pipeline.report.content import Cell, Chart, ComparisonTable, Look, Section, Table, Wording
from pipeline.report.rows import LINES, Row, setting_rows
from pipeline.report.sections.overview import ACCURACY, accuracy_dots
from pipeline.report.verdicts import difference_cells
from pipeline.report.wording import listed, percent, whole

PRUNING = {"options.prune_threshold", "options.prune_share"}
WORDING = Wording("Higher with {}", "Lower with {}", "Equivalent with {}")
SAME_SHARE = 0.03  # two settings prune alike if the shares that they keep are this close


def _option(row: Row, name: str) -> object:
    return row.group.best.record.options.get(name)


def _kept(row: Row, metric: str = "capsules_kept") -> list[float]:
    return [100 * value for value in row.group.values("redundancy", metric)]


def _turns_pruning(ablation: Ablation, rows: list[Row]) -> bool:
    turned = any(PRUNING & row.group.best.record.overrides.keys() for row in rows)
    measured = all(len(_kept(row)) == len(row.group.trials) for row in rows)
    return turned and measured and "redundancy" in ablation.questions


def _table(
    evaluation: EvaluatedStudy, ablation: Ablation, rows: list[Row], compared: ComparisonTable, reference: Row
) -> Table:
    extras = {"Training images a second": [whole(row.group.record_spread("images_per_second")) for row in rows]}
    if "cost" in ablation.questions:
        extras["Inference images a second"] = [whole(row.group.spread("cost", "images_per_second")) for row in rows]
    if _turns_pruning(ablation, rows):
        shares = [percent(row.group.spread("redundancy", "capsules_kept")) for row in rows]
        extras = {"Capsules kept (%)": shares} | extras
    if evaluation.data["imbalanced"]:
        balanced = [percent(row.group.spread("accuracy", "balanced_accuracy"), 2) for row in rows]
        extras = {"Balanced accuracy (%)": balanced} | extras
    gaps = {contrast.setting: difference_cells(contrast.found) for contrast in compared.contrasts}
    body: list[list[Cell]] = [
        [
            row.label,
            whole(len(row.group.trials)),
            percent(row.group.spread("accuracy", "accuracy"), 2),
            *gaps.get(row.label, [None, None, "reference"]),
            *(column[place] for column in extras.values()),
        ]
        for place, row in enumerate(rows)
    ]
    columns = ["Setting", "Seeds", ACCURACY, "Difference (points)", "95% interval", "Verdict", *extras]
    caption = f"The settings of {ablation.name}, against “{reference.label}”."
    return Table(f"ablation-{ablation.name}", caption, columns, body)


def _alike_but_for_pruning(first: Row, second: Row) -> bool:
    records = (first.group.best.record, second.group.best.record)
    one, other = (
        (each.model, each.recipe, each.options | {"prune_threshold": 0, "prune_share": 0}) for each in records
    )
    return one == other


def _random_pairs(rows: list[Row]) -> list[tuple[Row, Row]]:
    """Each setting that prunes at random, after the one that prunes the nearest share by similarity."""
    pairs = []
    for control in (row for row in rows if _option(row, "prune_share")):
        gaps = [
            (abs(np.mean(_kept(row)) - np.mean(_kept(control))), place)
            for place, row in enumerate(rows)
            if _option(row, "prune_threshold") != "off" and _alike_but_for_pruning(row, control)
        ]
        if gaps and min(gaps)[0] <= 100 * SAME_SHARE:
            pairs.append((rows[min(gaps)[1]], control))
    return pairs


def _pruning_curves(name: str, rows: list[Row]) -> list[Chart]:
    look, grey = rows[0].look._replace(line="-"), Look(charts.MUTED, "x", LINES[1])
    unpruned = [row for row in rows if _option(row, "prune_threshold") == "off" and not _option(row, "prune_share")]
    by_similarity = [row for row in rows if _option(row, "prune_threshold") != "off"]
    at_random = [row for row in rows if _option(row, "prune_share")]

    def accuracy(label: str, look: Look, pruned: list[Row]) -> charts.Series:
        ordered = sorted(unpruned + pruned, key=lambda row: np.mean(_kept(row)))
        seeds = [[100 * value for value in row.group.values("accuracy", "accuracy")] for row in ordered]
        return charts.Series(label, look, [float(np.mean(_kept(row))) for row in ordered], np.transpose(seeds))

    def share(label: str, look: Look, metric: str) -> list[charts.Series]:
        points = sorted((_option(row, "prune_threshold"), _kept(row, metric)) for row in by_similarity)
        thresholds, seeds = zip(*points, strict=True)
        return [charts.Series(label, look, thresholds, np.transpose(seeds))] if all(seeds) else []

    curves = [accuracy("by similarity", look, by_similarity)] if by_similarity else []
    curves += [accuracy("at random", grey, at_random)] if at_random else []
    if not curves:
        return []
    drawn = [
        charts.lines(f"{name}.curve", "Accuracy as capsules are pruned", curves, "Kept (%)", ACCURACY, xlim=(104, -4))
    ]
    if by_similarity:
        shares = share("trained", look, "capsules_kept")
        shares += share("untrained", Look(charts.MUTED, "+", LINES[2]), "untrained_capsules_kept")
        shares += share("chance", grey, "random_kept")
        drawn.append(charts.lines(f"{name}.kept", "Capsules kept", shares, "Threshold θ", "Kept (%)", ylim=(0, 104)))
        drawn[-1].figure.axes[0].invert_xaxis()
    return drawn


def _section(evaluation: EvaluatedStudy, ablation: Ablation) -> Section:
    rows, name, measure = setting_rows(evaluation, ablation), f"ablation-{ablation.name}", on_test_split(evaluation)
    reference = reference_row(evaluation, ablation, rows)
    compared = ComparisonTable(
        f"{name}.differences",
        f"Does the choice of {ablation.name} change the accuracy of {ablation.variant}, against “{reference.label}”?",
        f"Accuracy by {ablation.name}, against “{reference.label}”",
        measure,
        against(measure, correct, rows, reference),
        WORDING,
        noun="setting",
    )
    turned = sorted({key.split(".", 1)[-1] for row in rows for key in row.group.best.record.overrides})
    section = Section(
        name,
        f"Ablation: {ablation.name}",
        f"Ablation: {ablation.name}",
        f"{ablation.variant} is trained again with {listed(turned) if turned else 'nothing'} changed.",
        comparisons=[compared],
        charts=[
            charts.dots(f"{name}.accuracy", "Test accuracy", [accuracy_dots(evaluation, row) for row in rows], ACCURACY)
        ],
        tables=[_table(evaluation, ablation, rows, compared, reference)],
    )
    if _turns_pruning(ablation, rows):
        section.charts = _pruning_curves(name, rows) or section.charts
        section.comparisons.append(
            ComparisonTable(
                f"{name}.random",
                f"In {ablation.variant}, is pruning by similarity better than pruning as much at random?",
                "Accuracy, against random pruning of the same share",
                measure,
                in_pairs(measure, correct, _random_pairs(rows)),
                Wording("Yes with {}", "Worse with {}", "No with {}"),
                noun="setting",
            )
        )
    return section


def build(evaluation: EvaluatedStudy) -> list[Section]:
    return [_section(evaluation, ablation) for ablation in evaluation.ablations]
