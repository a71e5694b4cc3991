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
    scale = input_scale_of(description, model.input_shape[0])
    model.metadata[KEY], model.input_scale = (
        description.to_json(),
        None if scale is None else scale.to(model.input_mean),
    )


def input_scale_of(description: Description, channels: int) -> Tensor | None:
    """[2, C, 1, 1]. None if a model takes pixels in [0, 1], and not values on the scale of its training data."""
    scale = description.scale or BYTES
    if scale.is_usual or (scale.kind == "pixels" and description.in_bytes) or scale == AS_THEY_ARE:
        return None
    ends = torch.from_numpy(scale.ends)
    return ends.repeat(1, channels // ends.shape[1], 1, 1)
