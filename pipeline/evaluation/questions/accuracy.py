"""Accuracy on the whole test split: overall and by class, AUC, F1, confusion, calibration and the worst mistakes."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from capsmodels.common.settings import StrictSettings
from capsmodels.errors import UserError, suggest
from capsmodels.metrics import auc, macro_f1
from capsmodels.training.images import is_correct
from pipeline.evaluation.question import Answer
from pipeline.evaluation.subject import Subject, as_pixels

version = 1
BINS = 10
TEMPERATURES = torch.logspace(-1.5, 1, 101)


class Settings(StrictSettings):
    mistakes: int = Field(8, ge=0, le=100, description="How many of the most confident mistakes are shown.")
    calibration_images: int = Field(
        250, ge=1, description="Validation images on which the temperature of the calibration is fitted."
    )
    positive_class: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="With two classes, the one that sensitivity is about. It is saved with the models in "
        "`results/models`. If unset, each class's recall is given by name.",
    )

    # Everything else rests on accuracy, so it cannot be switched off.
    @property
    def enabled(self) -> bool:
        return True

    @property
    def ablations(self) -> Literal["all"]:
        return "all"


def tempered(scores: Tensor, temperature: Tensor | float) -> Tensor:
    """Log-probabilities proportional to score^(1/T). For a softmax's output this is ordinary temperature scaling."""
    return (scores.clamp_min(1e-30).log() / temperature).log_softmax(-1)


def loss_by_temperature(scores: Tensor, labels: Tensor) -> Tensor:
    """The summed negative log-likelihood at each of `TEMPERATURES`."""
    return -tempered(scores, TEMPERATURES[:, None, None])[:, torch.arange(len(labels)), labels].sum(1)


class Reliability:
    """Whether a model that says 90% is right nine times in ten: sums in equal bins of confidence."""

    def __init__(self) -> None:
        self._sums = torch.zeros(BINS, 3, dtype=torch.float64)

    def add(self, confidence: Tensor, correct: Tensor) -> None:
        rows = torch.stack([torch.ones_like(confidence), confidence, correct.float()], dim=1).double()
        self._sums.index_add_(0, (confidence * BINS).long().clamp(0, BINS - 1), rows)

    def expected_error(self) -> float:
        count, confidence, correct = self._sums.T
        return float((confidence - correct).abs().sum() / count.sum())

    def sums(self) -> list[list[float]]:
        """For each bin: images, summed confidence, right answers. Sums can be pooled over seeds."""
        return self._sums.tolist()


def _scores(subject: Subject, images: Tensor) -> Tensor:
    return subject.model(images).float().nan_to_num().cpu()


def scored(scores: np.ndarray, labels: np.ndarray, positive: int | None = None) -> Answer:
    """All that follows from each test image's scores and its label, or its two labels."""
    classes = scores.shape[1]
    correct = is_correct(torch.from_numpy(scores), torch.from_numpy(labels)).numpy()
    seen, right = (np.bincount(chosen.ravel(), minlength=classes) for chosen in (labels, labels[correct]))
    recall = right / np.maximum(seen, 1)
    answer = Answer(
        metrics={"accuracy": float(correct.mean()), "balanced_accuracy": float(recall[seen > 0].mean())},
        arrays={"correct": correct, "seen_by_class": seen, "right_by_class": right, "scores": scores, "labels": labels},
        images=len(correct),
    )
    if labels.ndim > 1:
        answer.arrays["predicted"] = torch.from_numpy(scores).topk(2).indices.numpy()
        return answer
    answer.arrays["predicted"] = scores.argmax(1)
    answer.arrays["confusion"] = np.zeros((classes, classes), dtype=np.int32)
    np.add.at(answer.arrays["confusion"], (labels, answer.arrays["predicted"]), 1)
    answer.metrics["macro_f1"] = macro_f1(scores, labels)
    if np.count_nonzero(seen) > 1:
        answer.metrics["auc"] = auc(scores, labels)
    if positive is not None and seen.all():
        answer.metrics |= {"sensitivity": float(recall[positive]), "specificity": float(recall[1 - positive])}
        answer.details["positive"] = positive
    return answer


def positive_label(name: str | None, names: list[str], key: str = "evaluate.accuracy.positive_class") -> int | None:
    if name is None:
        return None
    if len(names) != 2 or name not in names:
        remedy = suggest(name, names) if len(names) == 2 else f"There are {len(names)}, so leave it out."
        raise UserError(f"{key}: {name!r} is not one of two classes. {remedy}")
    return names.index(name)


def _add_calibration(answer: Answer, subject: Subject, settings: Settings) -> None:
    losses = torch.zeros_like(TEMPERATURES)
    for batch in subject.batches(settings.calibration_images, subject.validation):
        losses += loss_by_temperature(_scores(subject, batch.images), batch.labels.cpu())
    temperature = float(TEMPERATURES[losses.argmin()])
    scores, correct = (torch.from_numpy(answer.arrays[name]) for name in ("scores", "correct"))
    raw, scaled = Reliability(), Reliability()
    raw.add(scores.amax(1), correct)
    scaled.add(tempered(scores, temperature).amax(1).exp(), correct)
    answer.metrics |= {"calibration_error": raw.expected_error(), "calibration_error_scaled": scaled.expected_error()}
    answer.details |= {"temperature": temperature, "reliability": raw.sums()}


def _add_mistakes(answer: Answer, subject: Subject, count: int) -> None:
    scores, labels = answer.arrays["scores"], answer.arrays["labels"]
    wrong = np.flatnonzero(~answer.arrays["correct"])
    worst = wrong[np.argsort(scores[wrong, labels[wrong]] - scores[wrong].max(1), kind="stable")[:count]]
    if len(worst):
        answer.details["mistakes"] = [
            {"index": row, "label": int(labels[row]), "predicted": int(best.argmax()), "score": float(best.max())}
            for row, best in zip(worst.tolist(), scores[worst], strict=True)
        ]
        answer.arrays["mistakes"] = as_pixels(subject.load(torch.from_numpy(worst)).images)


def measure(subject: Subject, settings: Settings) -> Answer:
    positive = positive_label(settings.positive_class, getattr(subject.model, "class_names", []))
    batches = [(_scores(subject, batch.images), batch.labels.cpu()) for batch in subject.batches(None)]
    scores, labels = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
    answer = scored(scores, labels, positive)
    if labels.ndim == 1:
        _add_calibration(answer, subject, settings)
        _add_mistakes(answer, subject, settings.mistakes if subject.featured else 0)
    return answer
