"""What tells an image from the others: for finding its copies, and for knowing it when it is offered again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capsmodels.data.images.preparation import with_channels
from capsmodels.data.images.scale import Scale
from capsmodels.data.images.thumbnails import SIDE, describe, hashed


class Fingerprints(NamedTuple):
    signatures: np.ndarray  # uint64 [N]
    thumbnails: np.ndarray  # uint8 [N, SIDE, SIDE]. They are blank for what is no picture.
    sides: np.ndarray  # [N], the shorter

    def take(self, rows: slice) -> "Fingerprints":
        return Fingerprints(*(part[rows] for part in self))

    @staticmethod
    def joined(parts: Sequence["Fingerprints"]) -> "Fingerprints":
        return Fingerprints(*map(np.concatenate, zip(*parts, strict=True)))


def of_pictures(pictures: np.ndarray) -> Fingerprints:
    """From uint8 [N, C, H, W]."""
    thumbnails, signatures = describe(with_channels(pictures, 1)[:, 0])
    return Fingerprints(signatures, thumbnails, np.full(len(pictures), min(pictures.shape[2:])))


def of_values(arrays: np.ndarray) -> Fingerprints:
    """From [N, C, H, W]. Only arrays that are equal in float32 share a signature."""
    plain = (arrays.astype(np.float32) + 0).astype("<f4", order="C")  # The sum turns -0 into 0.
    signatures = np.array([hashed(repr(each.shape).encode() + each.tobytes()) for each in plain], np.uint64)
    return Fingerprints(signatures, np.zeros((len(arrays), SIDE, SIDE), np.uint8), np.ones(len(arrays), int))


def rounded(pixels: np.ndarray) -> np.ndarray:
    """Fractions as the nearest bytes. Bytes stay as they are."""
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels * 255).clip(0, 255).astype(np.uint8)


def prepared_signatures(fractions: np.ndarray, are_pictures: bool, scale: Scale | None) -> np.ndarray:
    """Of a model's input, [N, C, H, W] between black at 0 and white at 1, whatever form it was given in."""
    if are_pictures:
        return of_pictures(rounded(fractions)).signatures
    return of_values(np.rint(fractions * scale.high) if scale and scale.high >= 255 and scale.is_usual else fractions)[
        0
    ]
