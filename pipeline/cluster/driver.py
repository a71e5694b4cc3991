"""The process that the user starts. It locks each job, has it run, and records what happens to it: in the store
first, then in MLflow and on the terminal. A job that another run has locked is left to that run, and waited for.
"""

import errno
import shutil
import subprocess
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cluster.settings import ExecutionSettings, cluster_address, set_ray_switches
from pipeline.cluster.terminal import Interruption, Progress, noise_to
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.measuring import Measurement, measure
from pipeline.redaction import redact
from pipeline.store.folders import Locks, State, TrialStore
from pipeline.store.keys import Trial
from pipeline.store.outputs import refill_store
from pipeline.tracking.tracker import Tracker

MOST_FAILURES_SHOWN = 20
MOST_WITHOUT_RAY = 4  # Measuring so few trials takes no longer than starting it.


class TrialQueue:
    """Which trials run next. A list knows them all beforehand; a search makes them up as results arrive."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self.waiting = deque(trials)
        self.total = len(self.waiting)
        self.variants = {trial.variant for trial in self.waiting}

    def next_trial(self) -> Trial | None:
        """None when there are no more."""
        return self.waiting.popleft() if self.waiting else None

    def should_stop(self, trial: Trial, scores: dict[str, float]) -> bool:
        return False

    def trial_ended(self, trial: Trial) -> None:
        """Its outcome is in the store."""


class MeasurementQueue:
    def __init__(self, driver: "Driver", jobs: list[Measurement]) -> None:
        self.driver, self.waiting, self.elsewhere = driver, deque(jobs), list[Measurement]()
        self.unanswered, self.verb = Counter(job.trial_key for job in jobs), "Timed" if jobs[0].timed else "Evaluated"

    def claim_next(self) -> Measurement | None:
        while self.waiting:
            job = self.waiting.popleft()
            if not self.driver.locks.claim(job.key):
                self.elsewhere.append(job)
            elif self.driver.answer(job):
                self._end(job)
            else:
                return job
        return None

    def save(self, job: Measurement, answer: bytes) -> None:
        self.driver.store[job.trial_key].save_measurement(job.key, answer)
        self._end(job)

    def _end(self, job: Measurement) -> None:
        self.driver.locks.release(job.key)
        self.unanswered[job.trial_key] -= 1
        if not self.unanswered[job.trial_key]:
            done = list(self.unanswered.values()).count(0)
            self.driver.progress.console.print(f"{self.verb} {done}/{len(self.unanswered)}: {job.trial_name}")


@dataclass
class Driver:
    data: PreparedData
    settings: ExecutionSettings
    store: TrialStore
    locks: Locks
    tracker: Tracker
    progress: Progress
    interruption: Interruption
    provenance: dict[str, str]
    connection: ExitStack | None = None  # to Ray. It outlasts the trials, so that measuring them needs no second one.
    failures: dict[str, str] = field(default_factory=dict)  # by key
    elsewhere: list[Trial] = field(default_factory=list)  # those that another run is training
    saved_epochs: dict[str, int] = field(default_factory=dict)  # of the trials that are admitted and have not ended

    def is_finished(self, trial: Trial) -> bool:
        if finished := self.store[trial.key].verified_result(self.progress.notify) is not None:
            self.adopt(trial)
        return finished

    def adopt(self, trial: Trial) -> None:
        """Count a trial that needs no training as part of its stage."""
        renamed = self.store[trial.key].describe(asdict(trial), trial.stage, self.provenance)
        if renamed or not self.tracker.is_current(trial.key):
            self.tracker.update(trial.key)

    def train(self, queue: TrialQueue) -> list[Trial]:
        """Returns the trials that were left to another run, once it has let go of them."""
        self.elsewhere = []
        if self._claim_first(queue):
            self.tracker.check_destination()
            with self.progress.showing(queue.total):
                self.disconnect()
                scratch = self._connect()
                from pipeline.cluster.scheduler import train_on_ray

                train_on_ray(self, queue, scratch)
        self._wait_for([trial.key for trial in self.elsewhere], "trials")
        return self.elsewhere

    def measure_side_by_side(self, jobs: list[Measurement], device_setting: str) -> None:
        """Those that any worker can make, if they are enough to be worth Ray's workers."""
        anywhere = [job for job in jobs if not (job.timed or job.reads_files)]
        if len({job.trial_key for job in anywhere}) > (0 if cluster_address(self.settings) else MOST_WITHOUT_RAY):
            if not self.connection:
                self._connect()
            from pipeline.cluster.measurements import measure_on_ray

            measure_on_ray(self, MeasurementQueue(self, anywhere), device_setting)

    def measure(self, jobs: list[Measurement], device_setting: str, own_device: torch.device) -> None:
        """Timings come last, in this process: nothing else of ours then runs, and all are of one machine."""
        self.measure_side_by_side(jobs, device_setting)
        self.disconnect()
        for timed in (False, True):
            while left := [job for job in jobs if job.timed == timed and not self.answer(job)]:
                queue = MeasurementQueue(self, left)
                while job := queue.claim_next():
                    queue.save(job, measure(job, job.weights.read_bytes(), self.data, own_device))
                self._wait_for([job.key for job in queue.elsewhere], "measurements")

    def answer(self, job: Measurement) -> bytes:
        return self.store[job.trial_key].load_measurement(job.key) or b""

    def admit(self, queue: TrialQueue) -> Trial | None:
        if not self._claim_first(queue):
            return None
        trial = queue.waiting.popleft()
        folder = self.store[trial.key]
        folder.describe(asdict(trial), trial.stage, self.provenance)
        folder.begin()
        self.saved_epochs[trial.key] = len(folder.history)
        return trial

    def advance(self, trial: Trial, epochs_done: float) -> None:
        if trial.key not in self.progress.running:
            self.tracker.update(trial.key, running=True)
        self.progress.advance(trial, max(epochs_done, self.saved_epochs[trial.key]))  # A report can be stale.
        if int(epochs_done) > self.saved_epochs[trial.key]:
            self.epochs_saved(trial)

    def epochs_saved(self, trial: Trial) -> None:
        history = self.store[trial.key].history
        for row in history[self.saved_epochs[trial.key] :]:
            self.progress.epoch_ended(trial, row)
        self.saved_epochs[trial.key] = len(history)
        self.tracker.update(trial.key, running=True)

    def worker_lost(self, trial: Trial, details: str) -> None:
        self.store[trial.key].append_log(f"lost its worker: {details}")
        self.progress.drop(trial, "lost its worker, and will go on from its last epoch.")

    def end(self, trial: Trial, failure: Any) -> None:
        folder = self.store[trial.key]
        if failure and failure.store_is_unwritable:
            raise self.store.unwritable(failure.cause)
        if failure and folder.state != State.FINISHED:
            folder.append_log(failure.details)
            folder.end(State.FAILED, failure.cause)
            self.failures[trial.key] = f"{trial.name}: {redact(failure.cause)}\n    Log: {folder.log}"
        elif folder.state != State.FINISHED:
            folder.end(State.STOPPED, f"the search stopped it after epoch {len(folder.history)}")
        del self.saved_epochs[trial.key]
        self.progress.end(trial, folder.state)
        self.tracker.update(trial.key)
        self.locks.release(trial.key)

    def raise_failures(self) -> None:
        if self.failures:
            hidden = len(self.failures) - MOST_FAILURES_SHOWN
            lines = list(self.failures.values())[:MOST_FAILURES_SHOWN] + [f"and {hidden} more"] * (hidden > 0)
            heading = f"{len(self.failures)} trial(s) of {self.progress.stage} failed. A rerun repeats only these:"
            raise UserError("\n  ".join([heading, *lines]))

    def disconnect(self) -> None:
        if connection := self.connection:
            self.connection = None
            connection.close()

    def _claim_first(self, queue: TrialQueue) -> bool:
        """Lock the next trial that needs training, and leave it at the front of the queue."""
        while trial := queue.next_trial():
            if not self.locks.claim(trial.key):
                self.elsewhere.append(trial)
            elif self.is_finished(trial):
                self.locks.release(trial.key)
                self.progress.end(trial, "finished by another run")
                queue.trial_ended(trial)
            else:
                queue.waiting.appendleft(trial)
                return True
        return False

    def _wait_for(self, keys: list[str], kind: str) -> None:
        if keys:
            self.disconnect()
            self.progress.notify(f"Another run has {len(keys)} of these {kind}. Waiting for it; Ctrl-C gives up.")
        for key in keys:
            while self.store.is_locked(key):
                time.sleep(0.5)

    def _connect(self) -> Path:
        """Ray is imported only now: it reads its switches as it is, and a stage with no work never needs it."""
        set_ray_switches(self.settings)
        from pipeline.cluster.connection import connected

        self.connection = ExitStack()
        scratch = self.connection.enter_context(connected(self.settings))
        self.interruption.listen()
        return scratch


@contextmanager
def open_driver(
    name: str, stages: Sequence[str], data: PreparedData, settings: ExecutionSettings, study: str
) -> Iterator[Driver]:
    """`name` is the command's, and `stages` are those whose trials it trains."""
    store, interruption = TrialStore(paths.trial_store()), Interruption()
    provenance = {"commit": _commit(), "data_name": data.name, "data_hash": data.hash}
    try:
        with interruption.handled(), ExitStack() as stack:
            locks = stack.enter_context(Locks(store))
            if name not in locks.announce([name, *stages]):
                store.log_path(name).unlink(missing_ok=True)
            progress = Progress(stack.enter_context(noise_to(store.log_path(name))), name)
            refill_store(store, progress.notify)
            tracker = stack.enter_context(Tracker(store, settings.experiment, stages, progress.notify, study))
            driver = Driver(data, settings, store, locks, tracker, progress, interruption, provenance)
            stack.callback(driver.disconnect)
            yield driver
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise store.unwritable(error.strerror) from None
        raise


def _commit() -> str:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() if shutil.which("git") else ""
