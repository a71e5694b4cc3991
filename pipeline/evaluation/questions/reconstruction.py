"""Reconstructions, of each object alone when two overlap, and the effect of moving one capsule dimension."""

import math
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from capsmodels.analysis.perturbing import OFFSETS, decoded_with_moves
from capsmodels.common.sheets import SIGNAL_TILE
from capsmodels.training.images import Batch
from pipeline.evaluation.question import Answer, NotApplicable, QuestionSettings
from pipeline.evaluation.subject import Subject, as_pixels

version = 1
PERTURBED_VALUES = 4_000_000  # keeps the page small enough to send when images are large


class Settings(QuestionSettings):
    images: int = Field(64, ge=1, description="Test images over which the reconstruction error is averaged.")
    examples: int = Field(10, ge=1, le=32, description="Images that are shown, each of another class.")


def reconstruct(subject: Subject, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Capsules, the highest-scoring classes [B, objects], and the image decoded from each [B, objects, C, H, W]."""
    capsules = subject.model.encode(batch.images)
    # Not by length, which says nothing about the vectors of a CNN.
    longest = subject.model(batch.images).topk(1 if batch.targets is None else 2).indices
    return capsules, longest, torch.stack([subject.model.decode(capsules, column) for column in longest.T], dim=1)


def squared_error(decoded: Tensor, batch: Batch) -> Tensor:
    """Mean over pixels, for each image. Two objects are matched to their reconstructions in the better order."""
    if batch.targets is None:
        return (decoded[:, 0] - batch.images).square().flatten(1).mean(1)
    straight, crossed = ((order - batch.targets).square().flatten(1).mean(1) for order in (decoded, decoded.flip(1)))
    return straight.minimum(crossed)


def _objects(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each object alone [B, objects, C, H, W], and its class [B, objects]."""
    objects = batch.images[:, None] if batch.targets is None else batch.targets
    return objects, batch.labels.view(objects.shape[:2])


def class_means(subject: Subject) -> tuple[Tensor, Tensor]:
    """Each class's mean image over the test split, and how many images it is the mean of."""
    # On the CPU, since a card adds by index in an order that varies.
    sums = torch.zeros(subject.model.num_classes, *subject.model.input_shape)
    counts = torch.zeros(len(sums))
    for batch in replace(subject, device="cpu").batches(None):
        objects, labels = _objects(batch)
        sums.index_add_(0, labels.flatten(), objects.flatten(0, 1))
        counts += labels.flatten().bincount(minlength=len(sums))
    return (sums / counts.clamp_min(1).view(-1, 1, 1, 1)).to(subject.device), counts.to(subject.device)


def measure(subject: Subject, settings: Settings) -> Answer:
    if not subject.model.has_decoder:
        raise NotApplicable("has no decoder")
    answer = Answer(images=subject.sample_size(settings.images))
    means, counts = class_means(subject)
    # An image is part of its class's mean, which brings the two closer by this factor.
    closer = (counts - 1).clamp_min(1) / counts.clamp_min(1)
    errors, controls, moments = [], [], torch.zeros(2, *subject.model.input_shape, device=subject.device)
    for batch in subject.batches(settings.images):
        objects, labels = _objects(batch)
        errors.append(squared_error(reconstruct(subject, batch)[2], batch).cpu())
        controls.append(((objects - means[labels]).square().flatten(2).mean(2) / closer[labels]).mean(1).cpu())
        moments += torch.stack([objects, objects.square()]).mean(2).sum(1) / answer.images
    outcomes = {"squared_error": torch.cat(errors), "class_mean_error": torch.cat(controls)}
    answer.keep(subject.rows(settings.images), **outcomes)
    answer.metrics = {name: float(values.mean()) for name, values in outcomes.items()}
    answer.metrics["mean_image_error"] = float((moments[1] - moments[0].square()).mean())
    if subject.featured:
        batch = subject.examples(settings.examples)
        capsules, longest, decoded = reconstruct(subject, batch)
        shown = max(batch.images[0].numel(), math.prod(SIGNAL_TILE) if batch.images.shape[2] == 1 else 0)
        affordable = max(1, PERTURBED_VALUES // (capsules.shape[2] * len(OFFSETS) * shown))
        pairs = zip(capsules[:affordable], longest, strict=False)
        perturbed = [decoded_with_moves(subject.model, one, top[0]) for one, top in pairs]
        answer.details = {
            "labels": batch.labels.view(len(capsules), -1).tolist(),
            "predicted": longest.tolist(),
            "offsets": list(OFFSETS),
        }
        answer.arrays |= {
            "inputs": as_pixels(batch.images),
            "decoded": as_pixels(decoded),
            "perturbed": as_pixels(torch.stack(perturbed)),
        }
    return answer
