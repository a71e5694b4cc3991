"""`capsmodels compare`: finished studies and sweeps side by side."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsmodels.common.atomic import write_atomically
from capsmodels.common.settings import dotted
from capsmodels.errors import UserError, suggest
from capsmodels.statistics import Comparison, compare_pairs
from pipeline import paths
from pipeline.console import plain_console
from pipeline.evaluation.exports import write_csv
from pipeline.evaluation.results import EvaluatedStudy, EvaluatedTrial, Group, has_evaluations, read_evaluations
from pipeline.records import read_records
from pipeline.report.comparisons import margins
from pipeline.report.content import Cell, Number, Table
from pipeline.report.tables import as_latex, csv_rows, for_terminal
from pipeline.report.verdicts import effect_texts, verdict_text
from pipeline.report.wording import counted, percent, whole
from pipeline.study.archive import finished

COLUMNS = ["Name", "Data", "Setting", "Seeds", "Parameters", "Validation (%)", "Test (%)"]
DIFFERENCE_COLUMNS = ["Against", "Difference (points)", "Verdict"]


class Entry(NamedTuple):
    """A study on one of its data sets."""

    study: str
    evaluation: EvaluatedStudy

    @property
    def name(self) -> str:
        return self.study + (f" on {self.evaluation.dataset}" if self.evaluation.dataset else "")

    @property
    def test_set(self) -> tuple[str, dict[str, Any]]:
        return self.evaluation.data["hash"], self.evaluation.settings["task"]


Differences = dict[tuple[str, str], tuple[str, Comparison]]  # by entry and variant: the rival entry, and the result


def run(arguments: argparse.Namespace) -> None:
    known = finished()
    if not known:
        raise UserError(
            f"{paths.FINISHED} holds nothing yet. Run `dvc repro` or a sweep first, in the project's folder."
        )
    for name in arguments.names:
        if name not in known:
            raise UserError(f"{paths.FINISHED} has no {name!r}. {suggest(name, known)}")
    if arguments.csv and arguments.latex and arguments.csv.resolve() == arguments.latex.resolve():
        raise UserError(f"--csv and --latex both name {arguments.csv}. Give each its own file.")
    for file in filter(None, (arguments.csv, arguments.latex)):
        if file.is_dir() or (file.exists() and not arguments.force):
            raise UserError(f"{file} exists. Name a new file{'' if file.is_dir() else ', or add --force'}.")
    chosen = {name: known[name] for name in arguments.names or known}
    entries = [
        Entry(name, evaluation)
        for name, folder in chosen.items()
        if has_evaluations(folder)
        for evaluation in read_evaluations(folder)
    ]
    differences, notes = _differences(entries)
    console = plain_console()
    console.print(for_terminal(_table(chosen, entries, {})))
    if differences:
        console.print("\nTest accuracy minus that of the same variant, in points, with 95% intervals:")
    for (name, variant), (rival, found) in differences.items():
        effect = f"{100 * found.difference:+.2f} ({100 * found.low:+.2f} to {100 * found.high:+.2f})"
        outcome = f"{effect}, {found.verdict}; {counted(found.size.seeds, 'seed')}"
        console.print(f"  {name}, {variant}: {outcome}, against {rival}")
    if notes:
        console.print("", *notes, sep="\n")
    if len({entry.study for entry in entries}) > 1:
        settings = _differing_settings(entries)
        console.print("", settings.caption, *([for_terminal(settings)] if settings.rows else []), sep="\n")
    table = _table(chosen, entries, differences)
    if arguments.csv:
        write_csv(arguments.csv.resolve(), csv_rows(table))
    if arguments.latex:
        write_atomically(arguments.latex.resolve(), as_latex(table).encode())


def _table(chosen: dict[str, Path], entries: list[Entry], differences: Differences) -> Table:
    def cells(group: Group) -> list[Cell]:
        seeds, parameters = {trial.record.seed for trial in group.trials}, group.best.record.parameters
        scores = group.record_spread("val_accuracy"), group.spread("accuracy", "accuracy")
        return [
            group.name,
            whole(len(seeds)),
            whole(parameters),
            *(percent(each, 2) or "not scored" for each in scores),
        ]

    def against(rival: str, found: Comparison) -> list[Cell]:
        text, ends = "{} ({})".format(*effect_texts(found, places=2)), (100 * found.low, 100 * found.high)
        return [rival, Number(100 * found.difference, text, interval=ends), verdict_text(found)]

    rows: list[list[Cell]] = []
    for name, folder in chosen.items():
        own = [entry for entry in entries if entry.study == name]
        for entry, group in ((each, group) for each in own for group in each.evaluation.variants):
            judged = differences.get((entry.name, group.name))
            data = entry.evaluation.dataset or entry.evaluation.data["name"]
            rows.append([name, data, *cells(group), *(against(*judged) if judged else [])])
        rows += [[name, "(sweep)", *cells(group)] for group in ([] if own else _settings_of_sweep(folder))]
    columns = COLUMNS + (DIFFERENCE_COLUMNS if differences else [])
    padded = [row + [None] * (len(columns) - len(row)) for row in rows]
    return Table("compare", "Means and standard deviations over seeds. Intervals are 95%.", columns, padded)


def _settings_of_sweep(folder: Path) -> list[Group]:
    trials = defaultdict(list)
    for record in read_records(folder):
        # A fold's validation images are the other folds' test images, so no setting is ranked on all the folds.
        trials[record.group + (f" fold={record.fold}" if record.fold else "")].append(EvaluatedTrial(record))
    groups = [Group(name, members) for name, members in trials.items()]
    return sorted(
        groups,
        key=lambda group: (group.best.record.fold or 0, -np.mean([trial.record.val_score for trial in group.trials])),
    )


def _differences(entries: list[Entry]) -> tuple[Differences, list[str]]:
    """Each variant against its namesake in the first study, on the test images and the seeds that both have."""
    differences, notes, first = Differences(), [], [entry for entry in entries if entry.study == entries[0].study]
    pairs: dict[str, dict[tuple[str, str], tuple[list[np.ndarray], list[np.ndarray]]]] = defaultdict(dict)
    for entry in entries[len(first) :]:
        if not (rival := next((each for each in first if each.test_set == entry.test_set), None)):
            notes.append(f"{entry.name} was tested on other images than {first[0].study}, so no difference is judged.")
            continue
        baselines, before_it = (
            {group.name: _by_seed(group) for group in rival.evaluation.variants},
            len(pairs[rival.name]),
        )
        for group in entry.evaluation.variants:
            before, after = baselines.get(group.name, {}), _by_seed(group)
            if seeds := sorted(before.keys() & after.keys()):
                pairs[rival.name][entry.name, group.name] = [before[n] for n in seeds], [after[n] for n in seeds]
        if len(pairs[rival.name]) == before_it:
            notes.append(f"No variant of {entry.name} has a namesake with the same seeds in {rival.name}.")
    for rival in first:
        own, images, margin = pairs[rival.name], rival.evaluation.images, margins(rival.evaluation)[0]
        judged = compare_pairs(list(own.values()), images.groups, folds=images.folds, margin=margin)
        differences |= {key: (rival.name, found) for key, found in zip(own, judged, strict=True)}
    return differences, notes


def _by_seed(group: Group) -> dict[int, np.ndarray]:
    return {trial.record.seed: trial.answers["accuracy"].arrays["correct"] for trial in group.trials}


def _differing_settings(entries: list[Entry]) -> Table:
    """Of the data, the task and what the variants were trained with. A key that only some have is left out.

    Those keys are of a variant that the others lack, which the first table shows, or are newer than a study.
    """
    flat = [_settings(entry.evaluation) for entry in entries]
    by_key = {key: [own.get(key) for own in flat] for own in flat for key in own}
    keys = [key for key, values in by_key.items() if len(set(values) - {None}) > 1]

    def follows_the_study(key: str) -> bool:
        of_study = by_key.get(f"train.recipe.{key.rpartition('.recipe.')[2]}")
        is_a_variants = key.startswith("train.variants.") and of_study is not None
        return is_a_variants and all(
            own in (None, common) for own, common in zip(by_key[key], of_study or [], strict=True)
        )

    rows: list[list[Cell]] = [[key, *by_key[key]] for key in keys if not follows_the_study(key)]
    caption = "The settings that differ:" if rows else "No setting of the data, the task or a shared variant differs."
    return Table("settings", caption, ["Setting", *(entry.name for entry in entries)], rows)


def _settings(evaluation: EvaluatedStudy) -> dict[str, str]:
    settings, recipe = evaluation.settings, dotted(evaluation.settings["train"]["recipe"])
    data = {key: value if key in ("limit", "columns") else _shown(value) for key, value in settings["data"].items()}
    found = dotted({"data": data, "task": settings["task"], "train.seeds": settings["train"]["seeds"]})
    found |= dotted(recipe, "train.recipe.") | {"data (hash)": evaluation.data["hash"]}
    for group in evaluation.variants:
        record, prefix = group.trials[0].record, f"train.variants.{group.name}."
        found |= dotted({"model": record.model, "options": record.options, "recipe": record.recipe}, prefix)
    return {key: _shown(value) for key, value in found.items()}


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
