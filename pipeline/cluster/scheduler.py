"""Run trials on Ray Tune. What is resumed comes from the store, never from Ray."""

import dataclasses
import json
import os
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsmodels.errors import UserError
from pipeline.cluster.driver import Driver, TrialQueue
from pipeline.cluster.nodes import survey_cards, wait_for_lost_nodes
from pipeline.cluster.placement import Packer, Placement, place
from pipeline.cluster.worker import Failure, TrialActor
from pipeline.cluster.writer import StoreWriter
from pipeline.store.keys import Trial
from pipeline.tasks import TaskSettings
from pipeline.training.memory import estimate_gpu_bytes
from pipeline.training.settings import Recipe
from pipeline.training.starting_weights import read_starting_weights

SECONDS_BETWEEN_POLLS = 0.5
SECONDS_BEFORE_IDLE_NOTICE = 60


def train_on_ray(driver: Driver, queue: TrialQueue, scratch: Path) -> None:
    settings, data = driver.settings, driver.data

    def estimate(trial: Trial) -> int | None:
        recipe, task = Recipe(**trial.recipe), TaskSettings(**trial.task)
        return estimate_gpu_bytes(trial.model, trial.options, recipe, task, data.fold(trial.fold))

    cluster = survey_cards(settings, driver.progress.notify)
    placements = {name: place(name, settings, cluster, driver.progress.notify) for name in queue.variants}
    packer = Packer(placements, settings, cluster, queue.total, estimate)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(packer.at_once)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    lasting = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(StoreWriter)
    writer = lasting.options(scheduling_strategy=here).remote(driver.store.root, scratch)
    events = TuneEvents(driver, queue, writer, packer)
    # One object a fold, which Ray sends once to each node. Without the test split, no trial can be chosen by it.
    shared = {fold: ray.put(data.fold(fold).without("test")) for fold in data.fold_numbers}
    tuner = tune.Tuner(
        tune.with_parameters(TrialActor, writer=writer, data=shared),
        tune_config=tune.TuneConfig(
            search_alg=QueueSearcher(events, scratch),
            num_samples=-1,
            max_concurrent_trials=settings.max_concurrent,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(scratch / "tune"),
            callbacks=[events],
            stop=QueueStopper(events),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    try:
        tuner.fit()
    except tune.TuneError as error:
        # Tune wraps what a callback raises.
        if isinstance(error.__context__, UserError | OSError):
            raise error.__context__ from None
        raise
    if events.losses:
        wait_for_lost_nodes()


class Unsaved:
    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings for a restore that never comes.


class TuneEvents(Unsaved, tune.Callback):
    """Tells the driver what happens to its trials."""

    def __init__(self, driver: Driver, queue: TrialQueue, writer: Any, packer: Packer) -> None:
        self.driver, self.queue, self.writer, self.packer = driver, queue, writer, packer
        self.trials: dict[str, Trial] = {}  # by Tune's id, until they end
        self.placements: dict[str, Placement] = {}  # likewise
        self.losses: Counter[tuple[str, int]] = Counter()  # of workers, by trial and the epochs that it had saved
        self.returning: deque[Trial] = deque()  # still admitted, and waiting for a new worker or a larger share
        self.news = writer.collect_news.remote()
        self.polled_at = self.active_at = time.monotonic()

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self.driver.interruption.check()
        now = time.monotonic()
        if now - self.polled_at < SECONDS_BETWEEN_POLLS:
            return
        self.polled_at = now
        if ray.wait([self.news], timeout=0)[0]:
            self._read_news()
        if self.driver.progress.running:
            self.active_at = now
        elif now - self.active_at > SECONDS_BEFORE_IDLE_NOTICE:
            self.driver.progress.notify("No trial is running. Waiting for Ray to free or add a node; see `ray status`.")
        self.driver.progress.bars.refresh()

    def on_trial_result(self, iteration: int, trials: Any, trial: TuneTrial, result: Any, **info: Any) -> None:
        if result["done"] and "epoch" in result:  # A search has stopped it.
            actor: Any = trial.temporary_state.ray_actor
            with suppress(ray.exceptions.RayError):
                ray.get(actor.save_last_epoch.remote())
        if not result.get("failure"):
            self.driver.epochs_saved(self.trials[trial.trial_id])
        if result["done"]:
            self._end(trial, result.pop("failure", None))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        """Only losses with no epoch saved between them count, so a long trial outlives any number of pre-emptions.

        Tune's own retries cannot do that: it decides before we have read the store.
        """
        if (ours := self.trials.get(trial.trial_id)) is None:
            return
        self.driver.epochs_saved(ours)
        point = ours.key, self.driver.saved_epochs[ours.key]
        self.losses[point] += 1
        details = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        if self.losses[point] > self.driver.settings.retries:
            cause = f"lost its worker {self.losses[point]} times in a row. Is the node short of memory or a package?"
            self._end(trial, Failure(cause, details))
        else:
            del self.trials[trial.trial_id], self.placements[trial.trial_id]
            self.returning.append(ours)
            self.driver.worker_lost(ours, details)

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self._read_news()
        self._read_news()  # The first answer may be older than the last trial.

    def _end(self, tune_trial: TuneTrial, failure: Failure | None) -> None:
        trial, placement = self.trials.pop(tune_trial.trial_id), self.placements.pop(tune_trial.trial_id)
        if failure and failure.card_is_full and placement.packed:
            self.packer.enlarge(trial, placement)
            self.returning.append(trial)
            news = f"ran out of memory in {placement.gpus:g} of a card, and will go on with a larger share."
            self.driver.store[trial.key].append_log(f"{news} {failure.cause}")
            self.driver.progress.drop(trial, news)
        else:
            self.driver.end(trial, failure)
            self.queue.trial_ended(trial)

    def _read_news(self) -> None:
        epochs_done, notices = ray.get(self.news)
        self.news = self.writer.collect_news.remote()
        for notice in notices:
            self.driver.progress.notify(notice)
        for trial in self.trials.values():
            if trial.key in epochs_done:
                self.driver.advance(trial, epochs_done[trial.key])


class QueueSearcher(Unsaved, tune.search.Searcher):
    """Hands Tune a trial only when there is room for it, so that the queue's length costs nothing."""

    def __init__(self, events: TuneEvents, scratch: Path) -> None:
        super().__init__()
        self.events, self.scratch = events, scratch

    def suggest(self, trial_id: str) -> Any:
        events = self.events
        trial = events.returning.popleft() if events.returning else events.driver.admit(events.queue)
        if trial is None:
            # Tune never asks again after FINISHED, and a running trial may yet return.
            return None if events.trials else self.FINISHED
        events.trials[trial_id], events.placements[trial_id] = trial, events.packer.place(trial)
        for setting, content in read_starting_weights(trial.model, trial.options, trial.recipe["init_from"]).items():
            if not (path := self.scratch / trial.files[setting]).exists():
                path.write_bytes(content)
        # As text, because Tune flattens nested settings and reads meaning into some keys.
        config: dict[str, Any] = {"trial": trial, "placement": events.placements[trial_id]}
        return {name: json.dumps(dataclasses.asdict(value)) for name, value in config.items()}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`TuneEvents` hears of it."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class QueueStopper(Unsaved, tune.Stopper):
    def __init__(self, events: TuneEvents) -> None:
        self.queue, self.trials = events.queue, events.trials

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not result["done"] and self.queue.should_stop(self.trials[trial_id], result)

    def stop_all(self) -> bool:
        return False
