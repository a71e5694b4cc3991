"""Train what the store lacks, say why, and export and rank the results."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import chain, product
from pathlib import Path

from capsmodels.errors import UserError, suggest
from pipeline import paths
from pipeline.cluster.driver import Driver, open_driver
from pipeline.cluster.jobs import JobQueue, MeasurementJob, measurement_jobs
from pipeline.cluster.running import run_on_ray
from pipeline.records import TrialRecord, by_seed
from pipeline.settings.datasets import naming
from pipeline.store.code import versions_in
from pipeline.store.exporting import export_trials
from pipeline.store.imports import is_ours
from pipeline.store.keys import Catalogue, Trial
from pipeline.store.outputs import record_of
from pipeline.study.evaluation import checked_data, data_settings
from pipeline.study.finished_stages import dvc_process, note_finished
from pipeline.study.measurements import MeasurementPlan, still_to_make
from pipeline.study.plan import plan_study
from pipeline.study.planned import note_added_seeds
from pipeline.study.preflight import check_buildable, longest_first
from pipeline.study.ranking import print_rankings
from pipeline.study.settings import Study
from pipeline.tasks import build_task

MOST_REASONS = 5


def run_stage(study: Study, stage: str) -> None:
    """Train one stage's trials and export them.

    The first such stage of a whole run also trains those of the others, and measures them all. That keeps every core
    busy and starts Ray once, and it leaves them only to export.
    """
    stages = ["train", *(f"ablate@{name}" for name in study.ablations)]
    if stage not in stages:
        raise UserError(f"{paths.PARAMS} has no stage {stage!r}. {suggest(stage, stages)}")
    parts, whole = study.parts(), _is_a_whole_run()
    stages, planned = stages if whole else [stage], list[Trial]()
    plans = [plan_study(part) for part in parts]
    data = checked_data(parts)
    for name, (part, own) in product(stages, zip(parts, plans, strict=True)):
        with naming(part.dataset):
            planned += own[name].trials(data[part.dataset])
    with open_driver(stage, stages, data, data_settings(parts), study.execution, study.name) as driver:
        for part in parts:
            note_added_seeds(part, planned, driver.store)
        trials = run_trials(driver, planned, study if whole else None)
        if any(trial.key in driver.failures for trial in trials):
            driver.raise_failures()
        if driver.failures:  # A faulty question must not keep the trained models from being exported.
            driver.progress.notify("A measurement failed. `evaluate` will try it again, and say why if it fails there.")
        for part in parts if "train" in stages else []:
            _offer_best_models([trial for trial in trials if trial.stage == "train"], part, driver)
        for name in (name for name in stages if name != "train"):
            _tag_settings(name.replace("ablate@", "ablation."), [each for each in trials if each.stage == name], driver)
        records = {name: [record_of(trial, driver.store) for trial in trials if trial.stage == name] for name in stages}
        export_trials(records[stage], driver.store, paths.exported(stage))
        print_rankings(records[stage], driver.progress.console)
    is_tracked = all(map(driver.tracker.run_id, [*stages, *(trial.key for trial in trials)]))
    if is_tracked:  # Otherwise the next run tries MLflow again.
        uses_more = any(
            trial.files or not all(map(is_ours, trial.code_files.keys() - versions_in(trial.code_files)))
            for trial in trials
        )
        for name in stages:
            note_finished(name, records[name], driver.store, uses_more)


def _is_a_whole_run() -> bool:
    """Whether DVC runs this stage, and has not been told which training stages to run. It does not tell a stage."""
    dvc = dvc_process()
    return dvc is not None and not any(re.fullmatch(r"(.*:)?(train|ablate.*)", word) for word in dvc.cmdline())


def _measurements_ahead(study: Study, trials: list[Trial], driver: Driver) -> list[MeasurementJob]:
    """Those that any worker can make, if every trial has finished."""

    def in_store(stage: str) -> list[tuple[TrialRecord, Path]]:
        own = [trial for trial in trials if trial.stage == stage]
        return [(record_of(trial, driver.store), driver.store[trial.key].weights) for trial in own]

    with suppress(UserError):
        plans = [
            MeasurementPlan(part, in_store, driver.data[part.dataset]).measurements(None) for part in study.parts()
        ]
        missing = still_to_make(list(chain(*plans)), driver)
        return measurement_jobs(each for each in missing if not each.reads_files)
    return []


def run_trials(driver: Driver, planned: list[Trial], to_measure: Study | None = None) -> list[Trial]:
    """Skip the finished trials and run the rest side by side. Returns them all, under the keys that the store uses."""
    catalogue = Catalogue(driver.store)
    trials = [catalogue.locate(trial) for trial in planned]
    while True:
        stages: dict[str, dict[str, Trial]] = defaultdict(dict)
        for trial in (trial for trial in trials if trial.key not in driver.failures):
            stages[trial.stage].setdefault(trial.key, trial)
        unfinished: dict[str, Trial] = {}
        for stage, distinct in stages.items():
            own = {key: trial for key, trial in distinct.items() if not driver.is_finished(trial)}
            counts = f"{len(distinct)} trials, {len(distinct) - len(own)} already finished, {len(own)} to train."
            if own or stage == driver.progress.stage:
                driver.progress.notify(f"{stage}: {counts}")
            unfinished |= {key: trial for key, trial in own.items() if key not in unfinished}
        for label, data in driver.data.items():
            with naming(label):
                on_it = [trial for trial in unfinished.values() if trial.dataset == label]
                for notice in check_buildable(on_it, data, driver.settings):
                    driver.progress.notify(notice)
        _say_why(list(unfinished.values()), catalogue, driver)
        then = partial(_measurements_ahead, to_measure, trials, driver) if to_measure else None
        queue = JobQueue(longest_first(list(unfinished.values()), driver.data), then)
        run_on_ray(driver, queue, to_measure.evaluate.device if to_measure else None)
        if not driver.wait_for_other_runs():
            return trials


def _say_why(trials: list[Trial], catalogue: Catalogue, driver: Driver) -> None:
    stale = defaultdict(list)
    for trial in trials:
        if reasons := catalogue.why_stale(trial):
            stale["; ".join(reasons)].append(trial.name)
    for reason, (first, *others) in list(stale.items())[:MOST_REASONS]:
        driver.progress.notify(f"  Stale, as {reason}: {first}{f' and {len(others)} more' if others else ''}.")
    if any(map(catalogue.differing_in_code, trials)):
        driver.progress.notify("  To keep the trials that differ only in code, stop and run `capsmodels trials keep`.")


def _offer_best_models(trials: list[Trial], part: Study, driver: Driver) -> None:
    data = driver.data[part.dataset]
    shapes = {"input_shape": build_task(part.task, data).input_shape, "classes": len(data.class_names)}
    own = [trial for trial in trials if trial.dataset == part.dataset and trial.seed in part.train.seeds]
    records = by_seed([record_of(trial, driver.store) for trial in own])
    for variant in part.train.variants:
        best = max((record for record in records if record.group == variant), key=lambda record: record.val_score)
        if driver.store[best.key].write_note("serving", {"name": variant, **shapes}):
            driver.tracker.update(best.key)


def _tag_settings(tag: str, trials: list[Trial], driver: Driver) -> None:
    """An ablation's runs, the shared baseline too, get their setting as a tag. The study's other runs lose it."""
    settings = {trial.key: trial.group for trial in trials}
    for key in driver.store:
        folder = driver.store[key]
        tags = folder.note("tags") or {}
        if tags.get(tag) != settings.get(key) and folder.note("study") == {"name": driver.tracker.study}:
            folder.write_note("tags", tags | {tag: settings.get(key)})
            driver.tracker.update(key)
