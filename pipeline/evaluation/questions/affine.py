"""Accuracy against rotation, scale, shear and shift; with the `placed` task, the CapsNet paper's protocol too."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from capsmodels.common.settings import OneOrMany
from capsmodels.errors import UserError
from pipeline.evaluation import affnist, transforms
from pipeline.evaluation.question import Answer, QuestionSettings
from pipeline.evaluation.subject import Subject, as_pixels, sample_indices
from pipeline.paths import users_file

version = 1
FOR_PICTURES = True
ABOUT_OPTIONS = {"shared_weights", "head"}
UNCHANGED = {"rotation": 0.0, "scale": 1.0, "shear": 0.0, "shift": 0.0}


class Settings(QuestionSettings):
    images: int = Field(128, ge=1, description="Test images at each amount of each change.")
    rotation: OneOrMany[Annotated[float, Field(gt=0, le=180)]] = Field(
        [15.0, 30.0, 45.0, 60.0], description="Angles in degrees. Images turn left and right in turn."
    )
    scale: OneOrMany[Annotated[float, Field(ge=0.01, le=100)]] = Field(
        [0.6, 0.8, 1.25, 1.5], description="Scale factors."
    )
    shear: OneOrMany[PositiveFloat] = Field(
        [0.25, 0.5, 0.75], description="Horizontal shears, as slopes. Images lean left and right in turn."
    )
    shift: OneOrMany[PositiveFloat] = Field(
        [2.0, 4.0, 6.0], description="Shifts in pixels. Images move right, down, left and up in turn."
    )
    protocol_images: int | None = Field(
        None, ge=1, description="`placed` task only: test images that are made into affine digits. `null`: all."
    )
    affnist: str | None = Field(
        None, description="`placed` task only: the official affNIST `test.mat`, or its folder `test_batches`."
    )


def change(images: Tensor, kind: str, amount: float, first: int = 0) -> Tensor:
    """`first` is the position of the first image in the sample, which decides the directions."""
    turn = torch.arange(first, first + len(images), device=images.device)
    if kind == "scale":
        return transforms.scale(images, images.new_full((len(images),), math.log(amount)))
    if kind == "shift":
        return transforms.shift(images, amount * images.new_tensor([[1, 0], [0, 1], [-1, 0], [0, -1]])[turn % 4])
    return {"rotation": transforms.rotate, "shear": transforms.shear}[kind](images, amount * (1.0 - 2 * (turn % 2)))


def _generated_digits(subject: Subject, count: int | None) -> Iterator[tuple[Tensor, Tensor]]:
    generator = torch.Generator().manual_seed(0)
    for indices in sample_indices(subject.test, count).split(subject.batch_size):
        uniform = torch.rand(len(indices), affnist.DRAWS, generator=generator)
        digits = subject.test.images[indices] / 255
        yield affnist.generate(digits, uniform, subject.test.settings.canvas), subject.test.labels[indices]


def _score_protocol(
    subject: Subject, answer: Answer, name: str, batches: Iterable[tuple[Tensor, Tensor]], rows: Tensor | None = None
) -> None:
    parts: list[np.ndarray] = []
    for images, labels in batches:
        if subject.featured and not parts:
            answer.arrays[name] = as_pixels(images[:: max(1, len(images) // 10)][:10])
        parts.append(subject.right(images.to(subject.device), labels.to(subject.device)))
    right = np.concatenate(parts)
    answer.metrics[f"{name}_accuracy"] = float(right.mean())
    answer.details[f"{name}_images"] = len(right)
    answer.keep(rows, **{name: right})


def _official_digits(subject: Subject, path: Path) -> Iterator[tuple[Tensor, Tensor]]:
    if tuple(subject.model.input_shape) != (1, affnist.SIDE, affnist.SIDE) or subject.model.num_classes != 10:
        raise UserError(
            "evaluate.affine.affnist: affNIST holds grey 40×40 digits. "
            "Train on MNIST with `task: {name: placed, canvas: 40}`, or set it to null."
        )
    return affnist.read(path, subject.batch_size)


def files(settings: Settings) -> list[Path]:
    return [] if settings.affnist is None else affnist.find_files(users_file(settings.affnist))


def measure(subject: Subject, settings: Settings) -> Answer:
    answer = Answer(images=subject.sample_size(settings.images))
    if settings.affnist is not None:
        _score_protocol(subject, answer, "affnist", _official_digits(subject, users_file(settings.affnist)))
    if subject.test.settings.name == "placed":
        digits = _generated_digits(subject, settings.protocol_images)
        _score_protocol(subject, answer, "generated", digits, subject.rows(settings.protocol_images))

    amounts = {kind: sorted({same, *getattr(settings, kind)}) for kind, same in UNCHANGED.items()}
    clean = np.zeros(answer.images, dtype=bool)
    right = {kind: np.zeros((len(steps), answer.images), dtype=bool) for kind, steps in amounts.items()}
    for number, (images, labels, _) in enumerate(subject.batches(settings.images)):
        part = slice(number * subject.batch_size, (number + 1) * subject.batch_size)
        clean[part] = subject.right(images, labels)
        for kind, steps in amounts.items():
            for row, amount in zip(right[kind], steps, strict=True):
                same = amount == UNCHANGED[kind]
                row[part] = clean[part] if same else subject.right(change(images, kind, amount, part.start), labels)

    changed = {}
    for kind, steps in amounts.items():
        if len(steps) > 1:
            changed[kind] = np.delete(right[kind], steps.index(UNCHANGED[kind]), axis=0).mean(0)
            answer.details[kind] = {"amounts": steps, "accuracy": right[kind].mean(1).tolist()}
    outcomes = {"clean": clean} | ({"changed": sum(changed.values()) / len(changed)} if changed else {})
    answer.metrics |= {f"{name}_accuracy": float(np.mean(values)) for name, values in (outcomes | changed).items()}
    answer.keep(subject.rows(settings.images), **outcomes)
    return answer
