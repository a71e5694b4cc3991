"""The two kinds of job, the queue in which they wait, and how either fails."""

import re
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import torch

from capsmodels.errors import UserError
from pipeline.evaluation.measuring import Measurement
from pipeline.store.keys import Trial

LONGEST_CAUSE = 300


@dataclass(frozen=True)
class MeasurementJob:
    """Measurements of one trial. They are one job, so that its weights travel once."""

    key: str
    name: str
    measurements: list[Measurement]

    @property
    def dataset(self) -> str:
        return self.measurements[0].dataset


Job = Trial | MeasurementJob


def are_seeds_of_one_setting(one: Job, other: Job) -> bool:
    if not (isinstance(one, Trial) and isinstance(other, Trial)):
        return False
    return (one.variant, one.dataset, one.fold, one.inputs) == (
        other.variant,
        other.dataset,
        other.fold,
        replace(other, seed=one.seed).inputs,
    )


def measurement_jobs(measurements: Iterable[Measurement]) -> list[MeasurementJob]:
    by_trial = defaultdict(list)
    for measurement in measurements:
        by_trial[f"{measurement.trial_key} {measurement.dataset}".strip()].append(measurement)
    return [MeasurementJob(f"measuring {key}", own[0].trial_name, own) for key, own in by_trial.items()]


class JobQueue:
    """Which jobs run next. A list knows them all beforehand; a search makes them up as results arrive."""

    stops_trials = False  # If it does, each has a worker to itself.

    def __init__(self, jobs: Iterable[Job], then: Callable[[], Iterable[Job]] | None = None) -> None:
        """`then` gives more jobs once these have ended, for the same workers."""
        self.waiting, self.then = deque(jobs), then
        self.total = len(self.waiting)
        self.variants = {job.variant for job in self.waiting if isinstance(job, Trial)}

    def next_job(self) -> Job | None:
        """None when there are no more."""
        return self.waiting.popleft() if self.waiting else None

    def should_stop(self, job: Job, scores: dict[str, float]) -> bool:
        return False

    def job_ended(self, job: Job) -> None:
        """Its outcome is in the store."""


class StoreError(Exception):
    """The trial store cannot be written, so no job can go on."""


@dataclass(frozen=True)
class Failure:
    """Why a job failed, in a form that travels from the worker to the driver."""

    cause: str
    details: str
    store_is_unwritable: bool = False
    card_is_full: bool = False
    card_is_broken: bool = False  # for the rest of that process's life

    @classmethod
    def of(cls, error: BaseException, job: Job) -> Self:
        text = str(error).strip().partition("\n")[0][:LONGEST_CAUSE]
        # cuBLAS and cuDNN allocate for themselves, and have their own words for it.
        says_so = re.search("CUDA.*out of memory|ALLOC_FAILED", text) is not None
        card_is_full = says_so or isinstance(error, torch.OutOfMemoryError)
        if isinstance(error, UserError | StoreError):
            cause = str(error)
        elif card_is_full or isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", text):
            section = "recipe" if isinstance(job, Trial) else "evaluate"
            cause = f"out of memory. Lower {section}.batch_size or execution.max_concurrent. ({text})"
        elif "busy or unavailable" in text:
            remedy = "If the card is in exclusive-process mode, set execution.gpus_per_trial to 1"
            cause = f"another process holds its card. {remedy}. ({text})"
        else:
            cause = " ".join([f"{type(error).__name__}: {text}", *getattr(error, "__notes__", [])])
        details = "".join(traceback.format_exception(error))
        return cls(
            cause, details, isinstance(error, StoreError), card_is_full, isinstance(error, torch.AcceleratorError)
        )
