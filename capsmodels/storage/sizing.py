"""Refusing a model that cannot fit in memory, before any of it is allocated."""

import contextlib
import math
import os
from typing import Any

import torch

from capsmodels.errors import UserError
from capsmodels.models import factory
from capsmodels.models.base import Model

SHRINKING_OPTIONS = (
    *("conv_channels", "stem_channels", "channels", "primary_types", "primary_dim"),
    *("conv_capsule_types", "blocks", "class_dim", "dense", "backbone_size"),
)


def create_if_it_fits(name: str, **arguments: Any) -> Model:
    """Builds the model on the meta device first, where it takes no memory."""
    if torch.get_default_device().type == "cpu":
        shapes = None
        # Any fault shows again in the real build, unless it is only that a plugin cannot be built on this device.
        with contextlib.suppress(Exception), torch.device("meta"):
            shapes = factory.untrained_model(name, **arguments)
        if shapes is not None:
            require_room(shapes, sum(each.nbytes for each in shapes.parameters()), "for its weights")
    return factory.untrained_model(name, **arguments)


def machine_memory() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def require_room(model: Model, needed: int, purpose: str, smaller: str = "`input_shape`") -> None:
    """`needed` is in bytes. `smaller` names the caller's own settings that would help."""
    if needed <= (memory := machine_memory()):
        return
    parameters = sum(each.numel() for each in model.parameters())
    options = ", ".join(f"`{key}`" for key in SHRINKING_OPTIONS if model.options.get(key))
    switches = {"shared_weights": False, "decoder": True, "head": "flatten"}
    changes = ", ".join(f"`{key}`" for key, costly in switches.items() if model.options.get(key) == costly)
    raise UserError(
        f"{model.name} on images of {'×'.join(map(str, model.input_shape))} has {parameters:,} parameters, and needs "
        f"at least {needed / 1e9:,.1f} GB {purpose}, but this machine has {memory / 1e9:,.1f} GB. Lower {smaller}"
        + (f", or the options {options}" if options else "")
        + (f", or change {changes}." if changes else ".")
    )
