"""Accuracy against the severity of noise, blur, loss of contrast and occlusion."""

import math
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from capsmodels.common.settings import OneOrMany
from pipeline.evaluation.question import Answer, QuestionSettings
from pipeline.evaluation.subject import Subject, as_pixels

version = 1
FOR_PICTURES = True
Share = Annotated[float, Field(gt=0, le=1)]


class Settings(QuestionSettings):
    images: int = Field(128, ge=1, description="Test images at each severity of each corruption.")
    noise: OneOrMany[Share] = Field(
        [0.1, 0.2, 0.4], description="Standard deviations of Gaussian noise, on pixels from 0 to 1."
    )
    blur: OneOrMany[Annotated[float, Field(gt=0, le=64)]] = Field(
        [0.5, 1.0, 2.0], description="Standard deviations of a Gaussian blur, in pixels."
    )
    contrast: OneOrMany[Share] = Field([0.25, 0.5, 0.75], description="Shares of the contrast that are removed.")
    occlusion: OneOrMany[Share] = Field(
        [0.05, 0.1, 0.25], description="Shares of the area that a patch of the image's mean colour hides."
    )


def _generators(rows: Tensor) -> list[torch.Generator]:
    """One for each test image, so that it is corrupted alike for every model, batch size and device."""
    return [torch.Generator().manual_seed(row) for row in rows.tolist()]


def add_noise(images: Tensor, deviation: float, rows: Tensor) -> Tensor:
    noise = torch.stack([torch.randn(images.shape[1:], generator=each) for each in _generators(rows)])
    return (images + deviation * noise.to(images, non_blocking=True)).clamp(0, 1)


def blur(images: Tensor, deviation: float, rows: Tensor) -> Tensor:
    reach = math.ceil(3 * deviation)
    weights = (-0.5 * (torch.arange(-reach, reach + 1) / deviation) ** 2).softmax(0).to(images, non_blocking=True)
    planes = F.pad(images.flatten(0, 1)[:, None], [reach] * 4, mode="replicate")
    return F.conv2d(F.conv2d(planes, weights.view(1, 1, -1, 1)), weights.view(1, 1, 1, -1)).reshape(images.shape)


def lower_contrast(images: Tensor, share: float, rows: Tensor) -> Tensor:
    return images.lerp(images.mean((2, 3), keepdim=True), share)


def occlude(images: Tensor, share: float, rows: Tensor) -> Tensor:
    height, width = images.shape[2:]
    tall, wide = (max(1, round(side * math.sqrt(share))) for side in (height, width))
    hidden = torch.zeros(len(images), 1, height, width, dtype=torch.bool)
    for patch, generator in zip(hidden, _generators(rows), strict=True):
        down, across = torch.rand(2, generator=generator).tolist()
        top, left = int(down * (height - tall + 1)), int(across * (width - wide + 1))
        patch[:, top : top + tall, left : left + wide] = True
    return torch.where(hidden.to(images.device, non_blocking=True), images.mean((2, 3), keepdim=True), images)


CORRUPTIONS = {"noise": add_noise, "blur": blur, "contrast": lower_contrast, "occlusion": occlude}


def measure(subject: Subject, settings: Settings) -> Answer:
    rows = subject.rows(settings.images)
    answer = Answer(images=len(rows))
    severities = {kind: sorted(set(getattr(settings, kind))) for kind in CORRUPTIONS if getattr(settings, kind)}
    clean = np.zeros(len(rows), dtype=bool)
    right = {kind: np.zeros((len(steps), len(rows)), dtype=bool) for kind, steps in severities.items()}
    for start in range(0, len(rows), subject.batch_size):
        part = slice(start, start + subject.batch_size)
        images, labels, _ = subject.load(rows[part])
        clean[part] = subject.right(images, labels)
        for kind, steps in severities.items():
            for outcome, severity in zip(right[kind], steps, strict=True):
                outcome[part] = subject.right(CORRUPTIONS[kind](images, severity, rows[part]), labels)

    for kind, steps in severities.items():
        answer.details[kind] = {"severities": [0, *steps], "accuracy": [clean.mean(), *right[kind].mean(1)]}
        if subject.featured:
            first = subject.load(rows[:1]).images
            shown = [first, *(CORRUPTIONS[kind](first, severity, rows[:1]) for severity in steps)]
            answer.arrays[kind] = as_pixels(torch.cat(shown))
    by_kind = {kind: found.mean(0) for kind, found in right.items()}
    outcomes = {"clean": clean} | ({"corrupted": sum(by_kind.values()) / len(by_kind)} if by_kind else {})
    answer.metrics = {f"{name}_accuracy": float(np.mean(values)) for name, values in (outcomes | by_kind).items()}
    answer.keep(rows, **outcomes)
    return answer
