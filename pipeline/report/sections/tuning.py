"""Each variant's search: its space, its budget and its winner, as a table for an appendix."""

import json
from collections.abc import Iterator
from typing import Any

from capsmodels.common.settings import dotted
from pipeline.evaluation.results import EvaluatedStudy, Group
from pipeline.report.content import Cell, NotApplicableCell, Section, Table
from pipeline.report.wording import percent, whole

COLUMNS = ["Model", "Space", "Settings drawn", "Trained to the end", "Epochs in all", "Winner", "Validation (%)"]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _space(space: dict[str, list[Any]]) -> str:
    return "; ".join(f"{key.partition('.')[2]}: {', '.join(map(_text, values))}" for key, values in space.items())


def _winner(search: dict[str, Any], group: Group) -> str:
    """Settings can be edited after their search. Under cross-validation the record holds those of the first fold."""
    record, winner = group.best.record, search["winner"]
    trained = dotted({"options": record.options, "recipe": record.recipe})
    changed = (search["fold"] or 1) == 1 and any(trained.get(key, value) != value for key, value in winner.items())
    words = ", ".join(f"{key.partition('.')[2]} = {_text(value)}" for key, value in winner.items())
    return words + (" (the study trained other values)" if changed else "")


def _rows(evaluation: EvaluatedStudy) -> Iterator[list[Cell]]:
    for group in evaluation.variants:
        searches = evaluation.settings["train"]["variants"][group.name].get("searches")
        if not searches:
            yield [group.name, NotApplicableCell("it had no search")]
        for search in searches or []:
            name = group.name + (f", fold {search['fold']}" if search["fold"] else "")
            budget = map(whole, (search["samples"], search["finished"], search["epochs"]))
            yield [name, _space(search["space"]), *budget, _winner(search, group), percent(search["val_score"], 2)]


def build(*evaluations: EvaluatedStudy) -> list[Section]:
    """Of one data set, or across several."""
    if not any(own.get("searches") for each in evaluations for own in each.settings["train"]["variants"].values()):
        return []
    labelled = len(evaluations) > 1
    rows = [[each.dataset, *row] if labelled else row for each in evaluations for row in _rows(each)]
    caption = (
        "Each variant's search, with Optuna's TPE sampler and ASHA's early stopping, on one seed. The winner has the "
        "best validation score. That score chose it, and so is too high as an estimate."
    )
    table = Table("tuning", caption, ["Data set", *COLUMNS] if labelled else COLUMNS, rows)
    reading = "`capsmodels sweep --each-variant` chose these settings. It never sees the test split."
    return [Section("tuning", "Tuning", "How were the settings chosen?", reading, tables=[table])]
