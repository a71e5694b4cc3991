"""Which stored values are black and white.

One scale serves a whole data set. Stretching each image to its own range would erase differences between images.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from capsmodels.errors import UserError

WHITES = (1, 255, 1023, 4095, 16383, 65535)  # Fractions, and 8, 10, 12, 14 and 16 bits.
OVERSHOOT = 1.25  # Resizing floats leaves values this far past white.
NEARLY_BLACK = 1 / 16  # of white
OTHER_SCALE = 8  # Two sets are on different scales if their typical images differ by this factor.
_SATURATED = 65535  # Hot pixels and burnt-in text, whatever the depth. It is white on every scale.
PADDING = -32768  # Outside a CT scanner's field of view. It is black on every scale.
_STRAY_SHARE, _STRAY_PIXELS, _STRAY_IMAGES = 0.001, 4, 0.02
_MOST_ABOVE, _MOST_BELOW = 0.05, 0.01  # The share of an image's pixels, and their mean depth below black.


class BadImage(UserError):
    """An image that is missing, cannot be read whole, or is on another scale than the rest."""


@dataclass(frozen=True)
class Scale:
    """`black` and `white` hold one value, or one a channel.

    `pixels` start at 0. `normalised` ends are those of a known `Normalize`. `measured` ends are only as far as the
    training values reached, so they do not say what a byte would have become.
    """

    black: tuple[float, ...]
    white: tuple[float, ...]
    kind: Literal["pixels", "normalised", "measured"]

    @classmethod
    def up_to(cls, white: float) -> "Scale":
        return cls((0.0,), (float(white),), "pixels")

    @classmethod
    def of_bits(cls, bit_depth: int) -> "Scale":
        return cls.up_to(2**bit_depth - 1)

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Scale":
        """From each channel's extremes. A constant channel gets a width, since values are divided by it."""
        low, high = np.array([low, high], np.float32).reshape(2, -1)
        return cls(tuple(low.tolist()), tuple(np.where(high > low, high, low + 1 + abs(low)).tolist()), "measured")

    @property
    def low(self) -> float:
        return min(self.black)

    @property
    def high(self) -> float:
        return max(self.white)

    @property
    def is_usual(self) -> bool:
        """Fractions, or 8 to 16 bits. A model takes such images in [0, 1]."""
        return self.kind == "pixels" and (self.high == 1 or self.high >= 255)

    @property
    def ends(self) -> np.ndarray:
        """float32 [2, C or 1, 1, 1]."""
        return np.array([self.black, self.white], np.float32)[..., None, None]

    def fractions(self, values: np.ndarray) -> np.ndarray:
        """[..., C, H, W] as float32, with black at 0 and white at 1."""
        black, white = self.ends
        return (values.astype(np.float32) - black) / (white - black)

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """[..., C, H, W] as uint8. What lies beyond black or white is clipped."""
        if self.kind != "pixels":
            return FRACTIONS.to_bytes(self.fractions(values))
        if values.dtype == np.uint8 and self == BYTES:
            return values
        if not (values.min() >= 0 and values.max() <= self.high):
            values = values.astype(np.float64).clip(0, self.high)
        if self.high > 255:
            return (values.astype(np.uint16) >> (bit_depth_of(self.high) - 8)).astype(np.uint8)
        return np.rint(values * np.float32(255 / self.high)).astype(np.uint8)

    def why_not_for(self, image: np.ndarray) -> str | None:
        """None for an image on this scale, which allows for stray pixels and a small overshoot."""
        low, high = float(image.min()), float(image.max())
        if low >= self.low and high <= self.high:
            return None
        if math.isfinite(low) and math.isfinite(high):
            fractions = self.fractions(image)
            above = np.count_nonzero((fractions > OVERSHOOT) & (image != np.int32(_SATURATED)))
            below = -(fractions.clip(-1, 0) * (image != np.int32(PADDING))).mean()
            if above <= max(1, _MOST_ABOVE * image.size) and below <= _MOST_BELOW:
                return None
        return f"its values run from {low:g} to {high:g}, outside {self.low:g} to {self.high:g}"

    def checked_bytes(self, image: np.ndarray) -> np.ndarray:
        if reason := self.why_not_for(image):
            has_depth = self.kind == "pixels" and self.high >= 255 and image.min() >= 0
            raise BadImage(f"{reason}; rescale it{', or set the bit depth' if has_depth else ''}")
        return self.to_bytes(image)


FRACTIONS, BYTES, SIXTEEN_BITS = Scale.up_to(1), Scale.of_bits(8), Scale.of_bits(16)


def bit_depth_of(white: float) -> int:
    return max(8, math.ceil(math.log2(white)))


class Extent(NamedTuple):
    """How far one image's values reach. Zeros, padding and saturated pixels have no say."""

    smallest: float
    largest: float
    lit: int  # Pixels above zero.
    above: tuple[int, ...]  # Pixels too large for each of WHITES.
    depth: float  # How far its pixels lie below zero, on average.
    are_whole: bool
    are_floats: bool


def extent_of(values: np.ndarray) -> Extent:
    floats = values.astype(np.float32)
    shown = floats[(floats != 0) & (floats != _SATURATED) & (floats != PADDING) & np.isfinite(floats)]
    smallest, largest = (float(shown.min()), float(shown.max())) if shown.size else (0.0, 0.0)
    are_whole = values.dtype.kind != "f" or bool((shown == shown.round()).all())
    limits = (white * (1 if are_whole else OVERSHOOT) for white in WHITES)
    above = tuple(int(np.count_nonzero(shown > limit)) if largest > limit else 0 for limit in limits)
    negative = shown[shown < 0] if smallest < 0 else shown[:0]
    depth = -float(negative.sum()) / values.size
    return Extent(smallest, largest, shown.size - negative.size, above, depth, are_whole, values.dtype.kind == "f")


def find_scale(extents: Sequence[Extent], otherwise: Scale) -> Scale:
    """Of training pictures: a scale of pixels if they fit one, and else the range that they occupy."""
    if not (shown := [extent for extent in extents if extent.largest or extent.smallest]):
        return otherwise
    white, stray = _white(shown), int(_STRAY_IMAGES * len(shown))
    lows, highs = sorted(each.smallest for each in shown), sorted(each.largest for each in shown)
    low, high = lows[stray], highs[-1 - stray]
    is_signed = np.median(lows) < (1 - OVERSHOOT) * white or max(each.depth for each in shown) > _MOST_BELOW * white
    are_bytes = white <= 255 and all(each.are_whole for each in shown)
    narrow = white / 4 if white >= 255 else white * NEARLY_BLACK
    has_offset = not are_bytes and high - low <= min(low, narrow)
    is_too_high = np.median(highs) > white and low > white / 4  # Resizing overshoots only beside something dark.
    if is_signed or has_offset or is_too_high:
        return Scale.between(np.array(low), np.array(high))
    return Scale.up_to(white)


def _white(extents: Sequence[Extent]) -> float:
    """The smallest usual white that all but a few stray pixels fit under. Values that fit none well get their own."""
    lit, largest = sum(extent.lit for extent in extents), max(extent.largest for extent in extents)
    strays = min(max(_STRAY_PIXELS, _STRAY_SHARE * lit), lit / 2)
    above = np.sum([extent.above for extent in extents], axis=0)
    white = next((white for white, count in zip(WHITES, above, strict=True) if count <= strays), WHITES[-1])
    if white <= 255 and 0 < largest <= 2 ** math.ceil(math.log2(white)) * NEARLY_BLACK:
        return 2.0 ** math.ceil(math.log2(largest))
    return white


def typical_reach(extents: Sequence[Extent], scale: Scale) -> float:
    """How far the median image rises above zero, or above its lowest value if zero is not black. Blanks say nothing."""
    reaches = (each.largest - (0 if scale.kind == "pixels" else each.smallest) for each in extents)
    return float(np.median([reach for reach in reaches if reach > 0] or [0]))


def are_on_two_scales(reach: float, other_reach: float, factor: float = OTHER_SCALE) -> bool:
    return bool(reach and other_reach) and not 1 / factor < reach / other_reach < factor


def why_mixed(extents: Sequence[Extent], scale: Scale, name_of: Callable[[int], str]) -> str | None:
    """None unless a few of these pictures set the scale, and leave most of the others nearly black."""
    typical = typical_reach(extents, scale)
    if not (scale.is_usual and scale != FRACTIONS and 0 < typical <= scale.high * NEARLY_BLACK):
        return None
    brightest = max(range(len(extents)), key=lambda index: extents[index].largest)
    return (
        f"the images are on different scales. Half of them stay under {typical:g}, and {name_of(brightest)} reaches "
        f"{extents[brightest].largest:g}."
    )


def refuse_nearly_black(largest: float, scale: Scale, role: str) -> None:
    """For images that are to be read on a trained model's scale."""
    if scale.kind == "pixels" and scale != FRACTIONS and 0 < largest <= scale.high * NEARLY_BLACK:
        raise UserError(
            f"{role}: no pixel is above {largest:g}, and the model takes {scale.high:g} for white, so every image "
            "would be nearly black. Rescale them, or give the bit depth of files with --bit-depth (bit_depth)."
        )
