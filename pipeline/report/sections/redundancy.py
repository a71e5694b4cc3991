"""Whether pruning and orthogonal weights make capsules less alike."""

import math

import numpy as np

from capsmodels.statistics import spread
from pipeline.evaluation.exports import distinct_stems
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts
from pipeline.report.comparisons import Outcomes, against_control, in_pairs, kept, on_sample, option_pairs, ratio
from pipeline.report.content import Cell, Chart, ComparisonTable, Look, Section, Table, Wording
from pipeline.report.rows import LINES, Row, answered, model_table, only_variants, question_rows, told_apart
from pipeline.report.wording import counted, number, percent, whole

QUESTION = "redundancy"


def _by_seed(row: Row, layer: str, key: str) -> list:
    layers = [answer.details["layers"] for answer in row.group.answers(QUESTION)]
    return [found[layer][key] for found in layers if layer in found]


def _layers(row: Row) -> list[str]:
    return list(row.featured(QUESTION).details["layers"])


def _prunes(row: Row) -> bool:
    return {"primary", "pruning"} <= set(_layers(row)) and row.group.best.record.options.get("prune_threshold") != "off"


def _histograms(name: str, title: str, curves: list[tuple[str, Look, Row, str]]) -> Chart:
    series = []
    for label, look, row, layer in curves:
        shares = 100 * np.array(_by_seed(row, layer, "histogram"))
        centres = (np.arange(shares.shape[1]) + 0.5) * 2 / shares.shape[1] - 1
        series.append(charts.Series(label, look, centres.tolist(), shares.tolist()))
    return charts.lines(
        name, title, series, "Cosine between two capsules", "Share of pairs (%)", False, xlim=(-1, 1), ylim=(0, None)
    )


def _by_depth(rows: list[Row]) -> Chart:
    series = []
    for row in told_apart(rows):
        columns = [_by_seed(row, layer, "similarity") for layer in _layers(row)]
        columns = [column for column in columns if len(column) == max(map(len, columns))]
        series.append(
            charts.Series(row.label, row.look, np.linspace(0, 1, len(columns)).tolist(), np.transpose(columns).tolist())
        )
    chart = charts.lines(
        "redundancy-depth",
        "Similarity by depth",
        series,
        "Depth, from primary to class capsules",
        "Similarity (1: random directions)",
    )
    chart.figure.axes[0].axhline(1, linestyle=":", color=charts.MUTED, linewidth=1, zorder=1)
    return chart


def _cells(row: Row) -> list[Cell]:
    prunes = _prunes(row) or row.group.best.record.options.get("prune_share")
    return [
        percent(row.group.spread(QUESTION, "capsules_kept")),
        percent(row.group.spread(QUESTION, "primary_redundant"), 2),
        percent(row.group.spread(QUESTION, "pruning_redundant"), 2) if prunes else "no pruning",
        number(row.group.spread(QUESTION, "primary_similarity")),
        number(row.group.spread(QUESTION, "classes_similarity")),
        percent(row.group.mean(QUESTION, "random_kept")),
        percent(row.group.mean(QUESTION, "untrained_capsules_kept")),
        percent(row.featured(QUESTION).details["layers"].get("primary", {}).get("random_redundant"), 2),
        number(row.group.mean(QUESTION, "untrained_primary_similarity")),
    ]


def _layer_table(rows: list[Row]) -> Table:
    body: list[list[Cell]] = []
    for row in rows:
        for layer in _layers(row):
            redundant, absolute = (_by_seed(row, layer, key) for key in ("redundant", "mean_absolute"))
            body.append(
                [row.label, layer, whole(len(redundant)), percent(spread(redundant), 2), number(spread(absolute))]
            )
    columns = ["Model", "Layer", "Seeds", "Redundant pairs (%)", "Mean |cos|"]
    return Table("redundancy-layers", "Cosines in each layer.", columns, body, folded=True)


def _similarity(layer: str) -> Outcomes:
    return ratio(QUESTION, f"{layer}_similarity", f"{layer}_pairs")


def _comparisons(evaluation: EvaluatedStudy, rows: list[Row], pairs: list[tuple[Row, Row]]) -> list[ComparisonTable]:
    variants, share = only_variants(rows), kept(QUESTION, "capsules_kept")
    pruning = [row for row in variants if _prunes(row)]
    measure = on_sample(evaluation, QUESTION, "capsules_kept", "capsules_kept")
    primary, classes = (
        measure._replace(name=f"{layer}_similarity", points=False, bound=math.inf) for layer in ("primary", "class")
    )
    chance = against_control(measure, share, pruning, "random directions", kept(QUESTION, "random_kept"))
    return [
        ComparisonTable(
            "redundancy-chance",
            "Does pruning find more redundancy than there is among random directions?",
            "Capsules kept, against random directions",
            measure,
            chance,
            Wording("It finds less in {}", "Yes in {}", "No in {}: it removes what chance would", -1),
        ),
        ComparisonTable(
            "redundancy-untrained",
            "Does training change how much is pruned?",
            "Capsules kept, against the untrained model",
            measure,
            against_control(measure, share, pruning, "untrained", kept(QUESTION, "untrained_capsules_kept")),
            Wording("More are kept in {}", "More are pruned in {}", "Not in {}"),
            # Rectified capsules are alike before any training, so that finding must not stand alone.
            leading=any(each.found.verdict == "lower" for each in chance),
        ),
        ComparisonTable(
            "redundancy-primary",
            "Does training make primary capsules more alike?",
            "Primary similarity, against the untrained model",
            primary,
            against_control(primary, _similarity("primary"), variants, "untrained", _similarity("untrained_primary")),
            Wording("More alike in {}", "Less alike in {}", "No change in {}"),
            leading=False,
        ),
        ComparisonTable(
            "redundancy-orthogonal",
            "Do orthogonal weights make class capsules less alike than free ones do?",
            "Class similarity, against free weights",
            classes,
            in_pairs(classes, _similarity("classes"), pairs),
            Wording("No, more alike with {}", "Yes with {}", "No with {}", -1),
            noun="setting",
        ),
    ]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    everything = question_rows(evaluation, QUESTION)
    limit = evaluation.settings["evaluate"][QUESTION]["similar_above"]
    pairs = option_pairs([row for row in everything if row.group.spread(QUESTION, "classes_similarity")], "orthogonal")
    # An ablation's other settings say nothing on this question, unless they turn the pruning.
    rows = [
        row
        for row in everything
        if row.ablation is None
        or any(row is member for pair in pairs for member in pair)
        or {"options.prune_threshold", "options.prune_share", "options.orthogonal"}
        & row.group.best.record.overrides.keys()
    ]
    measured = answered(rows, QUESTION)
    images = max(row.featured(QUESTION).images for row in rows)
    caption = (
        f"Pairs of non-zero capsules at one position, on {counted(images, 'test image')}. A redundant pair has a "
        f"cosine above {limit:g}."
    )
    columns = [
        "Capsules kept (%)",
        "Redundant before pruning (%)",
        "Redundant after (%)",
        "Primary similarity",
        "Class similarity",
        "Kept by chance (%)",
        "Kept untrained (%)",
        "Redundant by chance (%)",
        "Primary similarity untrained",
    ]
    section = Section(
        QUESTION,
        "Redundancy",
        "Do pruning and orthogonality cut redundancy?",
        "Two capsules that point the same way say the same thing. The less of a distribution lies near a cosine of 1, "
        "the less redundant the layer. Similarity is the mean absolute cosine divided by that of random directions, "
        "so layers of different widths compare.",
        tables=[model_table(QUESTION, caption if measured else "Redundancy.", rows, QUESTION, columns, _cells)],
    )
    if not measured:
        return [section]

    variants, stems = only_variants(measured), distinct_stems([row.label for row in rows])
    pruning = [row for row in variants if _prunes(row)]
    section.comparisons = _comparisons(evaluation, answered(everything, QUESTION), pairs)
    for row in pruning:
        curves = [("before", row.look._replace(line=LINES[2]), row, "primary"), ("after", row.look, row, "pruning")]
        section.charts.append(_histograms(f"redundancy-pruning-{stems[row.label]}", f"Pruning in {row.label}", curves))
    depth_rows = list(variants)
    for orthogonal, free in pairs:
        solid, dashed = (free.look._replace(line=line) for line in LINES[:2])
        curves = [("orthogonal", solid, orthogonal, "classes"), ("free", dashed, free, "classes")]
        title = f"Class capsules of {free.group.best.record.model}, by weights"
        section.charts.append(_histograms(f"redundancy-weights-{stems[free.label]}", title, curves))
        depth_rows += [free] if free.ablation is not None else []
    section.charts.append(_by_depth(depth_rows or measured))
    section.tables.append(_layer_table(measured))
    return [section]
