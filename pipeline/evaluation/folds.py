"""Cross-validation: the folds of each seed become one trial, which has tested every image once."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from pipeline.evaluation.question import Answer
from pipeline.evaluation.questions.accuracy import Reliability, scored, tempered
from pipeline.evaluation.results import EvaluatedStudy, EvaluatedTrial, Group
from pipeline.records import by_seed


def pool_folds(evaluation: EvaluatedStudy) -> EvaluatedStudy:
    if not evaluation.images.folds:
        return evaluation
    note = (
        f"Cross-validation: accuracy and the figures that follow from it are pooled over {evaluation.images.folds[-1]} "
        "folds. The other questions, the pictures, the saved models and the training size are fold 1's."
    )
    return replace(
        evaluation,
        data=evaluation.data | {"warnings": [note, *evaluation.data["warnings"]]},
        variants=list(map(_pooled_group, evaluation.variants)),
        ablations=[replace(each, groups=list(map(_pooled_group, each.groups))) for each in evaluation.ablations],
    )


def _pooled_group(group: Group) -> Group:
    return Group(group.name, _pooled(group.trials), _pooled(group.added))


def _pooled(trials: list[EvaluatedTrial]) -> list[EvaluatedTrial]:
    pooled = []
    for record in by_seed([trial.record for trial in trials]):
        folds = [trial for trial in trials if trial.record.seed == record.seed]
        accuracy = _pooled_accuracy([trial.answers["accuracy"] for trial in folds])
        pooled.append(EvaluatedTrial(record, folds[0].answers | {"accuracy": accuracy}, folds[0].run_id))
    return pooled


def _pooled_accuracy(folds: list[Answer]) -> Answer:
    """Fold 1's images come first, so the positions of its pictured mistakes still hold."""
    scores, labels = (np.concatenate([fold.arrays[name] for fold in folds]) for name in ("scores", "labels"))
    answer = scored(scores, labels, folds[0].details.get("positive"))
    answer.arrays, answer.details = folds[0].arrays | answer.arrays, folds[0].details | answer.details
    if "temperature" in answer.details:
        raw, scaled = Reliability(), Reliability()
        for fold in folds:
            own, correct = (torch.from_numpy(fold.arrays[name]) for name in ("scores", "correct"))
            raw.add(own.amax(1), correct)
            scaled.add(tempered(own, fold.details["temperature"]).amax(1).exp(), correct)
        answer.metrics["calibration_error"] = raw.expected_error()
        answer.metrics["calibration_error_scaled"] = scaled.expected_error()
        answer.details["reliability"] = raw.sums()
        answer.details["temperature"] = fmean(fold.details["temperature"] for fold in folds)
    return answer
