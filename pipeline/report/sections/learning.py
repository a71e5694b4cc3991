"""Learning curves, and what training cost."""

import math

from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts
from pipeline.report.content import Cell, Section
from pipeline.report.rows import Row, model_table, variant_rows
from pipeline.report.wording import percent, whole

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


def _cells(row: Row) -> list[Cell]:
    records = [trial.record for trial in row.group.trials]
    return [
        percent(row.group.record_spread("val_accuracy"), 2),
        ", ".join(f"{record.best_epoch} of {len(record.history)}" for record in records),
        whole(row.group.record_spread("core_seconds")),
        whole(row.group.record_spread("images_per_second")),
        ", ".join(sorted({record.precision for record in records})),
    ]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = variant_rows(evaluation)
    columns = [
        "Validation accuracy (%)",
        "Best epoch of each seed",
        "Core-seconds",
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
                    "What one trial reached and cost. Trials share the machine, so speeds follow its load.",
                    rows,
                    "accuracy",
                    columns,
                    _cells,
                )
            ],
        )
    ]
