"""The process that the user starts. It locks each job, and records what happens to it: in the store
first, then in MLflow and on the terminal. A job that another run has locked is left to that run, and waited for.
"""

import errno
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from capsmodels.data.splitting.assignment import SPLITS
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cluster.jobs import Failure, Job, JobQueue, are_seeds_of_one_setting
from pipeline.cluster.settings import ExecutionSettings
from pipeline.cluster.terminal import Interruption, Progress, noise_to
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.measuring import Measurement
from pipeline.redaction import redact
from pipeline.store.folders import Locks, State, TrialStore
from pipeline.store.keys import Trial
from pipeline.store.outputs import refill_store
from pipeline.store.provenance import code_provenance
from pipeline.tracking.tracker import Tracker

MOST_FAILURES_SHOWN = 20
SEEDS_LIE_WITHIN = 200  # places of each other in a queue, with a setting's other folds between them


@dataclass
class Driver:
    data: dict[str, PreparedData]  # by the data set's label
    data_settings: dict[str, dict[str, Any]]  # likewise, where it is known what it was prepared with
    settings: ExecutionSettings
    store: TrialStore
    locks: Locks
    tracker: Tracker
    progress: Progress
    interruption: Interruption
    provenance: dict[str, str]
    failures: dict[str, str] = field(default_factory=dict)  # by key
    elsewhere: list[Job] = field(default_factory=list)  # those that another run has
    saved_epochs: dict[str, int] = field(default_factory=dict)  # of the trials that are admitted and have not ended
    ray_folder: Path | None = None  # the scratch folder, while Ray is connected
    holder_of_ray: ExitStack | None = None  # if the connection is to outlast a queue

    def is_finished(self, trial: Trial) -> bool:
        if finished := self.store[trial.key].verified_result(self.progress.notify) is not None:
            self.adopt(trial)
        return finished

    def adopt(self, trial: Trial) -> None:
        """Count a trial that needs no training as part of its stage."""
        if self._describe(trial) or not self.tracker.is_current(trial.key):
            self.tracker.update(trial.key)

    def _describe(self, trial: Trial) -> bool:
        """Returns whether there was news."""
        folder, data = self.store[trial.key], self.data[trial.dataset]
        origin = self.provenance | {"data_name": data.name, "data_hash": data.hash}
        renamed, settings = folder.describe(asdict(trial), trial.stage, origin), self.data_settings.get(trial.dataset)
        sizes = {split: data.size(split) for split in SPLITS}
        facts = {"name": trial.dataset or data.name, "hash": data.hash, "sizes": sizes, "settings": settings}
        return (settings is not None and folder.write_note("data", facts)) or renamed

    def answer(self, measurement: Measurement) -> bytes:
        return self.store[measurement.trial_key].load_measurement(measurement.key) or b""

    def what_is_left(self, job: Job) -> Job | None:
        if isinstance(job, Trial):
            return None if self.is_finished(job) else job
        left = [each for each in job.measurements if not self.answer(each)]
        return replace(job, measurements=left) if left else None

    def claim_next(self, queue: JobQueue) -> bool:
        """Lock the next job that has work left, and leave it at the front of the queue."""
        while job := queue.next_job():
            if left := self._claim(job, queue):
                queue.waiting.appendleft(left)
                return True
        return False

    def admit(self, queue: JobQueue) -> Job | None:
        return self._begin(queue.waiting.popleft()) if self.claim_next(queue) else None

    def admit_seeds_of(self, first: Job, most: int, queue: JobQueue) -> list[Job]:
        """Up to `most` waiting trials that differ from `first` only in their seed."""
        near = list(islice(queue.waiting, SEEDS_LIE_WITHIN if most else 0))
        seeds = [job for job in near if are_seeds_of_one_setting(first, job)][:most]
        for job in seeds:
            queue.waiting.remove(job)
        return [self._begin(job) for job in seeds if self._claim(job, queue)]

    def _claim(self, job: Job, queue: JobQueue) -> Job | None:
        """What is left of it, locked."""
        if not self.locks.claim(job.key):
            self.elsewhere.append(job)
            return None
        if not (left := self.what_is_left(job)):
            self.locks.release(job.key)
            self.progress.end(job, "finished by another run")
            queue.job_ended(job)
        return left

    def _begin(self, job: Job) -> Job:
        if isinstance(job, Trial):
            folder = self.store[job.key]
            self._describe(job)
            folder.begin()
            self.saved_epochs[job.key] = len(folder.history)
        return job

    def advance(self, job: Job, epochs_done: float) -> None:
        if not isinstance(job, Trial):
            return self.progress.advance(job, 0)
        if job.key not in self.progress.running:
            self.tracker.update(job.key, running=True)
        self.progress.advance(job, max(epochs_done, self.saved_epochs[job.key]))  # A report can be stale.
        if int(epochs_done) > self.saved_epochs[job.key]:
            self.epochs_saved(job)

    def epochs_saved(self, trial: Trial) -> None:
        history = self.store[trial.key].history
        for row in history[self.saved_epochs[trial.key] :]:
            self.progress.epoch_ended(trial, row)
        self.saved_epochs[trial.key] = len(history)
        self.tracker.update(trial.key, running=True)

    def saved_work(self, job: Job) -> int:
        """The epochs or the answers that the store has."""
        if isinstance(job, Trial):
            self.epochs_saved(job)
            return self.saved_epochs[job.key]
        return sum(bool(self.answer(each)) for each in job.measurements)

    def log(self, job: Job, text: str) -> Path:
        """Returns the file: a trial's own log, or else the stage's."""
        if isinstance(job, Trial):
            self.store[job.key].append_log(text)
            return self.store[job.key].log
        print(redact(f"{job.name}: {text}"), flush=True)
        return self.store.log_path(self.progress.stage)

    def end(self, job: Job, failure: Failure | None) -> None:
        if failure and failure.store_is_unwritable:
            raise self.store.unwritable(failure.cause)
        outcome = "failed" if failure else "measured"
        if isinstance(job, Trial):
            folder = self.store[job.key]
            if folder.state == State.FINISHED:
                failure = None
            elif failure:
                folder.end(State.FAILED, failure.cause)
            else:
                folder.end(State.STOPPED, f"the search stopped it after epoch {len(folder.history)}")
            outcome = folder.state
        if failure:
            self.failures[job.key] = f"{job.name}: {redact(failure.cause)}\n    Log: {self.log(job, failure.details)}"
        if self.saved_epochs.pop(job.key, None) is not None:
            self.tracker.update(job.key)
        self.progress.end(job, outcome)
        self.locks.release(job.key)

    def raise_failures(self) -> None:
        if self.failures:
            hidden = len(self.failures) - MOST_FAILURES_SHOWN
            lines = list(self.failures.values())[:MOST_FAILURES_SHOWN] + ([f"and {hidden} more"] if hidden > 0 else [])
            heading = f"{len(self.failures)} job(s) of {self.progress.stage} failed. A rerun repeats only these:"
            raise UserError("\n  ".join([heading, *lines]))

    def wait_for_other_runs(self) -> list[Job]:
        """Returns the jobs that were left to another run, once it has let go of them."""
        jobs, self.elsewhere = self.elsewhere, []
        if jobs:
            self.progress.notify(f"Another run has {len(jobs)} of these jobs. Waiting for it; Ctrl-C gives up.")
        for job in jobs:
            while self.store.is_locked(job.key):
                time.sleep(0.5)
        return jobs


@contextmanager
def open_driver(
    name: str,
    stages: Sequence[str],
    data: dict[str, PreparedData],
    data_settings: dict[str, dict[str, Any]],
    settings: ExecutionSettings,
    study: str,
) -> Iterator[Driver]:
    """`name` is the command's, and `stages` are those whose trials it trains."""
    store, interruption = TrialStore(paths.trial_store()), Interruption()
    try:
        with interruption.handled(), ExitStack() as stack:
            locks = stack.enter_context(Locks(store))
            if name not in locks.announce([name, *stages]):
                store.log_path(name).unlink(missing_ok=True)
            progress = Progress(stack.enter_context(noise_to(store.log_path(name))), name)
            refill_store(store, progress.notify)
            tracker = stack.enter_context(Tracker(store, settings.experiment, stages, progress.notify, study))
            yield Driver(
                data, data_settings, settings, store, locks, tracker, progress, interruption, code_provenance()
            )
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise store.unwritable(error.strerror) from None
        raise
