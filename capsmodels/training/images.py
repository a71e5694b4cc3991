"""Labelled images, and the batches that a model is given of them."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from capsmodels.data.images.scale import BYTES
from capsmodels.data.pixels import as_pixels


class Batch(NamedTuple):
    """What a model is given in one step.

    Attributes:
        images: [batch, C, H, W], floats in [0, 1].
        labels: [batch], or [batch, 2] when an image holds two objects.
        targets: [batch, 2, C, H, W], each of the two objects alone.

    Example:
        >>> from pipeline.tasks import Batch
        >>> loss, scores = model(*Batch(images, labels))
    """

    images: Tensor
    labels: Tensor
    targets: Tensor | None = None


class LabelledImages:
    """Images [N, C, H, W] and their labels, on any device. They are bytes, unless they are no pictures.

    A batch is a pure function of the chosen images and of `draws` uniform numbers for each. Training draws them afresh;
    validation and test take them from a fixed table, so those sets are the same for every model, batch size and device.
    """

    draws: ClassVar[int] = 0
    scale, are_pictures = BYTES, True

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: Tensor, generator: torch.Generator | None = None) -> Batch:
        drawn_on = self.labels.device if generator is None else generator.device
        uniform = torch.rand(len(indices), self.draws, generator=generator, device=drawn_on)
        return self.compose(indices, uniform.to(self.labels.device, non_blocking=True))

    def fixed_batch(self, indices: Tensor) -> Batch:
        return self.compose(indices, self._fixed_draws[indices])

    @cached_property
    def _fixed_draws(self) -> Tensor:
        return torch.rand(len(self), self.draws, generator=torch.Generator().manual_seed(0)).to(self.labels.device)

    def pixels(self, indices: Tensor) -> Tensor:
        return as_pixels(self.images[indices], self.scale, self.are_pictures)

    def compose(self, indices: Tensor, uniform: Tensor) -> Batch:
        return Batch(self.pixels(indices), self.labels[indices])


def is_correct(scores: Tensor, labels: Tensor) -> Tensor:
    """For each image: the top class is the label or, with two labels, the top two are both right."""
    if labels.is_floating_point():  # After mixup, the class with the larger share.
        labels = labels.argmax(1)
    if labels.ndim == 1:
        return scores.argmax(1) == labels
    return (scores.topk(2).indices.sort().values == labels.sort().values).all(1)


def count_correct(scores: Tensor, labels: Tensor) -> Tensor:
    return is_correct(scores, labels).sum()
