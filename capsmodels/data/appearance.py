"""Whether new images are plainly unlike a model's training images, and the likely cause.

A few coarse measures tell that much, and no more: an image that passes may still show something the model never saw.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from capsmodels.models.base import Model

# What an image is when each measure is too low, and too high.
_FINDINGS = {
    "edges": ("darker at the edges", "lighter at the edges"),
    "brightness": ("darker", "lighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
}
_MARGINS = (0.15, 0.1, 0.05)  # Beyond the training images' range, on a scale from 0 to 1.
# A set as a whole is judged from this many images. One class alone differs from the rest by less than these.
_FEWEST_IMAGES, _SPREAD_FACTOR, _DEVIATIONS_AWAY = 8, 1.8, 1.2
_STANDARD_ERRORS = 3


def appearance_of(batches: Iterable[Tensor]) -> dict[str, list[float]]:
    """For `model.metadata["appearance"]`: each measure's range in training, less one image in 1000 at either end.

    It also has each channel's mean and deviation.
    """
    measured, sums = zip(*((_measure(images), _channel_sums(images)) for images in batches), strict=True)
    low, high = (whole := torch.cat(measured)).quantile(torch.tensor([0.001, 0.999]), dim=0)
    unseen = (high - low) * 10 / len(whole)  # A few images understate the range.
    ranges = torch.stack([low - unseen, high + unseen], dim=1).clamp(0, 1).tolist()
    found = {name: [round(end, 3) for end in ends] for name, ends in zip(_FINDINGS, ranges, strict=True)}
    mean, std = _mean_and_deviation(torch.stack(sums).sum(0), len(whole)).float().tolist()
    return found | {"mean": mean, "std": std}


class Resemblance:
    """Is shown new images between black at 0 and white at 1, and then says how they differ from those of training."""

    def __init__(self, model: Model, are_pictures: bool) -> None:
        self._model, self._are_pictures = model, are_pictures
        self._count, self._sums = 0, torch.zeros(2, model.input_shape[0], dtype=torch.float64)
        self._unlike: dict[str, list[str]] = {}
        self._may_be_scaled = False

    def add(self, names: Sequence[str], pixels: Tensor, were_bytes: bool) -> None:
        self._count += len(names)
        self._sums += _channel_sums(pixels)
        self._may_be_scaled |= not were_bytes
        if self._are_pictures and not self._model.takes_other_values:
            for name, finding in zip(names, how_unlike_training(self._model, pixels), strict=True):
                if finding:
                    self._unlike.setdefault(finding, []).append(name)

    def warnings(self) -> list[str]:
        if cause := self._likely_cause():
            return [f"These images are unlike those of training, so their labels may be wrong. {cause}"]
        return [
            f"Far {finding} than the model's training images, so their labels may be wrong whatever their scores: "
            f"{len(odd):,} of {self._count:,} images, such as {', '.join(odd[:3])}."
            + (" If the background is the other way round in training, invert them." if "edges" in finding else "")
            for finding, odd in self._unlike.items()
        ]

    def _likely_cause(self) -> str | None:
        if (usual := _usual_channels(self._model)) is None:
            return None
        (mean, std), (own_mean, own_std) = usual, _mean_and_deviation(self._sums, self._count)
        as_given, swapped = ((each - mean).norm() for each in (own_mean, own_mean.flip(0)))
        is_clear = as_given > _STANDARD_ERRORS * std.mean() / math.sqrt(self._count)
        if self._are_pictures and len(mean) == 3 and is_clear and 2 * swapped < as_given:
            return "Their red and blue channels seem swapped. OpenCV gives BGR, where Pillow and torchvision give RGB."
        varies = std > 0
        if not (self._may_be_scaled and self._count >= _FEWEST_IMAGES and varies.any()):
            return None
        factor, away = (float(each[varies].median()) for each in (own_std / std, (own_mean - mean).abs() / std))
        if 1 / _SPREAD_FACTOR < factor < _SPREAD_FACTOR and away < _DEVIATIONS_AWAY:
            return None
        return (
            f"Their values spread {factor:.2g} times as widely, and their mean is {away:.1f} deviations away. "
            "The likely cause is another normalisation or scale than in training."
        )


def how_unlike_training(model: Model, images: Tensor) -> list[str | None]:
    """For each image in [0, 1], None or the first way in which it differs, such as "lighter at the edges"."""
    low, high = _usual_ranges(model).T
    measured = _measure(images)
    outside = torch.stack([measured < low, measured > high], dim=-1).flatten(1).tolist()
    findings = [finding for pair in _FINDINGS.values() for finding in pair]
    return [findings[row.index(True)] if True in row else None for row in outside]


def _measure(images: Tensor) -> Tensor:
    grey = images.float().mean(1)
    edges = torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], dim=1)
    return torch.stack([edges.mean(1), grey.mean((1, 2)), grey.std((1, 2), correction=0)], dim=1).cpu()


def _channel_sums(images: Tensor) -> Tensor:
    """[2, C]: over the images, the sum of each channel's mean and of its mean square."""
    variance, mean = (each.double().cpu() for each in torch.var_mean(images.float(), (2, 3), correction=0))
    return torch.stack([mean, variance + mean.square()]).sum(1)


def _mean_and_deviation(sums: Tensor, count: int) -> Tensor:
    mean, mean_square = sums / count
    return torch.stack([mean, (mean_square - mean.square()).clamp_min(0).sqrt()])


def _stored(model: Model, names: Sequence[str], length: int) -> Tensor | None:
    try:
        return torch.tensor([model.metadata["appearance"][name] for name in names]).view(len(names), length)
    except (KeyError, TypeError, ValueError, RuntimeError):
        return None


def _usual_ranges(model: Model) -> Tensor:
    if (stored := _stored(model, list(_FINDINGS), 2)) is not None:
        return stored + torch.tensor(_MARGINS)[:, None] * torch.tensor([-1, 1])
    # All that such a model knows of its training images is its normalisation.
    mean, reach = float(model.input_mean.mean()), 2 * float(model.input_std.mean())
    return torch.tensor([[0, 1], [mean - reach, mean + reach], [0, 1]])


def _usual_channels(model: Model) -> Tensor | None:
    """[2, C]: the training images' mean and deviation, if the model has them."""
    if (stored := _stored(model, ("mean", "std"), model.input_shape[0])) is not None:
        return stored.double()
    was_measured = "recipe" in model.metadata and bool((model.input_std != 1).all())
    return torch.stack([model.input_mean, model.input_std]).flatten(1).double().cpu() if was_measured else None
