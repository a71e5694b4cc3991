"""Which measurements a study wants of its trials, and their keys."""

import hashlib
import json
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cluster.driver import Driver
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.measuring import Measurement, measure, pack
from pipeline.evaluation.questions import find_questions
from pipeline.evaluation.results import Ablation, Group, Trial, answer_keys, read_evaluation
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.records import TrialRecord, by_seed
from pipeline.store.code import digest, job_code
from pipeline.store.folders import KEY_LENGTH
from pipeline.study.settings import Study

TrialsOf = Callable[[str], list[tuple[TrialRecord, Path]]]  # A stage's finished trials, each with its weights.


@dataclass
class Work:
    """All that is wanted of one set of weights. A variant's trial is often a setting of several ablations too."""

    weights: Path
    trials: list[Trial] = field(default_factory=list)
    questions: set[str] = field(default_factory=set)
    featured: bool = False


class Agenda:
    """The study's groups of trials, with no answers yet, and what is to be asked of each trial."""

    def __init__(self, study: Study, trials_of: TrialsOf) -> None:
        self.study, self.work = study, dict[str, Work]()
        self.questions = [name for name in sorted(find_questions()) if getattr(study.evaluate, name).enabled]
        self.variants, self.ablations = self._enter(trials_of("train")), list[Ablation]()
        self._ask(self.variants, self.questions)
        for group in self.variants:
            seeds = Group(group.name, list(map(Trial, by_seed([trial.record for trial in group.trials]))))
            self.work[seeds.best.record.key].featured = True
        for name, ablation in study.ablations.items():
            groups = self._enter(trials_of(f"ablate@{name}"))
            questions = [question for question in self.questions if _concerns(question, study.evaluate, groups)]
            self.ablations.append(Ablation(name, ablation.variant, questions, groups))
            self._ask(groups, questions)

    def measurements(self, data: PreparedData, device: str | None) -> list[Measurement]:
        """`device` describes the one that timings are made on, and is in their keys alone. None leaves them out."""
        study, questions, jobs, checksum = self.study, find_questions(), [], cache(_file_checksum)
        machine = [device, torch.cpu.get_capabilities().get("cpu_name"), torch.__version__]

        @cache
        def code_of(model: str, options: str, question: str, timed: bool) -> dict[str, str]:
            return job_code(model, json.loads(options), study.task.name, [questions[question], measure], timed)

        for item in self.work.values():
            record = item.trials[0].record
            if record.training_hash not in (None, data.identity(record.fold).training_hash):
                raise UserError(
                    f"{record.name} was trained on other data than {paths.PREPARED} holds. Run `dvc repro`."
                )
            if not item.weights.exists() or record.weights_sha256 not in (None, checksum(item.weights)):
                raise UserError(
                    f"{item.weights}, of {record.name}, is missing or damaged. Run `dvc repro` to restore it."
                )
            for name in sorted(item.questions):
                question, settings = questions[name], getattr(study.evaluate, name)
                timed = getattr(question, "TIMED", False)
                if timed and device is None:
                    continue
                files = question.files(settings) if hasattr(question, "files") else []
                asked: dict[str, Any] = {
                    "question": name,
                    "settings": settings.model_dump(mode="json", by_alias=True, exclude={"enabled", "ablations"}),
                    "task": study.task.model_dump(mode="json"),
                    "batch_size": study.evaluate.batch_size,
                    "featured": item.featured,
                    "seed": record.seed,
                }
                code = code_of(record.model, json.dumps(record.options), name, timed)
                content = [data.identity(record.fold).hash, *(checksum(Path(path)) for path in (item.weights, *files))]
                key = digest([record.key, asked, code, content, timed and machine], KEY_LENGTH)
                asked |= {"trial_key": record.key, "trial_name": record.name, "weights": item.weights}
                jobs.append(Measurement(**asked, fold=record.fold, key=key, timed=timed, reads_files=bool(files)))
        return jobs

    def _enter(self, finished: list[tuple[TrialRecord, Path]]) -> list[Group]:
        groups = defaultdict(list)
        for record, weights in finished:
            groups[record.group].append(trial := Trial(record))
            self.work.setdefault(record.key, Work(weights)).trials.append(trial)
        return [Group(name, members) for name, members in groups.items()]

    def _ask(self, groups: list[Group], questions: list[str]) -> None:
        for record in (trial.record for group in groups for trial in group.trials):
            self.work[record.key].questions.update(questions if record.fold in (None, 1) else ["accuracy"])


def still_to_make(jobs: list[Measurement], driver: Driver) -> list[Measurement]:
    """The store takes what it lacks from the last evaluation, if it is there, as after `dvc pull`."""
    missing = {job.key: job for job in jobs if not driver.answer(job)}
    with suppress(UserError):
        recoverable = missing.keys() & answer_keys(paths.EVALUATION)
        for trial in read_evaluation(paths.EVALUATION).trials if recoverable else []:
            for answer in trial.answers.values():
                if job := missing.pop(answer.key or "", None):
                    driver.store[job.trial_key].save_measurement(job.key, pack(answer))
    return list(missing.values())


def measure_ahead(study: Study, trials_of: TrialsOf, driver: Driver) -> None:
    """On the Ray that has trained them, so that `evaluate` need not start another."""
    try:
        jobs = Agenda(study, trials_of).measurements(driver.data, None)
        driver.measure_side_by_side(still_to_make(jobs, driver), study.evaluate.device)
    except Exception:
        # A faulty question must not keep the trained models from being exported.
        driver.interruption.check()
        traceback.print_exc()  # Into the stage's log.
        driver.progress.notify("A measurement failed. `evaluate` will try it again, and say why if it fails there.")


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _concerns(question: str, settings: EvaluateSettings, groups: list[Group]) -> bool:
    """A question's `ABOUT_OPTIONS` names the model options whose ablations it bears on; `None` means all."""
    choice = getattr(settings, question).ablations
    if choice != "auto":
        return choice == "all"
    about = getattr(find_questions()[question], "ABOUT_OPTIONS", ())
    turned = {key.removeprefix("options.") for group in groups for key in group.best.record.overrides}
    return about is None or not turned.isdisjoint(about)
