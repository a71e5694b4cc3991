"""`capsmodels sweep`: an ad-hoc grid or search. It shares the trial store and MLflow with `dvc repro`."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from capsmodels.common.settings import dotted
from capsmodels.common.validation import validate
from capsmodels.errors import UserError, suggest
from pipeline import paths
from pipeline.cli.repro import current_data
from pipeline.cluster.driver import Driver, open_driver
from pipeline.cluster.running import starting_ray_once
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
from pipeline.study.tuning import (
    as_written,
    by_fold,
    finished_search,
    place_of,
    sweep_of_each_variant,
    tuned_variant,
    write_tuned,
)


def run(arguments: argparse.Namespace) -> None:
    whole, catalogue = load_study(), Catalogue(TrialStore(paths.trial_store()))
    parts = _chosen_parts(whole, arguments.dataset)
    for part in parts:
        plan_study(part)
    if arguments.each_variant:
        return _search_each_variant(arguments, whole, parts, catalogue)
    if len(parts) > 1:
        raise UserError(f"A sweep runs on one data set. Give --dataset with one of: {', '.join(whole.datasets)}.")
    (study,) = parts
    sweep, source = read_request(arguments)
    plan = None if sweep.search else plan_ablation(study, sweep, source)
    data = current_data([study], arguments.prepared)[study.dataset]
    trials = plan.trials(data) if plan else []
    searches = [] if plan else [Draws(study, sweep, data, fold, catalogue, source) for fold in data.fold_numbers]
    if arguments.dry_run:
        for listed in map(_drawn, searches) if searches else [list(map(catalogue.locate, trials))]:
            _list(listed, catalogue.store)
        return
    with _driver([study], {study.dataset: data}, arguments.prepared) as driver:
        records = _show_outcome(run_trials(driver, trials) if plan else _run_searches(searches, driver), driver)
        driver.raise_failures()
    archive_sweep(_name(sweep, sweep.variant, study.dataset), records)
    varied = {key.partition(".")[0] for record in records for key in record.overrides}
    if data.folds and len(by_fold(records)) == len(data.folds) and varied <= {"options", "recipe"}:
        print(f"\nTo report the winners, give each fold its own. In {place_of(study.dataset)} of {paths.PARAMS}:")
        own = as_written(whole, study.dataset, sweep.variant)
        YAML().dump({sweep.variant: tuned_variant(own, sweep.recipe, records)}, sys.stdout)


def _chosen_parts(study: Study, label: str | None) -> list[Study]:
    if label is None:
        return study.parts()
    if not study.datasets:
        raise UserError(f"--dataset: {paths.PARAMS} has no `datasets`. Leave it out.")
    if label not in study.datasets:
        raise UserError(f"--dataset: {paths.PARAMS} has no data set {label!r}. {suggest(label, study.datasets)}")
    return [part for part in study.parts() if part.dataset == label]


@contextmanager
def _driver(parts: list[Study], data: dict[str, PreparedData], prepared: Path | None) -> Iterator[Driver]:
    settings, study = {} if prepared else data_settings(parts), parts[0]
    with (
        open_driver("sweep", ["sweep"], data, settings, study.execution, study.name) as driver,
        starting_ray_once(driver),
    ):
        yield driver


def _run_searches(searches: list[Draws], driver: Driver) -> list[Trial]:
    return [trial for draws in searches for trial in run_search(draws, driver)]


def _search_each_variant(arguments: argparse.Namespace, study: Study, parts: list[Study], catalogue: Catalogue) -> None:
    """The same sampler and number of trials for all, on each data set, so that no control gets its rival's recipe."""
    if arguments.variant:
        raise UserError("--each-variant searches every variant, and so takes no --variant.")
    output = arguments.each_variant
    sweep, source = read_request(argparse.Namespace(**vars(arguments) | {"variant": next(iter(study.train.variants))}))
    if not sweep.search:
        raise UserError("--each-variant needs --search N.")
    if output.exists() or not output.parent.is_dir():
        raise UserError(f"--each-variant {output}: give a new file in a folder that exists. No trial is trained twice.")
    own_sweeps = [(part, each) for part in parts for each in sweep_of_each_variant(part, sweep, source)]
    data, written = current_data(parts, arguments.prepared), read_yaml(paths.PARAMS)
    searches = {
        (part.dataset, each.variant): [
            Draws(part, each, data[part.dataset], fold, catalogue, f"{source} of {each.variant}")
            for fold in data[part.dataset].fold_numbers
        ]
        for part, each in own_sweeps
    }
    if arguments.dry_run:
        for key, own in searches.items():
            print(_heading(*key, own[0]))
            for draws in own:
                _list(_drawn(draws), catalogue.store)
        return
    tuned, named = defaultdict[str, dict[str, Any]](dict), defaultdict[str, list[TrialRecord]](list)
    with _driver(parts, data, arguments.prepared) as driver:
        for (label, variant), own in searches.items():
            driver.progress.console.print(f"\n{_heading(label, variant, own[0])}")
            trials = [run_search(draws, driver) for draws in own]
            records = _show_outcome(list(chain(*trials)), driver)
            if len(by_fold(records)) < len(own):
                driver.raise_failures()
                raise UserError(f"No trial of {variant} finished{' in some fold' if own[1:] else ''}. Raise --search.")
            found = [finished_search(draws, each, driver.store) for draws, each in zip(own, trials, strict=True)]
            chosen = tuned_variant(as_written(study, label, variant), sweep.recipe, records)
            tuned[label][variant] = chosen | {"searches": found}
            named[label] += [replace(record, group=f"{variant} {record.group}") for record in records]
    write_tuned(study, written, tuned, output)
    for label, records in named.items():
        archive_sweep(_name(sweep, "each-variant", label), records)
    print(f"\nWrote the study with each variant's winner to {output}. Copy it over {paths.PARAMS} to run it.")
    if others := [label for label in study.datasets if label not in tuned]:
        print(f"The settings on {', '.join(others)} are as they were.")
    driver.raise_failures()


def _heading(label: str, variant: str, draws: Draws) -> str:
    return f"{variant}{f' on {label}' if label else ''}, over {', '.join(draws.space.axes)}"


def _name(sweep: SweepSettings, variant: str, dataset: str) -> str:
    varied = [key.rpartition(".")[2] for key in dotted(sweep.grid or {})]
    parts = (
        [sweep.name, dataset if variant == "each-variant" else ""]
        if sweep.name
        else ["sweep", variant, dataset, *varied]
    )
    return file_stem("-".join(filter(None, parts)))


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
