"""Whether training arrays are pictures, and which scale they are on. `fit` and the pipeline both ask here."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from capsmodels.common.shapes import is_a_signal
from capsmodels.data.images.scale import BYTES, FRACTIONS, Scale, extent_of, find_scale
from capsmodels.data.layout import has_the_shape_of_a_picture, were_bytes
from capsmodels.errors import UserError

Kind = Literal["pictures", "values"]
_NEARLY_ALL = 0.95


def kind_and_scale(
    sample: Sequence[np.ndarray], everything: Iterable[np.ndarray], kind: Kind | None, key: str = "kind"
) -> tuple[bool, Scale]:
    """Whether these arrays, each [C, H, W], are pictures, and their scale.

    `everything` is read only if the sample is neither bytes nor fractions, since a rare value may then widen the scale.
    """
    have_the_shape = all(has_the_shape_of_a_picture(image.shape) for image in sample)
    if kind == "pictures" and not have_the_shape:
        shape = "×".join(map(str, sample[0].shape))
        raise UserError(f"{key}: pictures have 1 or 3 channels and two sides, and these are {shape}. Leave it out.")
    if all(min(image.shape[1:]) == 1 for image in sample):
        return False, measured_scale(everything)
    may_be_pictures = have_the_shape and kind != "values"
    if not (others := [image for image in sample if image.dtype != np.uint8]):
        return may_be_pictures, FRACTIONS if max(image.max() for image in sample) == 1 else BYTES
    if may_be_pictures and find_scale(list(map(extent_of, others)), FRACTIONS) == FRACTIONS:
        return True, FRACTIONS

    extents, extremes = zip(*((extent_of(e), _extremes(e)) for e in everything if e.dtype != np.uint8), strict=True)
    scale, are_whole = find_scale(extents, FRACTIONS), all(each.are_whole for each in extents)
    are_pixels = are_whole or scale == FRACTIONS or (scale == BYTES and max(each.largest for each in extents) > 127)
    if may_be_pictures and (are_pixels or kind == "pictures" or _channels_were_bytes(others)):
        return True, scale if scale.kind == "pixels" or are_whole else _between(extremes)
    return False, scale if are_pixels and scale.is_usual else _between(extremes)


def notice_of_no_pictures(shape: tuple[int, ...], key: str = "`kind`") -> str:
    remedy = f" If they are pictures, set {key} to pictures." if has_the_shape_of_a_picture(shape) else ""
    shift = "does not apply."
    if is_a_signal(shape):
        shift = "moves them in time. If that axis is not time, set it to 0."
    return (
        f"These arrays of {'×'.join(map(str, shape))} are not taken for pictures. They keep their values and their "
        f"shape, only identical ones are copies, and augment.shift {shift}{remedy}"
    )


def measured_scale(images: Iterable[np.ndarray]) -> Scale:
    """From each channel's lowest value to its highest."""
    return _between(list(map(_extremes, images)))


def are_signed(sample: Sequence[np.ndarray]) -> bool:
    return bool(np.mean([image.min() < 0 for image in sample]) >= _NEARLY_ALL)


def normalisation(of_each: np.ndarray, are_pictures: bool) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation between black at 0 and white at 1, from each image's `moments`.

    Models divide by the deviation. So a picture's is at least one grey level, and a constant channel's is 1.
    """
    means, mean_squares = of_each.mean(0)
    if are_pictures:
        deviations = np.sqrt(np.maximum(mean_squares - means**2, 1))
        return (means / 255).round(6).tolist(), (deviations / 255).round(6).tolist()
    deviations = np.sqrt(np.maximum(mean_squares - means**2, 0))
    return means.astype(np.float32).tolist(), np.where(deviations > 1e-7, deviations, 1).astype(np.float32).tolist()


def moments(values: np.ndarray) -> np.ndarray:
    """[N, 2, C]: the mean of each channel's values, and of their squares. A picture's are given as bytes.

    Those of bytes come from whole sums, so that they are the same on any processor.
    """
    narrow, total = (np.uint16, np.int64) if values.dtype == np.uint8 else (np.float64, np.float64)
    wide = values.reshape(*values.shape[:2], -1).astype(narrow, order="C")
    return np.stack([each.sum(2, dtype=total) for each in (wide, np.square(wide))], axis=1) / wide.shape[2]


def _channels_were_bytes(images: Sequence[np.ndarray]) -> bool:
    """True of normalised pictures, which are told from measurements in this way."""
    alike = [image.reshape(len(image), -1) for image in images if len(image) == len(images[0])]
    return all(map(were_bytes, np.concatenate(alike, axis=1)))


def _extremes(image: np.ndarray) -> np.ndarray:
    """[2, C]. An image with NaN or infinity is refused later, by its number."""
    return np.nan_to_num([image.min((1, 2)), image.max((1, 2))], posinf=0, neginf=0).astype(np.float32)


def _between(extremes: Sequence[np.ndarray]) -> Scale:
    lows, highs = np.stack(np.broadcast_arrays(*extremes) if len({e.shape for e in extremes}) > 1 else extremes, axis=1)
    return Scale.between(lows.min(0), highs.max(0))
