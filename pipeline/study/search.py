"""An Optuna search with ASHA early stopping, judged on validation.

Each draw is written to a journal before it runs. The same command replays the journal, so an interrupted search goes
on with the trials that it had, and a larger `samples` extends it.
"""

import re
from functools import partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from capsmodels.errors import UserError
from capsmodels.metrics import val_score
from pipeline.cluster.driver import Driver
from pipeline.cluster.jobs import Job, JobQueue
from pipeline.cluster.running import run_on_ray
from pipeline.data.prepared import PreparedData
from pipeline.settings.reading import parse_value
from pipeline.store.code import digest
from pipeline.store.folders import State
from pipeline.store.keys import Catalogue, Trial
from pipeline.study.plan import axes_of, check_size, label_of, plan_of, resolve
from pipeline.study.settings import Study, SweepSettings

RANGE = re.compile(r"\s*([-+.\de]+?)\s*\.\.\s*([-+.\de]+)\s*(:log)?\s*", re.IGNORECASE)
SIGNIFICANT_DIGITS = 3  # So that a label gives the value exactly.


def is_range(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], str) and RANGE.fullmatch(values[0]) is not None


class Space:
    """What a search draws from: lists of choices, and ranges written `LOW..HIGH` or `LOW..HIGH:log`."""

    def __init__(self, grid: dict[str, Any], source: str) -> None:
        self.axes = axes_of(grid, source)
        # Optuna draws a choice's position, because it can hold no list as a value.
        self.distributions: dict[str, BaseDistribution] = {
            key: _range(values[0], f"{source}: {key}")
            if is_range(values)
            else CategoricalDistribution(range(len(values)))
            for key, values in self.axes.items()
        }

    def changes(self, drawn: dict[str, Any]) -> dict[str, Any]:
        return {key: self._value(key, drawn[key]) for key in self.axes}

    def edges(self) -> list[dict[str, Any]]:
        """Every choice and both ends of every range, one at a time: enough to refuse a bad space at once."""
        ends = {key: _ends(distribution) for key, distribution in self.distributions.items()}
        first = {key: values[0] for key, values in ends.items()}
        return [self.changes(first | {key: value}) for key, values in ends.items() for value in values]

    def _value(self, key: str, drawn: Any) -> Any:
        distribution = self.distributions[key]
        if isinstance(distribution, FloatDistribution):
            return min(max(float(f"{drawn:.{SIGNIFICANT_DIGITS}g}"), distribution.low), distribution.high)
        return drawn if isinstance(distribution, IntDistribution) else self.axes[key][drawn]


def _ends(distribution: Any) -> list[Any]:
    is_choice = isinstance(distribution, CategoricalDistribution)
    return list(distribution.choices) if is_choice else [distribution.low, distribution.high]


def _range(text: str, source: str) -> BaseDistribution:
    match = RANGE.fullmatch(text)
    assert match
    low, high, log = parse_value(match[1]), parse_value(match[2]), bool(match[3])
    if not all(isinstance(end, int | float) for end in (low, high)) or low >= high or (log and low <= 0):
        raise UserError(f"{source}: {text} is no range. Write LOW..HIGH with LOW below HIGH, and above 0 for :log.")
    kind = IntDistribution if isinstance(low, int) and isinstance(high, int) else FloatDistribution
    return kind(low, high, log=log)


class Draws:
    """The space of a search, and what has been drawn from it so far. Each fold has a search of its own."""

    def __init__(
        self, study: Study, sweep: SweepSettings, data: PreparedData, fold: int | None, stored: Catalogue, source: str
    ) -> None:
        assert sweep.search and sweep.grid
        check_size(sweep.search.samples * len(data.fold_numbers), source)
        self.study, self.sweep, self.settings, self.data, self.source = study, sweep, sweep.search, data, source
        self.space, self.catalogue, self.fold = Space(sweep.grid, source), stored, fold
        edges = [self.trial(changes).inputs for changes in self.space.edges()]
        self.name = digest([edges, self.space.axes, sweep.search.model_dump(exclude={"samples"})])
        self.folder = stored.store["searches"]

    def trial(self, changes: dict[str, Any]) -> Trial:
        label, sweep = label_of(changes), self.sweep
        resolver = partial(resolve, self.study, sweep.variant, f"{self.source} ({label})", label, changes, sweep.recipe)
        trials = plan_of([resolver], self.study, (sweep.seeds or self.study.train.seeds)[:1]).trials(self.data)
        return self.catalogue.locate(next(trial for trial in trials if trial.fold == self.fold))

    def read_journal(self) -> list[dict[str, Any]]:
        return (self.folder.note(self.name) or {"drawn": []})["drawn"]

    def write_journal(self, drawn: list[dict[str, Any]]) -> None:
        self.folder.write_note(self.name, {"drawn": drawn})


class Search(JobQueue):
    stops_trials = True

    def __init__(self, draws: Draws, driver: Driver) -> None:
        super().__init__([])
        settings = draws.settings
        self.draws, self.driver, self.journal = draws, driver, draws.read_journal()
        self.variants, self.asked = {draws.sweep.variant}, 0
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.optuna = optuna.create_study(
            direction="maximize",
            # A resumed search must not draw its first values over again.
            sampler=optuna.samplers.TPESampler(seed=(settings.seed + len(self.journal)) % 2**32, constant_liar=True),
            pruner=optuna.pruners.SuccessiveHalvingPruner(settings.grace_epochs, settings.reduction_factor),
        )
        self.trials: dict[str, Trial] = {}
        self.open: dict[str, optuna.Trial] = {}
        for drawn in self.journal[: settings.samples]:
            self.optuna.enqueue_trial(drawn)
            self._ask()
        self._draw_until_one_waits()
        self.total = len(self.waiting) + settings.samples - self.asked

    def next_job(self) -> Job | None:
        self._draw_until_one_waits()
        return super().next_job()

    def should_stop(self, trial: Job, scores: dict[str, float]) -> bool:
        self.open[trial.key].report(val_score(scores), int(scores["epoch"]))
        return self.open[trial.key].should_prune()

    def job_ended(self, trial: Job) -> None:
        asked, folder = self.open.pop(trial.key), self.driver.store[trial.key]
        if folder.state == State.FINISHED:
            self.optuna.tell(asked, max(map(val_score, folder.history)))
        else:
            self.optuna.tell(asked, state=TrialState.PRUNED if folder.state == State.STOPPED else TrialState.FAIL)

    def _draw_until_one_waits(self) -> None:
        while not self.waiting and self.asked < self.draws.settings.samples:
            self._ask()

    def _ask(self) -> None:
        asked = self.optuna.ask(self.draws.space.distributions)
        self.asked += 1
        is_replay = self.asked <= len(self.journal)
        trial = self.draws.trial(self.draws.space.changes(asked.params))
        if not is_replay:
            self.journal.append(asked.params)
            self.draws.write_journal(self.journal)
        if trial.key in self.trials:
            self.optuna.tell(asked, state=TrialState.FAIL)  # Drawn before. Optuna ignores it.
            return
        self.trials[trial.key], self.open[trial.key] = trial, asked
        folder = self.driver.store[trial.key]
        has_ended = self.driver.is_finished(trial) or (is_replay and folder.state == State.STOPPED)
        for row in folder.history:
            self.should_stop(trial, row)  # Fills ASHA's rungs.
        if has_ended:
            self.driver.adopt(trial)
            self.job_ended(trial)
        else:
            self.waiting.append(trial)


def run_search(draws: Draws, driver: Driver) -> list[Trial]:
    if not driver.locks.claim(draws.name):
        raise UserError("Another run is making this very search. Let it end, or give this one another `search.seed`.")
    search = Search(draws, driver)
    driver.progress.notify(f"sweep: {draws.settings.samples} samples, at most {search.total} still to train.")
    while search.waiting:
        run_on_ray(driver, search)
        search.waiting.extend(driver.wait_for_other_runs())
    if repeats := draws.settings.samples - len(search.trials):
        driver.progress.notify(f"{repeats} sample(s) repeated an earlier one and were not trained again.")
    return list(search.trials.values())
