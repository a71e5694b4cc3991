"""Numbers from a table, an array file or a plugin, as [N, C, H, W]."""

import math
from dataclasses import replace

import numpy as np

from capsmodels.data.layout import Axes, Layout
from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings


def as_images(
    values: np.ndarray, settings: DataSettings, origin: str, known: Axes | None = None
) -> tuple[np.ndarray, Layout]:
    """With the layout that they had. `known` is what the source knows of their axes."""
    if values.ndim < 2 or not values.size or values.dtype.kind not in "buif":
        raise UserError(f"{origin}: expected numbers, one image a row, not {values.dtype} of shape {values.shape}.")
    known = known or Axes()
    axes = replace(settings.model_axes or known, given=settings.layout or known.given, key="data.layout")
    if shape := settings.pixel_shape:
        if math.prod(shape) != values[0].size:
            counts = f"{math.prod(shape):,} values, and {origin} has {values[0].size:,} an image"
            raise UserError(f"data.pixel_shape: {shape} is {counts}.")
        values = values.reshape(-1, *shape)
        axes = replace(axes, given=settings.layout or ("NHW" if len(shape) == 2 else None))
    axes = axes.settled_by(values, origin)
    return axes.arranged(values, origin), axes.layout_of(values, origin)


def from_a_plugin(values: np.ndarray, settings: DataSettings) -> tuple[np.ndarray, Layout]:
    """A source promises NCHW, so four axes are taken for that unless they look more like NHWC."""
    if values.ndim != 4 or settings.layout or settings.pixel_shape:
        return as_images(values, settings, settings.name)
    if Axes().likeliest(values.shape) == ["NHWC"]:
        raise UserError(f"{settings.name}: its shape {list(values.shape)} looks like NHWC. Say which in `data.layout`.")
    return as_images(values, settings, settings.name, Axes("NCHW"))
