"""What evaluation hands to the report: every trial with its answers, grouped by variant and by ablation."""

import json
import math
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capsmodels.common.atomic import open_atomically, write_atomically
from capsmodels.errors import UserError
from capsmodels.statistics import Spread, spread
from pipeline.evaluation.question import OUTCOME, Answer
from pipeline.records import TrialRecord, too_new

# 3 has no `card_seconds`. 2 has no looks, added seeds or data sets. 1 has no `images`, and its answers no `key`.
FORMAT_VERSION = 4
NUMBERS_FILE = "evaluation.json"
ARRAYS_FILE = "arrays.npz"
DATASETS = "datasets"  # With several, this folder has a folder for each, and `LABELS_FILE` gives their order.
LABELS_FILE = "labels.json"


@dataclass
class EvaluatedTrial:
    record: TrialRecord
    answers: dict[str, Answer] = field(default_factory=dict)
    run_id: str | None = None


@dataclass
class Group:
    """The seeds of one variant, or of one setting of an ablation."""

    name: str
    trials: list[EvaluatedTrial]
    # Added by `settle` until a verdict came, so only the planned comparisons, which allow for that, may use them.
    added: list[EvaluatedTrial] = field(default_factory=list)

    def at_look(self, seeds: int) -> "Group":
        return Group(self.name, (self.trials + self.added)[:seeds])

    @property
    def best(self) -> EvaluatedTrial:
        """By the validation figure of `recipe.choose_by`; the earlier seed wins a tie."""
        return max(self.trials, key=lambda trial: trial.record.val_score)

    def answers(self, question: str) -> list[Answer]:
        answers = [trial.answers[question] for trial in self.trials if question in trial.answers]
        return [answer for answer in answers if answer.not_applicable is None]

    def values(self, question: str, metric: str) -> list[float]:
        return [answer.metrics[metric] for answer in self.answers(question) if metric in answer.metrics]

    def spread(self, question: str, metric: str) -> Spread | None:
        return spread(self.values(question, metric))

    def mean(self, question: str, metric: str) -> float:
        found = self.spread(question, metric)
        return found.mean if found else math.nan

    def stacked(self, question: str, array: str) -> np.ndarray | None:
        """That array of every seed, [seeds, ...]. `None` if any seed lacks it."""
        arrays = [answer.arrays[array] for answer in self.answers(question) if array in answer.arrays]
        return np.stack(arrays) if len(arrays) == len(self.trials) else None

    def outcomes(self, question: str, name: str) -> np.ndarray | None:
        """What the question kept for each image, [seeds, images]."""
        found = self.stacked(question, OUTCOME + name)
        return found if found is None else found.astype(float)

    def record_spread(self, name: str) -> Spread | None:
        return spread([getattr(trial.record, name) for trial in self.trials])


@dataclass
class Ablation:
    name: str
    variant: str
    questions: list[str]  # those that were put to every one of its trials
    groups: list[Group]


@dataclass
class Images:
    """What is known of each test image besides its pixels and its label."""

    files: list[str] = field(default_factory=list)
    groups: list[int] | None = None
    folds: list[int] | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class EvaluatedStudy:
    settings: dict[str, Any]  # the study, with every default filled in
    data: dict[str, Any]  # name, hash, class_names, input_shape, sizes, imbalanced, warnings
    device: str
    questions: list[str]
    variants: list[Group]
    ablations: list[Ablation]
    images: Images = field(default_factory=Images)
    dataset: str = ""  # its label, in a study of several

    @property
    def trials(self) -> list[EvaluatedTrial]:
        """A trial that is in several groups is listed for each."""
        groups = self.variants + [group for ablation in self.ablations for group in ablation.groups]
        return [trial for group in groups for trial in group.trials + group.added]


def evaluation_folder(folder: Path, dataset: str) -> Path:
    return folder / DATASETS / dataset if dataset else folder


def has_evaluations(folder: Path) -> bool:
    return (folder / NUMBERS_FILE).exists() or (folder / DATASETS / LABELS_FILE).exists()


def write_evaluations(folder: Path, evaluations: list[EvaluatedStudy]) -> None:
    """One for each data set, in place of all that the folder held."""
    shutil.rmtree(folder, ignore_errors=True)
    for evaluation in evaluations:
        write_evaluation(evaluation_folder(folder, evaluation.dataset), evaluation)
    if labels := [each.dataset for each in evaluations if each.dataset]:
        content = {"format_version": FORMAT_VERSION, "labels": labels}
        write_atomically(folder / DATASETS / LABELS_FILE, json.dumps(content).encode())


def read_evaluations(folder: Path) -> list[EvaluatedStudy]:
    index = folder / DATASETS / LABELS_FILE
    try:
        labels = json.loads(index.read_bytes())["labels"] if index.exists() else [""]
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from None
    return [read_evaluation(evaluation_folder(folder, label)) for label in labels]


def _damaged(folder: Path, error: Exception) -> UserError:
    return UserError(
        f"{folder}: the evaluation is missing or damaged ({error}). Run `dvc repro evaluate` or `dvc pull`."
    )


def write_evaluation(folder: Path, evaluation: EvaluatedStudy) -> None:
    arrays = {
        f"{trial.record.key}/{question}/{name}": array
        for trial in evaluation.trials
        for question, answer in trial.answers.items()
        for name, array in answer.arrays.items()
    }
    with open_atomically(folder / ARRAYS_FILE) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    content = {"format_version": FORMAT_VERSION, **vars(evaluation)}
    write_atomically(folder / NUMBERS_FILE, json.dumps(content, default=without_arrays).encode())


def without_arrays(value: object) -> dict[str, Any] | None:
    """For JSON: a dataclass is its fields, and an array, which is stored apart, is null."""
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, np.ndarray):
        return None
    raise TypeError(f"An answer's metrics and details must be plain numbers, lists and text, not {type(value)}")


def read_evaluation(folder: Path) -> EvaluatedStudy:
    try:
        content = json.loads((folder / NUMBERS_FILE).read_bytes())
        version = content.pop("format_version")
        if version <= FORMAT_VERSION:
            with np.load(folder / ARRAYS_FILE) as arrays:
                content["variants"] = [_group(group, arrays) for group in content["variants"]]
                for ablation in content["ablations"]:
                    ablation["groups"] = [_group(group, arrays) for group in ablation["groups"]]
            if version < 3:
                content["settings"]["evaluate"]["looks"], content["settings"]["settled"] = [], []
            content["images"] = Images(**content.get("images", {}))
            return EvaluatedStudy(**content | {"ablations": [Ablation(**fields) for fields in content["ablations"]]})
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise _damaged(folder, error) from None
    raise too_new(folder, version, FORMAT_VERSION)


def saved_answers(folder: Path, keys: set[str]) -> Iterator[Answer]:
    """Those of the measurements that the saved evaluations hold. The arrays of one that has none are not read."""
    for numbers in folder.rglob(NUMBERS_FILE):
        with suppress(OSError, UserError):
            if keys.intersection(re.findall(r'"key": "(\w+)"', numbers.read_text(errors="replace"))):
                trials = read_evaluation(numbers.parent).trials
                yield from (answer for trial in trials for answer in trial.answers.values() if answer.key in keys)


def _group(content: dict[str, Any], arrays: Any) -> Group:
    trials, added = ([_trial(trial, arrays) for trial in content.get(part, [])] for part in ("trials", "added"))
    return Group(content["name"], trials, added)


def _trial(content: dict[str, Any], arrays: Any) -> EvaluatedTrial:
    record = TrialRecord(**content["record"])
    answers = {
        question: Answer(
            **fields | {"arrays": {name: arrays[f"{record.key}/{question}/{name}"] for name in fields["arrays"]}}
        )
        for question, fields in content["answers"].items()
    }
    return EvaluatedTrial(record, answers, content["run_id"])
