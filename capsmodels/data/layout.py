"""Which axis of an array is which. Everything becomes [N, C, H, W], and a signal is an image one row high."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image, ImageOps

from capsmodels.data.images.preparation import Shape
from capsmodels.data.images.reading import to_rgb
from capsmodels.errors import UserError

Layout = Literal["NCHW", "NHWC", "NHW", "NCL", "NLC", "NL"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
FEW_CHANNELS, MOST_OBLONG, BYTE_LEVELS = 4, 8, 256
SAMPLED = 256


def as_array(values: Any, role: str) -> np.ndarray:
    if hasattr(values, "detach"):  # A tensor. The stage `prepare` runs without torch.
        values = values.detach().cpu()
        return (values.float() if "bfloat16" in str(values.dtype) else values).numpy()
    try:
        return np.asarray(values)
    except ValueError:
        raise UserError(f"{role}: its entries differ in length. Give them all one shape.") from None


def sample_positions(count: int, wanted: int | None = None) -> np.ndarray:
    """The positions of a sample, from all over a data set."""
    return np.unique(np.linspace(0, count - 1, min(count, wanted or SAMPLED)).round().astype(int))


def were_bytes(values: np.ndarray) -> bool:
    """Whether they take no more levels than bytes do, however they have been scaled since. Measurements take more."""
    levels = np.unique(values)
    return len(levels) <= min(BYTE_LEVELS, values.size / 2) or np.isin(levels, range(BYTE_LEVELS)).all().item()


def has_the_shape_of_a_picture(shape: tuple[int, ...]) -> bool:
    return shape[0] in (1, 3) and min(shape[1:]) > 1


def shape_in(layout: Layout, shape: tuple[int, ...]) -> Shape:
    sizes = dict(zip(layout.replace("L", "W"), shape, strict=True))
    return sizes.get("C", 1), sizes.get("H", 1), sizes["W"]


@dataclass(frozen=True)
class Axes:
    """All that is known of an array's axes beforehand."""

    given: Layout | None = None
    wanted: tuple[Shape, ...] = ()  # by a model
    remembered: Layout | None = None  # from its training
    key: str = "layout"  # the argument that settles it

    def arranged(self, values: np.ndarray, role: str) -> np.ndarray:
        """A view, [N, C, H, W]."""
        layout = self.layout_of(values, role)
        if values.ndim < len(layout):
            values = values.reshape(-1, *self._flat_size(values.shape[1]) or ())
        order = [layout.index(axis) for axis in "NCHWL" if axis in layout]
        return values.transpose(order).reshape(len(values), *shape_in(layout, values.shape))

    def settled_by(self, values: np.ndarray, role: str) -> "Axes":
        return replace(self, given=self.layout_of(values, role))

    def layout_of(self, values: np.ndarray, role: str) -> Layout:
        """Rows that each hold a flat grey picture are NHW."""
        if values.dtype.kind not in "buif":
            text = "Text is not supported. " if values.dtype.kind in "SU" else ""
            raise UserError(
                f"{role}: expected numbers, but got {values.dtype}. {text}Give arrays, tensors or PIL images."
            )
        fitting = [layout for layout in LAYOUTS if len(layout) == values.ndim]
        if not fitting or 0 in values.shape[1:]:
            remedy = (
                "Volumes and videos are not supported: give slices or frames." if values.ndim == 5 else "Reshape it."
            )
            raise UserError(f"{role}: its shape {list(values.shape)} is none of {', '.join(LAYOUTS)}. {remedy}")
        is_flat = values.ndim == 2 and self._flat_size(values.shape[1]) is not None
        if self.given and (self.given in fitting or (is_flat and self.given == "NHW")):
            return self.given
        if self.given:
            raise UserError(f"{role}: its shape is {list(values.shape)}, but {self.key} is {self.given}. Correct one.")
        if values.ndim == 2:
            return self._of_rows(values, is_flat, role)
        if len(best := self.likeliest(values.shape)) > 1:
            choices = " or ".join(f"{layout} ({_in_words(shape_in(layout, values.shape))})" for layout in best)
            raise UserError(f"{role}: its shape {list(values.shape)} could be {choices}. Say which in `{self.key}`.")
        return best[0]

    def likeliest(self, shape: tuple[int, ...]) -> list[Layout]:
        """The reading that gives a model its shape, or else the most plausible ones."""
        shapes = {layout: shape_in(layout, shape) for layout in LAYOUTS if len(layout) == len(shape)}
        if exact := [layout for layout in shapes if shapes[layout] in self.wanted]:
            return [self.remembered if self.remembered in exact else exact[0]]
        possible = [layout for layout in shapes if self._could_be_resized(shapes[layout])] or list(shapes)
        votes = {layout: _plausibility(layout, shapes[layout]) for layout in possible}
        return [layout for layout in possible if votes[layout] == max(votes.values())]

    def is_one_image(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape is one image, and no batch."""
        if len(shape) == 1:
            return shape != (0,)
        if self.given:
            return len(shape) == len(self.given) - 1 and not (len(shape) == 2 and self._are_rows(shape))
        for is_one, whole in ((False, shape), (True, (1, *shape))):
            if any(shape_in(layout, whole) in self.wanted for layout in LAYOUTS if len(layout) == len(whole)):
                return is_one
        if len(shape) == 3:
            return not {shape[0], shape[2]}.isdisjoint({1, 3})
        return len(shape) == 2 and not self._are_rows(shape)

    def _are_rows(self, shape: tuple[int, ...]) -> bool:
        return any(math.prod(wanted) == shape[1] or wanted[:2] == (1, 1) for wanted in self.wanted)

    def _could_be_resized(self, shape: Shape) -> bool:
        return any(
            (shape[1] == 1) == (wanted[1] == 1) and (shape[0] == wanted[0] or {shape[0], wanted[0]} == {1, 3})
            for wanted in self.wanted
        )

    def _flat_size(self, length: int) -> tuple[int, int] | None:
        sizes = [*(shape[1:] for shape in self.wanted if shape[1] > 1), (math.isqrt(length),) * 2]
        return next(((height, width) for height, width in sizes if height * width == length), None)

    def _of_rows(self, values: np.ndarray, is_flat: bool, role: str) -> Layout:
        if self.wanted:
            return "NHW" if is_flat and self.wanted[0][1] > 1 else "NL"
        length, sample = values.shape[1], values[sample_positions(len(values))]
        are_pixels = were_bytes(sample) and sample.min() >= 0
        if is_flat == are_pixels:
            return "NHW" if is_flat else "NL"
        pictures = f"set `{self.key}` to NHW" if is_flat else "give them their shape"
        if self.key != "layout" and not is_flat:
            side = math.isqrt(length // 3)
            colour = f"[{side}, {side}, 3] for R G B R G B…, or [3, {side}, {side}] if all the red comes first"
            pictures = f"set data.pixel_shape to {colour if 3 * side**2 == length else '[height, width]'}"
        raise UserError(
            f"{role}: rows of {length:,} values could be signals or flat pictures. For signals set `{self.key}` to NL. "
            f"For pictures {pictures}."
        )


def _plausibility(layout: Layout, shape: Shape) -> int:
    """A vote for few channels, and one for a square."""
    channels, height, width = shape
    if layout == "NHW":
        short, long = sorted((height, width))
        return 2 * (short == long or (short > FEW_CHANNELS and long <= MOST_OBLONG * short))
    return (channels <= FEW_CHANNELS) + (height == width > 1)


def _in_words(shape: Shape) -> str:
    channels, height, width = shape
    size = f"{width} steps" if height == 1 else f"{height}×{width}"
    return f"{channels} channel{'' if channels == 1 else 's'} of {size}"


def one_image(image: Any, axes: Axes, role: str, as_stored: bool = False) -> np.ndarray:
    """[C, H, W]. A PIL image is shown as a viewer would: upright and on white, unless it is taken `as_stored`."""
    if not isinstance(image, Image.Image):
        return axes.arranged(as_array(image, role)[None], role)[0]
    image = ImageOps.exif_transpose(image) if image.info.get("exif") and not as_stored else image
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "F") and not image.mode.startswith("I"):
        image = image.convert("RGB") if as_stored else to_rgb(image)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
