"""The models that a section compares, each with the colour and marker that its variant has throughout."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from pipeline.evaluation.question import Answer
from pipeline.evaluation.results import Ablation, EvaluatedStudy, Group
from pipeline.report.content import Cell, Look, NotApplicableCell, Table
from pipeline.report.wording import whole

# Okabe and Ito's palette for colour-blind readers, without the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#3A3A3A", "#E69F00", "#56B4E9")
MARKERS = "osD^vPX*<>p"
LINES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2.5)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)))


class Row(NamedTuple):
    label: str
    group: Group
    look: Look
    ablation: Ablation | None = None

    @property
    def seeds_key(self) -> str:
        return f"ablations.{self.ablation.name}.seeds" if self.ablation else "train.seeds"

    def featured(self, question: str) -> Answer:
        """The answer of the best seed by validation. Only that seed has pictures."""
        return self.group.best.answers[question]


def variant_look(place: int) -> Look:
    return Look(COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)])


def variant_rows(evaluation: EvaluatedStudy) -> list[Row]:
    return [Row(group.name, group, variant_look(place)) for place, group in enumerate(evaluation.variants)]


def setting_rows(evaluation: EvaluatedStudy, ablation: Ablation, prefix: str = "") -> list[Row]:
    """An ablation's settings keep their variant's colour, and differ by the style of the line."""
    look = next(row.look for row in variant_rows(evaluation) if row.label == ablation.variant)
    return [
        Row(prefix + group.name, group, look._replace(line=LINES[place % len(LINES)]), ablation)
        for place, group in enumerate(ablation.groups)
    ]


def told_apart(rows: Sequence[Row]) -> list[Row]:
    """For one chart: each setting takes a colour and a marker that no other row in it has, while there are any."""
    taken = {row.look.colour for row in only_variants(rows)}
    spare = cycle(
        [look for look in map(variant_look, range(len(COLOURS))) if look.colour not in taken] or [rows[0].look]
    )
    return [row._replace(look=next(spare)._replace(line=LINES[1])) if row.ablation else row for row in rows]


def question_rows(evaluation: EvaluatedStudy, question: str) -> list[Row]:
    """The variants, then the settings of each ablation that the question was put to."""
    asked = [ablation for ablation in evaluation.ablations if question in ablation.questions]
    settings = [row for ablation in asked for row in setting_rows(evaluation, ablation, f"{ablation.variant}, ")]
    return variant_rows(evaluation) + settings


def answered(rows: Sequence[Row], question: str) -> list[Row]:
    return [row for row in rows if row.featured(question).not_applicable is None]


def only_variants(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.ablation is None]


def model_table(
    name: str,
    caption: str,
    rows: Sequence[Row],
    question: str,
    columns: list[str],
    cells: Callable[[Row], Sequence[Cell]],
) -> Table:
    """A row a model, with its number of seeds. Where the question does not apply, the row says why."""
    body: list[list[Cell]] = []
    for row in rows:
        reason = row.featured(question).not_applicable
        seeds = len(row.group.trials if reason else row.group.answers(question))
        body.append([row.label, whole(seeds), *([NotApplicableCell(reason)] if reason else cells(row))])
    return Table(name, caption, ["Model", "Seeds", *columns], body, colours=[row.look.colour for row in rows])
