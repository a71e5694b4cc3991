"""How a picture is brought to one size and one number of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field

# A chosen size suits every model: none needs more than the smallest, and CapsNet grows fast past the largest.
SMALLEST_SIDE, LARGEST_SIDE = 28, 64
_RESAMPLING = Image.Resampling.BICUBIC
_LUMA = np.array([19595, 38470, 7471], dtype=np.uint32)  # ITU-R BT.601, in 65536ths.

Fit = Literal["pad", "crop", "stretch"]
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Step:
    """One of a `Dataset`'s transforms, as torchvision defines it. A single size is the shorter side, or the margin."""

    name: Literal["resize", "centre_crop", "pad", "grey"]
    size: Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(min_length=1, max_length=2)] = (1,)
    filter: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"

    def apply(self, picture: Image.Image) -> Image.Image:
        height, width = self.size[0], self.size[-1]
        if self.name == "grey":
            return picture.convert("L").convert("RGB")
        if self.name == "pad":
            return ImageOps.expand(picture, self.size[0])
        if self.name == "centre_crop":
            spare = picture.width - width, picture.height - height
            left, top = (round(each / 2) if each > 0 else -(-each // 2) for each in spare)
            return picture.crop((left, top, left + width, top + height))
        if len(self.size) == 1:
            width, height = (int(self.size[0] * side / min(picture.size)) for side in picture.size)
        return picture.resize((width, height), Image.Resampling[self.filter.upper()])


def resized(picture: Image.Image, height: int, width: int, fit: Fit) -> Image.Image:
    size = (width, height)
    if picture.size == size:
        return picture
    if fit == "stretch":
        return picture.resize(size, _RESAMPLING)
    if fit == "crop":
        return ImageOps.fit(picture, size, _RESAMPLING)
    # ImageOps.pad rounds the short side of a thin strip to nothing.
    own, canvas = _size_within(picture.size, size), Image.new("RGB", size)
    canvas.paste(picture.resize(own, _RESAMPLING), ((width - own[0]) // 2, (height - own[1]) // 2))
    return canvas


def have_equal_proportions(size: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Then it makes no difference whether a picture is padded, cropped or stretched."""
    return _size_within(size, wanted) == wanted


def _size_within(size: tuple[int, ...], bounds: tuple[int, ...]) -> tuple[int, int]:
    zoom = min(bounds[0] / size[0], bounds[1] / size[1])
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def sensible_size(sizes: Sequence[tuple[int, ...]], backbone_side: int | None = None) -> tuple[int, int]:
    """The median of these (height, width), brought within the bounds. A backbone is given up to its own side."""
    height, width = np.median(sizes or [(SMALLEST_SIDE, SMALLEST_SIDE)], axis=0)
    # A backbone's side is for the shorter one, as it was in that network's training.
    largest = max(LARGEST_SIDE / max(height, width), (backbone_side or 0) / min(height, width))
    zoom = min(max(1, SMALLEST_SIDE / min(height, width)), largest)
    return max(SMALLEST_SIDE, round(height * zoom)), max(SMALLEST_SIDE, round(width * zoom))


def as_picture(pixels: np.ndarray) -> Image.Image:
    """uint8 [C, H, W] as an RGB picture."""
    return Image.fromarray(with_channels(pixels, 3).transpose(1, 2, 0))


def as_bytes(picture: Image.Image, channels: int) -> np.ndarray:
    """An RGB picture as uint8 [C, H, W]."""
    return with_channels(np.asarray(picture).transpose(2, 0, 1).copy(), channels)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """uint8 [..., C, H, W] as grey or as colour. Grey survives the trip through colour unchanged."""
    if pixels.shape[-3] == channels:
        return pixels
    if pixels.shape[-3] == 3:
        return (((pixels * _LUMA[:, None, None]).sum(-3, np.uint32, keepdims=True) + 0x8000) >> 16).astype(np.uint8)
    grey = pixels if pixels.shape[-3] == 1 else pixels.mean(-3, keepdims=True).astype(np.uint8)
    return grey.repeat(channels, axis=-3)
