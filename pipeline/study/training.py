"""Train what the store lacks, say why, and export and rank the results."""

import statistics
from collections import defaultdict
from operator import attrgetter
from pathlib import Path

from rich.table import Table
from rich.text import Text

from capsmodels.errors import UserError, suggest
from pipeline import paths
from pipeline.cluster.driver import Driver, TrialQueue, open_driver
from pipeline.data.prepared import load_prepared
from pipeline.records import TrialRecord, by_seed
from pipeline.store.keys import Catalogue, Trial
from pipeline.store.outputs import export_trials, record_of
from pipeline.study.evaluation import check_against_data
from pipeline.study.measurements import measure_ahead
from pipeline.study.plan import plan_study
from pipeline.study.preflight import check_buildable, longest_first
from pipeline.study.settings import Study
from pipeline.tasks import build_task

MOST_ROWS, MOST_REASONS = 40, 5


def run_stage(study: Study, stage: str | None) -> None:
    """Train one stage's trials and export them. With None, train every stage's at once and measure them."""
    plans = plan_study(study)
    if stage and stage not in plans:
        raise UserError(f"{paths.PARAMS} has no stage {stage!r}. {suggest(stage, plans)}")
    data, stages = load_prepared(paths.PREPARED), [stage] if stage else list(plans)
    check_against_data(study.evaluate, data)
    with open_driver(stage or "train_all", stages, data, study.execution, study.name) as driver:
        trials = run_trials(driver, [trial for name in stages for trial in plans[name].trials(data)])
        driver.raise_failures()
        if "train" in stages:
            _offer_best_models([trial for trial in trials if trial.stage == "train"], study, driver)
        if stage:
            driver.progress.console.print(ranking(export_trials(trials, driver.store, paths.exported(stage))))
        elif driver.connection:
            measure_ahead(study, lambda name: _in_store(trials, name, driver), driver)


def _in_store(trials: list[Trial], stage: str, driver: Driver) -> list[tuple[TrialRecord, Path]]:
    return [(record_of(each, driver.store), driver.store[each.key].weights) for each in trials if each.stage == stage]


def run_trials(driver: Driver, planned: list[Trial]) -> list[Trial]:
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
            driver.progress.notify(f"{stage}: {counts}")
            unfinished |= {key: trial for key, trial in own.items() if key not in unfinished}
        for notice in check_buildable(list(unfinished.values()), driver.data, driver.settings):
            driver.progress.notify(notice)
        _say_why(list(unfinished.values()), catalogue, driver)
        if not driver.train(TrialQueue(longest_first(list(unfinished.values()), driver.data))):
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


def _offer_best_models(trials: list[Trial], study: Study, driver: Driver) -> None:
    shapes = {"input_shape": build_task(study.task, driver.data).input_shape, "classes": len(driver.data.class_names)}
    records = by_seed([record_of(trial, driver.store) for trial in trials])
    for variant in study.train.variants:
        best = max((record for record in records if record.group == variant), key=lambda record: record.val_score)
        if driver.store[best.key].write_note("serving", {"name": variant, **shapes}):
            driver.tracker.update(best.key)


def ranking(records: list[TrialRecord]) -> Table:
    """Finished trials by what they were all chosen by on validation, or else by accuracy. The test split has no say."""
    choices = {record.recipe.get("choose_by", "accuracy") for record in records}
    choice = choices.pop() if len(choices) == 1 else "accuracy"
    score = attrgetter("val_accuracy" if choice == "accuracy" else "val_score")
    groups = defaultdict(list)
    for record in by_seed(records):
        groups[record.group].append(record)
    ranked = sorted(groups.items(), key=lambda group: -statistics.fmean(map(score, group[1])))
    table = Table("Rank", box=None, caption_justify="left")
    table.add_column("Setting", overflow="fold")
    for heading in (f"Validation {choice.replace('_', ' ').replace('auc', 'AUC')}", "Seeds", "Parameters", "Images/s"):
        table.add_column(heading, justify="right")
    for rank, (label, seeds) in enumerate(ranked[:MOST_ROWS], start=1):
        accuracies = list(map(score, seeds))
        spread = f" ± {100 * statistics.stdev(accuracies):.2f}" if len(seeds) > 1 else ""
        table.add_row(
            str(rank),
            Text(label),
            f"{statistics.fmean(accuracies):.2%}{spread}",
            str(len(seeds)),
            f"{seeds[0].parameters:,}",
            f"{statistics.fmean(record.images_per_second for record in seeds):,.0f}",
        )
    if len(ranked) > MOST_ROWS:
        table.caption = f"{len(ranked) - MOST_ROWS} more settings are in MLflow."
    return table
