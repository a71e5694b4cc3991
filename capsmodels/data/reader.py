"""Reads images in memory as a description says. It decides nothing about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsmodels.data import fingerprints
from capsmodels.data.datasets import Origin
from capsmodels.data.description import Description
from capsmodels.data.examples import Examples, Images
from capsmodels.data.fingerprints import Fingerprints
from capsmodels.data.images.preparation import Shape, as_picture
from capsmodels.data.images.scale import BYTES, FRACTIONS, NEARLY_BLACK, Scale, extent_of
from capsmodels.data.pixels import as_pixels
from capsmodels.data.transforms import picture_under
from capsmodels.errors import UserError

_LARGEST_FLOAT = np.finfo(np.float32).max


class Chunk(NamedTuple):
    """Some images, read and prepared."""

    positions: np.ndarray
    names: Sequence[str]
    pixels: Tensor
    fingerprints: Fingerprints | None  # of the pictures as they came
    labels: Sequence[Any] = ()  # those that a data set's items bring
    origins: Sequence[Origin] = ()
    stored: Images | None = None  # None for files
    are_plain_bytes: bool = False  # Whether `stored` is one array, and the pixels are that divided by 255.


@dataclass(frozen=True)
class Reader:
    examples: Examples
    description: Description
    shape: Shape  # the model's, which may be a larger canvas
    of_bytes: Scale
    of_others: Scale
    need_steps: bool = False  # Whether its bytes have yet to go through the transforms of training.

    @staticmethod
    def of_new(examples: Examples, description: Description, shape: Shape) -> "Reader":
        """For any images but those that the description was made from."""
        examples, role = replace(examples, as_stored=description.as_stored), examples.role
        largest = max((image.max() for image in examples.sample if image.dtype == np.uint8), default=None)
        extents = [extent_of(image) for image in examples.sample if image.dtype != np.uint8]
        of_others = description.scale_of(extents, role) if extents else description.scale or FRACTIONS
        if largest is None:
            return Reader(examples, description, shape, BYTES, of_others)
        need_steps = description.steps != () and examples.are_untouched
        return Reader(examples, description, shape, description.scale_of_bytes(largest, role), of_others, need_steps)

    def __len__(self) -> int:
        return len(self.examples)

    def subset(self, positions: np.ndarray) -> "Reader":
        return replace(self, examples=self.examples.subset(positions))

    def scale_for(self, stored: np.ndarray) -> Scale:
        return self.of_bytes if stored.dtype == np.uint8 else self.of_others

    def is_prepared(self, image: np.ndarray) -> bool:
        """Whether it needs nothing but to be scaled."""
        if image.dtype == np.uint8:
            return image.shape == self.shape and not self.need_steps
        return image.shape == self.shape and not self.description.in_bytes

    def pixels(self, positions: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        return self._pixels(self.examples.images(positions), device)

    def chunks(self, size: int, surveyed: bool) -> Iterator[Chunk]:
        """Only `surveyed` chunks have labels and fingerprints."""
        for start in range(0, len(self), size):
            positions = np.arange(start, min(start + size, len(self)))
            images, labels, origins = self.examples.entries(positions, surveyed)
            self._refuse_what_is_not_finite(images, start)
            names = [origin.file for origin in origins] or [None] * len(positions)
            yield Chunk(
                positions,
                [name or f"image {position}" for name, position in zip(names, positions.tolist(), strict=True)],
                self._pixels(images, "cpu"),
                self._fingerprints(images, origins) if surveyed else None,
                labels,
                [replace(origin, picture=None, transforms=[]) for origin in origins],
                images,
                isinstance(images, np.ndarray) and images.dtype == np.uint8 and self._takes_as_it_is(images[0]),
            )

    def _takes_as_it_is(self, image: np.ndarray) -> bool:
        return self.description.are_pictures and self.of_bytes == BYTES and self.is_prepared(image)

    def _pixels(self, images: Images, device: torch.device | str) -> Tensor:
        is_uniform = isinstance(images, np.ndarray) or len({(image.shape, image.dtype) for image in images}) == 1
        if is_uniform and self.is_prepared(images[0]):
            return self._scaled(np.asarray(images), device)
        return torch.stack([self._prepared(image) for image in images]).to(device)

    def _scaled(self, stored: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        plain = np.require(stored, stored.dtype.newbyteorder("="), "W")
        plain = plain if min(plain.strides) >= 0 else plain.copy()
        return as_pixels(torch.from_numpy(plain).to(device), self.scale_for(stored), self.description.are_pictures)

    def _prepared(self, image: np.ndarray) -> Tensor:
        description, role, scale = self.description, self.examples.role, self.scale_for(image)
        if self.is_prepared(image):
            return self._scaled(image)
        if image.shape == self.shape and image.dtype != np.uint8:
            # Values that bytes cannot hold stay as they are, for the model to refuse if they are too far out.
            return self._scaled(image) if scale.why_not_for(image) else torch.from_numpy(scale.to_bytes(image)) / 255
        if not description.are_pictures or not {len(image), self.shape[0]} <= {1, 3}:
            found, wanted = ("×".join(map(str, shape)) for shape in (image.shape, self.shape))
            raise UserError(f"{role}: an image is {found}, and the model takes {wanted}. Convert it, or set `layout`.")
        if reason := scale.why_not_for(image):
            raise UserError(f"{role}: an image cannot be resized, as {reason}. Scale it as in training.")
        # Floats are what an unknown transform gave, if its output had to be resized in training too.
        are_outputs = not self.need_steps if image.dtype == np.uint8 else description.steps is None and description.fit
        description = replace(description, steps=()) if are_outputs else description
        picture = as_picture(scale.to_bytes(image))
        return torch.from_numpy(description.prepare(picture, self.shape, f"{role}: an image")) / 255

    def _refuse_what_is_not_finite(self, images: Images, start: int) -> None:
        def is_finite(values: np.ndarray) -> bool:
            return values.dtype.kind != "f" or np.abs([values.min(), values.max()]).max() <= _LARGEST_FLOAT

        if isinstance(images, np.ndarray) and is_finite(images):
            return
        for number, image in enumerate(images, start):
            if not is_finite(image):
                remedy = "Replace those values, or leave such images out."
                raise UserError(f"{self.examples.role}: image {number} holds NaN or infinity. {remedy}")

    def _fingerprints(self, images: Images, origins: Sequence[Origin]) -> Fingerprints:
        if isinstance(images, np.ndarray):
            return self._identified(images, self.scale_for(images))
        found = []
        for number, image in enumerate(images):
            under = picture_under(origins[number], self.examples.axes) if origins else None
            if under is None or (under.dtype == image.dtype and np.array_equal(under, image)):
                found.append(self._identified(image[None], self.scale_for(image)))
            else:
                found.append(self._identified(under[None], self._scale_under(under)))
        return Fingerprints.joined(found)

    def _scale_under(self, picture: np.ndarray) -> Scale | None:
        """Of what went into a transform. None if no scale that is known here would leave it any detail."""
        if picture.dtype == np.uint8:
            return BYTES
        fitting = (scale for scale in (FRACTIONS, self.of_others) if not scale.why_not_for(picture))
        return next((scale for scale in fitting if np.ptp(scale.fractions(picture)) > NEARLY_BLACK), None)

    def _identified(self, images: np.ndarray, scale: Scale | None) -> Fingerprints:
        if scale and self.description.are_pictures:
            return fingerprints.of_pictures(scale.to_bytes(images))
        return fingerprints.of_values(images)
