"""Accuracy under noise, blur, loss of contrast and occlusion."""

import numpy as np

from capsmodels.statistics import spread
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts, pictures
from pipeline.report.comparisons import against, families, on_sample, ratio
from pipeline.report.content import Cell, Chart, ComparisonTable, Section, Wording
from pipeline.report.rows import Row, model_table, question_rows
from pipeline.report.wording import counted, percent

QUESTION = "corruption"
AXES = {
    "noise": "Standard deviation",
    "blur": "Standard deviation (pixels)",
    "contrast": "Share removed",
    "occlusion": "Share of the area hidden",
}
KEPT = ratio(QUESTION, "corrupted", "clean")


def _curves(rows: list[Row], kind: str) -> Chart:
    series = [
        charts.Series(
            row.label,
            row.look,
            row.featured(QUESTION).details[kind]["severities"],
            100 * np.array([answer.details[kind]["accuracy"] for answer in row.group.answers(QUESTION)]),
        )
        for row in rows
    ]
    return charts.lines(f"corruption-{kind}", kind.capitalize(), series, AXES[kind], "Accuracy (%)", ylim=(0, 103))


def _examples(row: Row, kinds: list[str]) -> Chart:
    strips = [row.featured(QUESTION).arrays[kind] for kind in kinds]
    grid = np.full((len(strips), max(map(len, strips)), *strips[0].shape[1:]), 255, np.uint8)
    for tiles, strip in zip(grid, strips, strict=True):
        tiles[: len(strip)] = strip
    return pictures.image_grid("corruption-examples", "One test image", grid, kinds, [], "Unchanged, then by severity")


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = question_rows(evaluation, QUESTION)
    answer = rows[0].featured(QUESTION)
    kinds = [kind for kind in AXES if kind in answer.details]

    def cells(row: Row) -> list[Cell]:
        shares = KEPT(row.group)
        accuracies = [percent(row.group.spread(QUESTION, f"{kind}_accuracy")) for kind in ("clean", *kinds)]
        return [*accuracies, None if shares is None else percent(spread(shares.mean(1).tolist()))]

    caption = (
        f"Accuracy (%) on {counted(answer.images, 'test image')}: unchanged, and averaged over the severities of each "
        "corruption. Kept is the mean over the corruptions, divided by the unchanged accuracy."
    )
    measure = on_sample(evaluation, QUESTION, "corrupted", "accuracy_kept")
    section = Section(
        QUESTION,
        "Corruption",
        "Is it robust to corrupted images?",
        "Every model sees the same corrupted images. A robust model's curve stays level. A model whose "
        "`recipe.augment` has `colour` or `erase` has met changes of contrast or occlusion in training.",
        comparisons=[
            ComparisonTable(
                f"corruption-differences{suffix}",
                f"On corrupted images, does any model keep more of its accuracy than {baseline.label}{where}?",
                f"Share of accuracy kept, against {baseline.label}{where}",
                measure,
                against(measure, KEPT, members, baseline),
                Wording("Yes: {}", "Less robust: {}", "As robust: {}", +1),
                leading=not where,
            )
            for suffix, where, members, baseline in families(evaluation, rows)
        ],
        charts=[*(_curves(rows, kind) for kind in kinds), *([_examples(rows[0], kinds)] if kinds else [])],
        tables=[
            model_table(
                QUESTION, caption, rows, QUESTION, ["Unchanged", *map(str.capitalize, kinds), "Kept (%)"], cells
            )
        ],
    )
    return [section]
