"""Run a queue's jobs on Ray Tune. What is resumed comes from the store, never from Ray."""

import os
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsmodels.errors import UserError
from capsmodels.training.recipe import Recipe
from pipeline.cluster.driver import Driver
from pipeline.cluster.jobs import Failure, Job, JobQueue
from pipeline.cluster.nodes import survey_cards, wait_for_lost_nodes
from pipeline.cluster.placement import EVALUATION, Packer, place, place_measurements
from pipeline.cluster.worker import Assignment, JobActor
from pipeline.cluster.writer import StoreWriter
from pipeline.store.keys import Trial
from pipeline.tasks import TaskSettings
from pipeline.training.memory import estimate_gpu_bytes
from pipeline.training.starting_weights import read_starting_weights

SECONDS_BETWEEN_POLLS = 0.5
SECONDS_BEFORE_IDLE_NOTICE = 60


def run_with_tune(driver: Driver, queue: JobQueue, scratch: Path, measure_on: str | None) -> None:
    settings, notify = driver.settings, driver.progress.notify

    def estimate(trial: Trial) -> int | None:
        recipe, task = Recipe(**trial.recipe), TaskSettings(**trial.task)
        return estimate_gpu_bytes(trial.model, trial.options, recipe, task, driver.data[trial.dataset].fold(trial.fold))

    cluster = survey_cards(settings, notify)
    placements = {name: place(name, settings, cluster, notify) for name in queue.variants}
    if measure_on:
        placements[EVALUATION] = place_measurements(measure_on, settings, cluster, notify)
    packer = Packer(placements, settings, cluster, queue.total, estimate)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(packer.at_once)
    dispatcher = Dispatcher(driver, queue, packer, scratch)
    tuner = tune.Tuner(
        JobActor,
        tune_config=tune.TuneConfig(
            search_alg=QueueSearcher(dispatcher),
            num_samples=-1,
            max_concurrent_trials=settings.max_concurrent,
            # Tune keeps an idle actor's core, and cannot see that the workers of a DDP trial are waiting for it.
            reuse_actors=all(placement.workers == 1 for placement in placements.values()),
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(scratch / "tune"),
            callbacks=[dispatcher],
            stop=QueueStopper(dispatcher),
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
    if dispatcher.losses:
        wait_for_lost_nodes()


class PickledEmpty:
    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings for a restore that never comes.


class Dispatcher(PickledEmpty, tune.Callback):
    """Hands out the queue's jobs, and tells the driver what happens to them."""

    def __init__(self, driver: Driver, queue: JobQueue, packer: Packer, scratch: Path) -> None:
        self.driver, self.queue, self.packer, self.scratch = driver, queue, packer, scratch
        self.assigned: dict[str, Assignment] = {}  # by Tune's id, with the jobs that have not ended
        self.shared: dict[object, ray.ObjectRef] = {}  # The data, which Ray sends once to each node.
        self.losses: Counter[tuple[str, int]] = Counter()  # of workers, by job and the work that it had saved
        self.returning: deque[list[Job]] = deque()  # still admitted, and waiting for a new worker or a larger share
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        lasting: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(StoreWriter)
        self.writer = lasting.options(scheduling_strategy=here).remote(driver.store.root)
        self.progress = self.writer.collect_progress.remote()
        self.polled_at = self.active_at = time.monotonic()

    def assign(self, tune_id: str) -> Assignment | None:
        driver, queue = self.driver, self.queue
        if queue.then and not (self.assigned or self.returning or driver.claim_next(queue)):
            queue.waiting, queue.then = deque(queue.then()), None
            driver.progress.count_to(len(queue.waiting))
        if not (jobs := self.returning.popleft() if self.returning else self._admit()):
            return None
        job, weights = jobs[0], {}
        if isinstance(job, Trial):
            for setting, content in read_starting_weights(job.model, job.options, job.recipe["init_from"]).items():
                weights[setting] = path = self.scratch / job.files[setting]
                if not path.exists():
                    path.write_bytes(content)
        placement, data = self.packer.place(job, len(jobs)), self._data_for(job)
        self.assigned[tune_id] = Assignment(jobs, placement, data, self.writer, Path.cwd(), weights)
        return self.assigned[tune_id]

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self.driver.interruption.check()
        now = time.monotonic()
        if now - self.polled_at < SECONDS_BETWEEN_POLLS:
            return
        self.polled_at = now
        if ray.wait([self.progress], timeout=0)[0]:
            self._read_progress()
        if self.driver.progress.running:
            self.active_at = now
        elif now - self.active_at > SECONDS_BEFORE_IDLE_NOTICE:
            self.driver.progress.notify("No job is running. Waiting for Ray to free or add a node; see `ray status`.")
        self.driver.progress.bars.refresh()

    def on_trial_result(self, iteration: int, trials: Any, trial: TuneTrial, result: Any, **info: Any) -> None:
        self.active_at, assignment = time.monotonic(), self.assigned[trial.trial_id]
        ended = dict(result.pop("ended"))
        if result["done"] and "epoch" in result:  # A search has stopped it.
            actor: Any = trial.temporary_state.ray_actor
            with suppress(ray.exceptions.RayError):
                ray.get(actor.save_last_epoch.remote())
            ended[assignment.jobs[0].key] = None
        self.assigned[trial.trial_id] = replace(
            assignment, jobs=[job for job in assignment.jobs if job.key not in ended]
        )
        if result["done"]:
            del self.assigned[trial.trial_id]
        for job in assignment.jobs:
            if isinstance(job, Trial) and not ended.get(job.key):
                self.driver.epochs_saved(job)
            if job.key in ended:
                self._end(job, assignment, ended[job.key])

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        """Only losses with no work saved between them count, so a long trial outlives any number of pre-emptions.

        Tune's own retries cannot do that: it decides before we have read the store.
        """
        if (assignment := self.assigned.pop(trial.trial_id, None)) is None:
            return
        details = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        points = [(job.key, self.driver.saved_work(job)) for job in assignment.jobs]
        self.losses.update(points)
        losses, retries, jobs = (
            max(self.losses[point] for point in points),
            self.driver.settings.retries,
            assignment.jobs,
        )
        if losses > retries and len(jobs) == 1:
            cause = f"lost its worker {losses} times in a row. Is the node short of memory or a package?"
            self._end(jobs[0], assignment, Failure(cause, details))
        else:  # One seed may be what kills the process, so after a second loss each goes on alone.
            for group in [jobs] if losses <= min(1, retries) else [[job] for job in jobs]:
                self._requeue(group, "lost its worker, and will go on from what it has saved.", details)

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self._read_progress()
        self._read_progress()  # The first answer may be older than the last job.

    def _admit(self) -> list[Job]:
        if (job := self.driver.admit(self.queue)) is None:
            return []
        others = 0 if self.queue.stops_trials else self.packer.seeds_at_once(job) - 1
        return [job, *self.driver.admit_seeds_of(job, others, self.queue)]

    def _data_for(self, job: Job) -> ray.ObjectRef:
        """A trial gets no test split, so that none can be chosen by it."""
        data, name = self.driver.data[job.dataset], (job.dataset, job.fold if isinstance(job, Trial) else EVALUATION)
        if name not in self.shared:
            part = data.fold(job.fold).without("test") if isinstance(job, Trial) else data.without("train")
            self.shared[name] = ray.put(part)
        return self.shared[name]

    def _end(self, job: Job, assignment: Assignment, failure: Failure | None) -> None:
        placement = assignment.placement
        if failure and placement.seeds > 1 and (failure.card_is_full or failure.card_is_broken):
            self._requeue([job], "met an error of the card beside other seeds, and will go on alone.", failure.cause)
        elif failure and failure.card_is_full and placement.packed:
            self.packer.enlarge(job, placement)
            message = f"ran out of memory in {placement.gpus:g} of a card, and will go on with a larger share."
            self._requeue([job], message, failure.cause)
        else:
            self.driver.end(job, failure)
            self.queue.job_ended(job)

    def _requeue(self, jobs: list[Job], message: str, details: str) -> None:
        self.returning.append(jobs)
        for job in jobs:
            self.driver.log(job, f"{message} {details}")
            self.driver.progress.drop(job, message)

    def _read_progress(self) -> None:
        epochs_done, notices = ray.get(self.progress)
        self.progress = self.writer.collect_progress.remote()
        for notice in notices:
            self.driver.progress.notify(notice)
        for job in (job for each in self.assigned.values() for job in each.jobs if job.key in epochs_done):
            self.driver.advance(job, epochs_done[job.key])


class QueueSearcher(PickledEmpty, tune.search.Searcher):
    """Hands Tune a job only when there is room for it, so that the queue's length costs nothing."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if assignment := self.dispatcher.assign(trial_id):
            return {"assignment": assignment}
        # Tune never asks again after FINISHED, and a running job may yet return.
        return None if self.dispatcher.assigned else self.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The dispatcher hears of it."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class QueueStopper(PickledEmpty, tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.queue, self.assigned = dispatcher.queue, dispatcher.assigned

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not result["done"] and self.queue.should_stop(self.assigned[trial_id].jobs[0], result)

    def stop_all(self) -> bool:
        return False
