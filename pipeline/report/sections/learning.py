"""Learning curves, and what training cost."""

import math
from functools import partial

from capsmodels.statistics import spread
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.records import TrialRecord
from pipeline.report import charts
from pipeline.report.content import Cell, Section
from pipeline.report.rows import Row, model_table, variant_rows
from pipeline.report.wording import number, percent, whole

CLOCKS = {"core_seconds": "Core-seconds", "card_seconds": "GPU-seconds"}
CURVES = {
    "val_accuracy": ("Validation accuracy", "Accuracy (%)", 100),
    "train_accuracy": ("Training accuracy, on augmented images", "Accuracy (%)", 100),
    "train_loss": ("Training loss", "Each model's own loss", 1),
}


def _series(row: Row, key: str, factor: float) -> charts.Series:
    """Seeds that stopped early drop out of the mean from then on."""
    histories = [trial.record.history for trial in row.group.trials]
    epochs = [epoch["epoch"] for epoch in max(histories, key=len)]
    seeds = [
        [factor * epoch[key] for epoch in history] + [math.nan] * (len(epochs) - len(history)) for history in histories
    ]
    return charts.Series(row.label, row.look, epochs, seeds)


def _clock(record: TrialRecord) -> str:
    """A core's time says nothing of a trial on a card, for which the core only waits."""
    return "card_seconds" if record.card_seconds else "core_seconds"


def _seconds(row: Row, clock: str) -> Cell:
    found = spread([getattr(trial.record, clock) for trial in row.group.trials if _clock(trial.record) == clock])
    return number(found, 1) if clock == "card_seconds" else whole(found)


def _cells(clocks: list[str], row: Row) -> list[Cell]:
    records = [trial.record for trial in row.group.trials]
    return [
        percent(row.group.record_spread("val_accuracy"), 2),
        ", ".join(f"{record.best_epoch} of {len(record.history)}" for record in records),
        *(_seconds(row, name) for name in clocks),
        whole(row.group.record_spread("images_per_second")),
        ", ".join(sorted({record.precision for record in records})),
    ]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = variant_rows(evaluation)
    clocks = [
        name for name in CLOCKS if any(_clock(trial.record) == name for row in rows for trial in row.group.trials)
    ]
    columns = [
        "Validation accuracy (%)",
        "Best epoch of each seed",
        *(CLOCKS[name] for name in clocks),
        "Training images a second",
        "Precision",
    ]
    return [
        Section(
            "learning",
            "Learning curves",
            "Learning curves",
            "Lines are means, and bands span the seeds. A model whose curve still rises was stopped short. "
            "Where models minimise different losses, compare the shapes of their curves only.",
            charts=[
                charts.lines(
                    f"learning-{key.replace('_', '-')}", title, [_series(row, key, factor) for row in rows], "Epoch", y
                )
                for key, (title, y, factor) in CURVES.items()
            ],
            tables=[
                model_table(
                    "training",
                    "What one trial reached and cost. "
                    + (
                        "On a GPU, time and speed are those of its steps with the card to themselves."
                        if "card_seconds" in clocks
                        else "Trials share the machine, so speeds follow its load."
                    ),
                    rows,
                    "accuracy",
                    columns,
                    partial(_cells, clocks),
                )
            ],
        )
    ]
