"""`capsmodels sweep`: an ad-hoc grid or search. It shares the trial store and MLflow with `dvc repro`."""

import argparse
import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from capsmodels.common.settings import dotted
from capsmodels.common.validation import validate
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cli.repro import current_data
from pipeline.cluster.driver import Driver, open_driver
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.exports import file_stem
from pipeline.records import TrialRecord
from pipeline.settings.reading import parse_value, read_yaml
from pipeline.store.folders import State, TrialStore
from pipeline.store.keys import Catalogue, Trial
from pipeline.store.outputs import record_of
from pipeline.study.archive import archive_sweep
from pipeline.study.evaluation import data_settings
from pipeline.study.plan import axes_of, plan_ablation, plan_study
from pipeline.study.ranking import MOST_ROWS, ranking
from pipeline.study.search import Draws, is_range, run_search
from pipeline.study.settings import Study, SweepSettings, load_study
from pipeline.study.training import run_trials
from pipeline.study.tuning import by_fold, tuned_variant, write_tuned


def run(arguments: argparse.Namespace) -> None:
    study, catalogue = _on_one_dataset(load_study(), arguments.dataset), Catalogue(TrialStore(paths.trial_store()))
    plan_study(study)
    if arguments.each_variant:
        return _search_each_variant(arguments, study, catalogue)
    sweep, source = read_request(arguments)
    plan = None if sweep.search else plan_ablation(study, sweep, source)
    data = current_data([study], arguments.prepared)[study.dataset]
    trials = plan.trials(data) if plan else []
    searches = [] if plan else [Draws(study, sweep, data, fold, catalogue, source) for fold in data.fold_numbers]
    if arguments.dry_run:
        for listed in map(_drawn, searches) if searches else [list(map(catalogue.locate, trials))]:
            _list(listed, catalogue.store)
        return
    with _driver(study, data, arguments.prepared) as driver:
        records = _show_outcome(run_trials(driver, trials) if plan else _run_searches(searches, driver), driver)
        driver.raise_failures()
    archive_sweep(_name(sweep, sweep.variant, study.dataset), records)
    varied = {key.partition(".")[0] for record in records for key in record.overrides}
    if data.folds and len(by_fold(records)) == len(data.folds) and varied <= {"options", "recipe"}:
        print(f"\nTo report the winners, give each fold its own. In train.variants of {paths.PARAMS}:")
        YAML().dump(
            {sweep.variant: tuned_variant(study.train.variants[sweep.variant], sweep.recipe, records)}, sys.stdout
        )


def _on_one_dataset(study: Study, label: str | None) -> Study:
    parts = {part.dataset: part for part in study.parts()}
    if label is None and len(parts) == 1:
        return parts.popitem()[1]
    if not study.datasets:
        raise UserError(f"--dataset: {paths.PARAMS} has no `datasets`. Leave it out.")
    if label not in parts:
        raise UserError(f"A sweep runs on one data set. Give --dataset with one of: {', '.join(parts)}.")
    return parts[label]


def _driver(study: Study, data: PreparedData, prepared: Path | None) -> AbstractContextManager[Driver]:
    settings = {} if prepared else data_settings([study])
    return open_driver("sweep", ["sweep"], {study.dataset: data}, settings, study.execution, study.name)


def _run_searches(searches: list[Draws], driver: Driver) -> list[Trial]:
    return [trial for draws in searches for trial in run_search(draws, driver)]


def _search_each_variant(arguments: argparse.Namespace, study: Study, catalogue: Catalogue) -> None:
    """The same space, sampler and number of trials for all, so that no control gets its rival's recipe."""
    requests = [
        read_request(argparse.Namespace(**vars(arguments) | {"variant": name})) for name in study.train.variants
    ]
    (sweep, source), output = requests[0], arguments.each_variant
    if arguments.variant or not sweep.search:
        raise UserError("--each-variant needs --search N, and takes no --variant.")
    if any(key.partition(".")[0] in ("task", "model") for key in dotted(sweep.grid or {})):
        raise UserError(f"{source}: --each-variant searches `options` and `recipe`. The models and the task stay.")
    if output.exists() or not output.parent.is_dir():
        raise UserError(f"--each-variant {output}: give a new file in a folder that exists. No trial is trained twice.")
    data, written = current_data([study], arguments.prepared)[study.dataset], read_yaml(paths.PARAMS)
    searches = {
        each.variant: [
            Draws(study, each, data, fold, catalogue, f"{source} of {each.variant}") for fold in data.fold_numbers
        ]
        for each, _ in requests
    }
    if arguments.dry_run:
        for draws in chain.from_iterable(searches.values()):
            _list(_drawn(draws), catalogue.store)
        return
    outcomes = {}
    with _driver(study, data, arguments.prepared) as driver:
        for variant, own in searches.items():
            driver.progress.console.print(f"\n{variant}")
            outcomes[variant] = _show_outcome(_run_searches(own, driver), driver)
    for variant, records in outcomes.items():
        if len(by_fold(records)) < len(data.fold_numbers):
            driver.raise_failures()
            raise UserError(f"No trial of {variant} finished{' in some fold' if data.folds else ''}. Raise --search.")
    tuned = {name: tuned_variant(study.train.variants[name], sweep.recipe, own) for name, own in outcomes.items()}
    write_tuned(study, written, tuned, output)
    named = [replace(record, group=f"{variant} {record.group}") for variant in outcomes for record in outcomes[variant]]
    archive_sweep(_name(sweep, "each-variant", study.dataset), named)
    print(f"\nWrote the study with each variant's winner to {output}. Copy it over {paths.PARAMS} to run it.")
    driver.raise_failures()


def _name(sweep: SweepSettings, variant: str, dataset: str) -> str:
    varied = [key.rpartition(".")[2] for key in dotted(sweep.grid or {})]
    return sweep.name or file_stem("-".join(filter(None, ["sweep", variant, dataset, *varied])))


def read_request(arguments: argparse.Namespace) -> tuple[SweepSettings, str]:
    """The sweep, and what to call it in messages."""
    source = str(arguments.file or "sweep")
    raw = read_yaml(arguments.file) if arguments.file else {}
    if arguments.axes:
        in_file = raw.get("grid")
        raw["grid"] = (dotted(in_file) if isinstance(in_file, dict) else {}) | _axes(arguments.axes)
    raw |= {key: value for key in ("variant", "name") if (value := getattr(arguments, key))}
    if arguments.seeds:
        raw["seeds"] = _values(arguments.seeds)
    if arguments.search is not None:
        in_file = raw.get("search")
        raw["search"] = (in_file if isinstance(in_file, dict) else {}) | {"samples": arguments.search}
    if not arguments.file and not (arguments.variant and arguments.axes):
        raise UserError("A sweep needs --variant and at least one KEY=VALUES, or --file. See --help for examples.")
    sweep = validate(SweepSettings, raw, source)
    if sweep.search and not sweep.grid:
        raise UserError(f"{source}: a search draws from `grid`, not from `settings`.")
    if sweep.search and len(sweep.seeds or []) > 1:
        raise UserError(f"{source}: a search trains one seed. Confirm its winners afterwards with a grid.")
    if sweep.grid and not sweep.search:
        for key, values in axes_of(sweep.grid, source).items():
            if is_range(values):
                raise UserError(f"{source}: {key} is a range, which needs --search N. For a grid, list its values.")
    return sweep, source


def _axes(texts: list[str]) -> dict[str, list[Any]]:
    axes = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals:
            raise UserError(f"{text!r} is not KEY=VALUES. Write, without spaces, options.alpha=1,1.5,2.")
        if key in axes:
            raise UserError(f"{key} is given twice. Put its values in one list: {key}=A,B.")
        axes[key] = _values(values)
    return axes


def _values(text: str) -> list[Any]:
    values = parse_value(f"[{text}]")
    if not isinstance(values, list):
        raise UserError(f"{text!r} is not a list of values separated by commas.")
    return values


def _drawn(draws: Draws) -> list[Trial]:
    drawn = draws.read_journal()[: draws.settings.samples]
    print(f"{draws.settings.samples - len(drawn)} of {draws.settings.samples} samples are yet to be drawn.")
    return [draws.trial(draws.space.changes(values)) for values in drawn]


def _list(trials: list[Trial], store: TrialStore) -> None:
    states = [store[trial.key].state for trial in trials]
    for trial, state in zip(trials, states, strict=True):
        print(f"{trial.key}  {state:13}  {trial.name}")
    print(f"{len(trials)} trials, {states.count(State.FINISHED)} already finished.")


def _show_outcome(trials: list[Trial], driver: Driver) -> list[TrialRecord]:
    store, console = driver.store, driver.progress.console
    records = [record_of(trial, store) for trial in trials if store[trial.key].state == State.FINISHED]
    for fold, own in by_fold(records).items():
        if fold:
            console.print(f"Fold {fold}, by its own validation images:")
        console.print(ranking(own))
    stopped = [trial for trial in trials if store[trial.key].state == State.STOPPED]
    if stopped:
        console.print(f"Stopped early, and so not ranked ({len(stopped)}):")
    for trial in stopped[:MOST_ROWS]:
        last, epochs = store[trial.key].history[-1], trial.recipe["epochs"]
        label = trial.group + (f" fold={trial.fold}" if trial.fold else "")
        console.print(f"  {label}: {last['val_accuracy']:.2%} after epoch {last['epoch']} of {epochs}")
    return records
