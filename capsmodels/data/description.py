"""The one description of an input. It is decided from the training data, and a model carries it ever after."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, with_config

from capsmodels.data.images.preparation import Fit, Shape, Step, as_bytes, have_equal_proportions, resized
from capsmodels.data.images.scale import (
    BYTES,
    FRACTIONS,
    OVERSHOOT,
    SIXTEEN_BITS,
    Extent,
    Scale,
    find_scale,
    refuse_nearly_black,
)
from capsmodels.data.layout import Axes, Layout, has_the_shape_of_a_picture
from capsmodels.errors import UserError

if TYPE_CHECKING:
    from capsmodels.models.base import Model

KEY = "preparation"  # in `model.metadata`
FORMAT_VERSION = 3
_ABOVE_FRACTIONS = 20  # No noise takes a pixel in [0, 1] so far.
_Side = Annotated[int, Field(ge=1, le=2**14)]
AS_THEY_ARE = Scale((0,), (1,), "measured")  # It changes no value.


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Description:
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]  # (C, H, W), before a task puts the images on a canvas
    are_pictures: bool = True  # Other arrays keep their values and their shape.
    layout: Layout | None = None  # of the training arrays
    scale: Scale | None = None  # of the training values. None where it was not recorded.
    is_signed: bool = False  # Nearly every training image had a value below zero.
    in_bytes: bool = False  # The training values were not bytes, and were rounded to bytes.
    as_stored: bool = False  # Files were read as torchvision reads them, with no regard to EXIF or transparency.
    steps: tuple[Step, ...] | None = ()  # A `Dataset`'s transforms. None where they cannot be repeated.
    source_size: tuple[_Side, _Side] | None = (
        None  # (H, W) of all training pictures, if a step crops or pads at that size
    )
    fit: Fit | None = None  # How pictures of other proportions got their size. None where there were none.

    def __post_init__(self) -> None:
        black, white = (self.scale or FRACTIONS).ends.reshape(2, -1)
        if len(black) not in (1, self.shape[0]) or not (black < white).all():
            raise ValueError("its scale does not fit")

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **_JSON.dump_python(self, mode="json")}

    @classmethod
    def from_json(cls, stored: Any) -> "Description":
        fields = dict(stored) if isinstance(stored, dict) else {}
        version = fields.pop("format_version", None)
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"The model's image preparation has format version {version}. Upgrade capsmodels.")
        try:
            return _JSON.validate_python(fields if version == FORMAT_VERSION else _migrated(**fields))
        except (TypeError, ValueError):
            raise UserError(f"The model's image preparation is damaged: {stored!r:.200}") from None

    @property
    def stored_scale(self) -> Scale:
        """Of the pipeline's prepared data, in which pictures are bytes."""
        return BYTES if self.are_pictures else self.scale or BYTES

    def with_fit(self, fit: Fit | None) -> Self:
        """With the user's word on how pictures were resized, which also stands in for steps that are not known."""
        return replace(self, fit=fit, steps=self.steps or ()) if fit else self

    def axes(self, given: Layout | None, model_shape: Shape, key: str = "layout") -> Axes:
        return Axes(given, (model_shape, self.shape), self.layout, key)

    def prepare(self, picture: Image.Image, shape: Shape | None = None, name: str = "a picture") -> np.ndarray:
        """An RGB picture as uint8 [C, H, W]. For a larger `shape` it is centred on black, as some tasks do."""
        channels, height, width = shape or self.shape
        if not self.are_pictures or channels not in (1, 3):
            wanted = "×".join(map(str, self.shape))
            raise UserError(f"{name}: the model was trained on arrays of {wanted}, and takes only those.")
        if self.steps is None:
            raise UserError(
                f"{name}: the training images went through a transform that cannot be repeated here. Apply that "
                "transform, and give its output. If it only resized them, say how in `resize`."
            )
        if self.steps and self.source_size and picture.size != (width, height):
            picture = self._resized(picture, self.source_size, name)
        for step in self.steps:
            picture = step.apply(picture)
        size = (height, width)
        if picture.size[::-1] != size:
            size = min(height, self.shape[1]), min(width, self.shape[2])
        pixels = as_bytes(self._resized(picture, size, name), channels)
        rows, columns = height - size[0], width - size[1]
        margins = (0, 0), (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)
        return np.pad(pixels, margins) if rows or columns else pixels

    def _resized(self, picture: Image.Image, size: tuple[int, int], name: str) -> Image.Image:
        if not self.fit and not have_equal_proportions(picture.size[::-1], size):
            raise UserError(
                f"{name} is {picture.height}×{picture.width}, and the model takes {size[0]}×{size[1]}. It has no "
                "record of how other proportions were resized, so set `resize` to pad, crop or stretch as in training."
            )
        return resized(picture, *size, self.fit or "stretch")

    def scale_of_bytes(self, largest: float, role: str) -> Scale:
        """The scale on which to read new bytes that reach this far."""
        scale = self.scale or FRACTIONS
        if scale.kind == "measured" and has_the_shape_of_a_picture(self.shape):
            reach = "outside [0, 1]" if scale == AS_THEY_ARE else f"from {scale.low:.5g} to {scale.high:.5g}"
            raise UserError(
                f"{role}: the model was trained on values {reach}, and cannot know how 8-bit pictures were "
                "normalised to those. Give it arrays that are scaled as in training."
            )
        # Training on a few levels, such as 0 and 1, goes on for bytes that have only those.
        has_few_levels = scale.kind == "pixels" and 0 < largest <= scale.high < 255
        return scale if scale.kind == "measured" or has_few_levels else BYTES

    def scale_of(self, extents: Sequence[Extent], role: str) -> Scale:
        """The scale on which to read new values other than bytes: that of training, or fractions or 8 bits."""
        scale = self.scale or FRACTIONS
        low, high = min(each.smallest for each in extents), max(each.largest for each in extents)
        are_whole = all(each.are_whole for each in extents)
        if scale.kind == "normalised" and are_whole and low >= 0 and 2 * scale.high < high <= BYTES.high:
            return BYTES
        if scale.kind != "pixels":
            if self.is_signed and low >= 0 and 0 < high <= 1:
                raise UserError(
                    f"{role}: the model was trained on normalised images, from {scale.low:.3g} to {scale.high:.3g}, "
                    "and these lie in [0, 1]. Normalise them as in training."
                )
            return scale
        high = min(high, find_scale(extents, scale).high)  # Stray pixels have no say.
        if scale not in (FRACTIONS, BYTES):
            return FRACTIONS if scale.high > 255 and high <= _ABOVE_FRACTIONS and not are_whole else scale
        if high <= OVERSHOOT * 255:  # Fractions and 8 bits are too far apart to be mistaken.
            most_of_fractions = 1 if are_whole else 2 if scale == BYTES and low >= 0 else _ABOVE_FRACTIONS
            return BYTES if high > most_of_fractions else FRACTIONS
        refuse_nearly_black(high, SIXTEEN_BITS, role)
        return SIXTEEN_BITS


_JSON = TypeAdapter(Description)


def _migrated(channels: int, height: int, width: int, fit: str, bit_depth: int, white: float = 1) -> dict[str, Any]:
    """Versions 1 and 2 have a scale for whole numbers and one for floats, whose defaults say nothing."""
    scale = Scale.up_to(white) if white != 1 else Scale.of_bits(min(bit_depth, 16)) if bit_depth != 16 else None
    return {"shape": (channels, height, width), "fit": fit, "scale": scale and asdict(scale)}


def description_of(model: "Model") -> Description:
    """A model from a loop of the user's has none stored, and says only which values it takes."""
    stored = model.metadata.get(KEY)
    found = Description.from_json(stored) if stored else Description(model.input_shape)
    if model.input_scale is not None and (found.scale or FRACTIONS).is_usual:
        scale = Scale.between(*model.input_scale.float().cpu().numpy())
        return replace(found, scale=scale, is_signed=scale.low < 0)
    if model.input_scale is None and found.are_pictures and model.takes_other_values:
        return replace(found, scale=AS_THEY_ARE)
    return found
