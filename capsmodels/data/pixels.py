"""From stored values to what every model works on: floats with black at 0 and white at 1."""

import functools

import torch
from torch import Tensor

from capsmodels.data.description import AS_THEY_ARE, KEY, Description
from capsmodels.data.images.scale import BYTES, FRACTIONS, OVERSHOOT, PADDING, Scale
from capsmodels.models.base import Model


def as_pixels(stored: Tensor, scale: Scale, are_pictures: bool) -> Tensor:
    values = stored.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    if scale.kind != "pixels":
        black, white = _ends(scale, values.device)
        if are_pictures and not stored.is_floating_point():
            values = torch.where(values == PADDING, black, values)
        return values.sub_(black).div_(white - black)
    values.div_(scale.high)
    if not are_pictures or stored.dtype == torch.uint8 or scale == FRACTIONS:
        return values
    return values.clamp_(max=OVERSHOOT) if scale == BYTES else values.clamp_(0, 1)  # Hot pixels lie far above white.


@functools.lru_cache
def _ends(scale: Scale, device: torch.device) -> Tensor:
    return torch.from_numpy(scale.ends).to(device)


def give_description(model: Model, description: Description) -> None:
    """A model takes pixels in [0, 1], or else values on the scale of its training data."""
    model.metadata[KEY], model.input_scale, scale = description.to_json(), None, description.scale or BYTES
    takes_pixels = scale.is_usual or (scale.kind == "pixels" and description.in_bytes)
    if not takes_pixels and scale != AS_THEY_ARE:
        ends, channels = torch.from_numpy(scale.ends), model.input_shape[0]
        model.input_scale = ends.repeat(1, channels // ends.shape[1], 1, 1).to(model.input_mean)
