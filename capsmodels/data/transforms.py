"""What a `Dataset`'s transforms do to its pictures, as far as that can be repeated on new ones.

torchvision's transforms are read as steps. Those count only if, on a sample, they give what the data set gives.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, get_args

import numpy as np
from PIL import Image
from torch import nn

from capsmodels.data.datasets import Origin, Traced, image_of
from capsmodels.data.images.preparation import Step, as_bytes, as_picture
from capsmodels.data.images.reading import read_as_stored, read_image
from capsmodels.data.images.scale import BYTES, FRACTIONS, Scale
from capsmodels.data.layout import Axes, one_image, sample_positions
from capsmodels.errors import UserError

_READ_TWICE, _CHECKED = 64, 16
_TOLERANCE = 2.01 / 255  # Pillow and torch round differently when they resize.
_FIXED_WHEN_APPLIED = ("Flip", "Invert", "Grayscale", "Equalize", "Autocontrast", "Solarize", "Posterize", "Sharpness")
_ALSO_RANDOM = {"ColorJitter", "AutoAugment", "TrivialAugmentWide", "AugMix", "GaussianBlur", "ElasticTransform"}


@dataclass(frozen=True)
class Transforms:
    """The default is that of data which has none."""

    steps: tuple[Step, ...] | None = ()  # None if they cannot be repeated
    normalised: Scale | None = None  # by the `Normalize` among them. It is certain only where the steps are known.
    as_stored: bool = False
    steady: Traced | None = None  # the data set without its random transforms
    is_random: bool = False  # even then
    hides_its_images: bool = False  # What lies under the transforms is random too, or cannot be seen.
    source_size: tuple[int, int] | None = None  # as in `Description`


def read_transforms(traced: Traced, rows: np.ndarray, axes: Axes, role: str) -> Transforms:
    def twice(dataset: Traced) -> tuple[bool, bool]:
        """Whether the images differ between two readings, and whether what lies under them does."""
        differ = np.zeros(2, bool)
        for row in rows[sample_positions(len(rows), _READ_TWICE)]:
            pairs = zip(*(_arrays(dataset, row, axes, role) for _ in range(2)), strict=True)
            differ |= [first is None or not np.array_equal(first, second, True) for first, second in pairs]
        return bool(differ[0]), bool(differ[1])

    is_random, is_hidden = twice(traced)
    if is_random and is_hidden:
        return Transforms(is_random=True, hides_its_images=True)
    checked, steady = rows[sample_positions(len(rows), _CHECKED)].tolist(), None
    if is_random:
        steady = Traced(traced.dataset, _without_randomness)
        shapes = ([_arrays(each, row, axes, role)[0].shape for row in checked] for each in (traced, steady))
        if next(shapes) != next(shapes):
            return Transforms(None, is_random=True)
        is_random = twice(steady)[0]
    items = [(steady or traced).with_origin(row) for row in checked]
    steps, normalised = _read(items[0][1].transforms)
    for as_stored in () if is_random else (False, True):
        images = ((one_image(image_of(item, role), axes, role, as_stored), origin) for item, origin in items)
        if all(_is_repeated(image, origin, steps, normalised, as_stored, axes) for image, origin in images):
            return Transforms(steps, normalised, as_stored, steady, source_size=_source_size(steps, items, axes))
    return Transforms(None, normalised, steady=steady, is_random=is_random)


def _source_size(steps: tuple[Step, ...], items: list[tuple[Any, Origin]], axes: Axes) -> tuple[int, int] | None:
    """A crop or a margin that comes before any resizing is meant for pictures of the size that it was given."""
    if next((step.name for step in steps if step.name != "grey"), "resize") == "resize":
        return None
    sizes = {
        (under.shape[1], under.shape[2]) for _, origin in items if (under := picture_under(origin, axes)) is not None
    }
    return sizes.pop() if len(sizes) == 1 else None


def picture_under(origin: Origin, axes: Axes) -> np.ndarray | None:
    """[C, H, W], or None if the first transform was given something else, such as a path."""
    with suppress(UserError, TypeError):
        return one_image(origin.picture, Axes(wanted=axes.wanted, remembered=axes.given), "")
    return None


def _arrays(dataset: Traced, row: int, axes: Axes, role: str) -> tuple[np.ndarray, np.ndarray | None]:
    item, origin = dataset.with_origin(int(row))
    return one_image(image_of(item, role), axes, role), picture_under(origin, axes)


def _is_repeated(
    image: np.ndarray, origin: Origin, steps: tuple[Step, ...], normalised: Scale | None, as_stored: bool, axes: Axes
) -> bool:
    if (under := picture_under(origin, axes)) is None:
        return False
    if under.dtype != np.uint8 and np.array_equal(image, under, True):
        return not (steps or normalised)
    scale = BYTES if under.dtype == np.uint8 else FRACTIONS
    if len(under) not in (1, 3) or len(image) not in (1, 3) or scale.why_not_for(under):
        return False
    if origin.file and scale == BYTES:
        picture = read_as_stored(origin.file) if as_stored else read_image(origin.file)
    else:
        own = one_image(origin.picture, axes, "", as_stored) if isinstance(origin.picture, Image.Image) else under
        picture = as_picture(scale.to_bytes(own))
    ours = as_bytes(reduce(lambda done, step: step.apply(done), steps, picture), len(image)) / 255
    theirs = (normalised or (BYTES if image.max() > 2 or image.dtype == np.uint8 else FRACTIONS)).fractions(image)
    return ours.shape == theirs.shape and np.abs(ours - theirs).max() <= _TOLERANCE


def _read(transforms: list[Any]) -> tuple[tuple[Step, ...], Scale | None]:
    """Any other transform is taken to change nothing, which the check on a sample then confirms or refutes."""
    steps, normalised = [], None
    for each in (step for transform in transforms for step in _flattened(transform)):
        name = _name(each)
        if name == "Resize" and each.size:
            kind = str(getattr(each.interpolation, "name", each.interpolation)).lower().removesuffix("_exact")
            known: Any = kind if kind in get_args(Step.__annotations__["filter"]) else "bilinear"
            steps.append(Step("resize", _sides(each.size), known))
        elif name == "CenterCrop":
            steps.append(Step("centre_crop", _sides(each.size)))
        elif name == "Pad" and (margin := _sides(each.padding)[:1]) > (0,):
            steps.append(Step("pad", margin))
        elif name == "Grayscale":
            steps.append(Step("grey"))
        elif name == "Normalize":
            mean, std = np.broadcast_arrays(*(np.asarray(part, float).ravel() for part in (each.mean, each.std)))
            normalised = Scale(tuple((-mean / std).tolist()), tuple(((1 - mean) / std).tolist()), "normalised")
    return tuple(steps), normalised


def _sides(size: Any) -> tuple[int, ...]:
    return tuple(map(int, np.atleast_1d(size)))


def _without_randomness(transform: Any) -> Any:
    """A random crop becomes one at the centre, and torchvision's other random transforms are left out."""
    steps = list(_flattened(transform))
    if not (random := [step for step in steps if _is_random(step)]):
        return transform
    package, kept = sys.modules[type(random[0]).__module__.rpartition(".")[0]], []
    for step in steps:
        if _name(step) == "RandomResizedCrop":
            kept.append(package.Resize(max(step.size), step.interpolation))
        if _name(step) in ("RandomResizedCrop", "RandomCrop"):
            kept.append(package.CenterCrop(step.size))
        elif step not in random:
            kept.append(step)
    return package.Compose(kept or [package.Lambda(lambda image: image)])


def _is_random(step: Any) -> bool:
    """People also use these to flip or turn every image, with `p=1` or a single angle."""
    name, degrees = _name(step), getattr(step, "degrees", None)
    if (getattr(step, "p", None) == 1 and name.endswith(_FIXED_WHEN_APPLIED)) or (
        name == "RandomRotation" and degrees and degrees[0] == degrees[1]
    ):
        return False
    return name.startswith("Rand") or name in _ALSO_RANDOM


def _flattened(transform: Any) -> Iterator[Any]:
    if _name(transform) == "Compose" or isinstance(transform, nn.Sequential):
        for step in getattr(transform, "transforms", transform):
            yield from _flattened(step)
    elif transform is not None:
        yield transform


def _name(step: Any) -> str:
    return type(step).__name__ if type(step).__module__.startswith("torchvision.") else ""
