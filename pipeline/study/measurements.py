"""Which measurements a study wants of its trials, and their keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cluster.driver import Driver
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.measuring import Measurement, pack, unpack
from pipeline.evaluation.question import DISTURBED
from pipeline.evaluation.results import Ablation, EvaluatedTrial, Group, saved_answers
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.extensions import QUESTIONS, TASKS
from pipeline.records import TrialRecord, by_seed
from pipeline.store.code import code_of, digest, edits_under, file_checksum, files_read, installed_digest, model_code
from pipeline.store.folders import KEY_LENGTH
from pipeline.study.plan import task_files
from pipeline.study.planned import Member, first_seeds, planned_questions
from pipeline.study.settings import Study

TrialsOf = Callable[[str], list[tuple[TrialRecord, Path]]]  # A stage's finished trials, each with its weights.


@dataclass
class Work:
    """All that is wanted of one set of weights. A variant's trial is often a setting of several ablations too."""

    weights: Path
    trials: list[EvaluatedTrial] = field(default_factory=list)
    questions: set[str] = field(default_factory=set)
    featured: bool = False


class MeasurementPlan:
    """The study's groups of trials, with no answers yet, and what is to be asked of each trial."""

    def __init__(self, study: Study, trials_of: TrialsOf, data: PreparedData) -> None:
        self.data, self.study, self.work = data, study, dict[str, Work]()
        self.questions = [name for name in study.evaluate.questions if applies(name, data)]
        self.planned = planned_questions(study)
        self.variants, self.ablations = self._enter("train", trials_of), list[Ablation]()
        self._ask(self.variants, self.questions)
        for group in self.variants:
            seeds = Group(group.name, list(map(EvaluatedTrial, by_seed([trial.record for trial in group.trials]))))
            self.work[seeds.best.record.key].featured = True
        for name, ablation in study.ablations.items():
            groups = self._enter(f"ablate@{name}", trials_of)
            questions = [question for question in self.questions if _concerns(question, study.evaluate, groups)]
            self.ablations.append(Ablation(name, ablation.variant, questions, groups))
            self._ask(groups, questions)

    def measurements(self, device: str | None) -> list[Measurement]:
        """`device` describes the one that timings are made on, and is in their keys alone. None leaves them out."""
        data, study, task, found = self.data, self.study, self.study.task.model_dump(mode="json"), []
        machine = [device, torch.cpu.get_capabilities().get("cpu_name"), torch.__version__, installed_digest()]
        inputs, of_task = question_inputs(study), [code_of(TASKS, study.task.name), task_files(task)]
        for item in self.work.values():
            record = item.trials[0].record
            _check_weights(record, item.weights, data)
            of_trial = [record.key, file_checksum(item.weights), model_code(record.model, record.options)]
            for name in sorted(item.questions):
                if (timed := QUESTIONS.get(name).TIMED) and device is None:
                    continue
                asked: dict[str, Any] = {
                    "question": name,
                    "settings": _own_settings(study.evaluate, name),
                    "task": task,
                    "batch_size": study.evaluate.batch_size,
                    "featured": item.featured,
                    "seed": record.seed,
                }
                content = [of_trial, of_task, asked, inputs[name], data.identity(record.fold).hash, timed and machine]
                key = digest(content, KEY_LENGTH)
                asked |= {"trial_key": record.key, "trial_name": record.name, "weights": item.weights.absolute()}
                asked |= {"fold": record.fold, "timed": timed, "reads_files": bool(inputs[name]["files"])}
                found.append(Measurement(**asked, key=key, dataset=study.dataset))
        return found

    def _enter(self, stage: str, trials_of: TrialsOf) -> list[Group]:
        """The stage's groups. Each trial is asked what the planned comparisons need of it."""
        groups: dict[str, Group] = {}
        for record, weights in (each for each in trials_of(stage) if each[0].dataset == self.study.dataset):
            group, trial = groups.setdefault(record.group, Group(record.group, [])), EvaluatedTrial(record)
            planned = self.planned[Member(stage, record.group)].get(record.seed, set())
            is_added = planned and record.seed not in first_seeds(self.study, stage)
            (group.added if is_added else group.trials).append(trial)
            self.work.setdefault(record.key, Work(weights)).trials.append(trial)
            self._ask_of(record, ["accuracy", *planned])
        if not groups:
            raise UserError(f"{paths.exported(stage)} has no trials on this data set. Run `dvc repro`.")
        return list(groups.values())

    def _ask(self, groups: list[Group], questions: list[str]) -> None:
        for trial in (trial for group in groups for trial in group.trials):
            self._ask_of(trial.record, questions)

    def _ask_of(self, record: TrialRecord, questions: list[str]) -> None:
        self.work[record.key].questions.update(questions if record.fold in (None, 1) else ["accuracy"])


def applies(question: str, data: PreparedData) -> bool:
    return data.description.are_pictures or not QUESTIONS.get(question).FOR_PICTURES


def still_to_make(jobs: list[Measurement], driver: Driver) -> list[Measurement]:
    """The store takes what it lacks from the last evaluation, if it is there, as after `dvc pull`."""
    for job in jobs:
        if job.timed and (stored := driver.answer(job)) and DISTURBED in unpack(stored).details:
            driver.store[job.trial_key].drop_measurement(job.key)
    missing = {job.key: job for job in jobs if not driver.answer(job)}
    for answer in saved_answers(paths.EVALUATION, set(missing)):
        if DISTURBED not in answer.details and (wanted := missing.pop(answer.key or "", None)):
            driver.store[wanted.trial_key].save_measurement(wanted.key, pack(answer))
    return list(missing.values())


def question_inputs(study: Study) -> dict[str, dict[str, dict[str, str]]]:
    """The code of each question that is asked, and the files that it reads."""
    asked = {name: QUESTIONS.get(name) for name in study.evaluate.questions}
    return {
        name: {
            "code": code_of(QUESTIONS, name) | edits_under(Measurement.__module__),
            "files": files_read(question.files(getattr(study.evaluate, name)), _own_settings(study.evaluate, name)),
        }
        for name, question in asked.items()
    }


def _own_settings(settings: EvaluateSettings, question: str) -> dict[str, Any]:
    return getattr(settings, question).model_dump(mode="json", by_alias=True, exclude={"enabled", "ablations"})


def _check_weights(record: TrialRecord, weights: Path, data: PreparedData) -> None:
    if record.training_hash not in (None, data.identity(record.fold).training_hash):
        raise UserError(f"{record.name} was trained on other data than {paths.PREPARED} holds. Run `dvc repro`.")
    if not weights.exists() or record.weights_sha256 not in (None, file_checksum(weights)):
        raise UserError(f"{weights}, of {record.name}, is missing or damaged. Run `dvc repro` to restore it.")


def _concerns(question: str, settings: EvaluateSettings, groups: list[Group]) -> bool:
    choice, about = getattr(settings, question).ablations, QUESTIONS.get(question).ABOUT_OPTIONS
    if choice != "auto":
        return choice == "all"
    turned = {key.removeprefix("options.") for group in groups for key in group.best.record.overrides}
    return about is None or not turned.isdisjoint(about)
