"""An `nn.Module` that a program passes in, as a model. It gets the values that the program's own loop would give it."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import nn

from capsmodels.data.description import AS_THEY_ARE, KEY, Description
from capsmodels.data.examples import open_examples
from capsmodels.data.layout import Axes, Layout, has_the_shape_of_a_picture
from capsmodels.data.pixels import input_scale_of
from capsmodels.errors import UserError
from capsmodels.models.base import Blueprint, Model
from capsmodels.models.baselines import PlainModule, trial_logits

_fitted = WeakKeyDictionary[nn.Module, Model]()  # Each model without its network, which would keep its key alive.


class GivenModule(PlainModule):
    """No name builds it again, so it cannot be saved as a model file."""

    standardises = False


def model_to_fit(network: nn.Module, description: Description, class_names: Sequence[str]) -> Model:
    model = _around(network, description.shape, class_names)
    if (scale := input_scale_of(description, description.shape[0])) is not None:
        model.standardises = True
        # Every model works on values between 0 and 1, and this normalisation turns them back.
        low, high = scale.double()
        model.input_mean.copy_(-low / (high - low))
        model.input_std.copy_(1 / (high - low))
    return model


def remember_fitted(model: Model) -> None:
    """So that the network alone still has its classes, its input's description and the images that it has seen."""
    if isinstance(model, GivenModule):
        _fitted[model.network] = _with_network(model, None)


def fitted_model_of(network: nn.Module) -> Model | None:
    """None also if its first or last layer has since been replaced, for other data."""
    if (model := _fitted.get(network)) is not None:
        with suppress(UserError):
            if trial_logits(model.name, network, model.input_shape).shape[1] == model.num_classes:
                return _with_network(model, network)
    return None


def model_to_score(network: nn.Module, data: Any, layout: Layout | None) -> Model:
    """For one that `fit` has not seen: bytes are divided by 255, and other values stay as they are."""
    examples = open_examples(data, "data", Axes(layout))
    channels, height, width = shape = examples.sample[0].shape
    classes = trial_logits(type(network).__name__, network, shape).shape[1]
    model = _around(network, (channels, height, width), list(map(str, range(max(classes, 2)))))
    are_bytes = examples.sample[0].dtype == np.uint8
    are_pictures = has_the_shape_of_a_picture(shape) and (are_bytes or all(map(_are_fractions, examples.sample)))
    scale = None if are_bytes or are_pictures else AS_THEY_ARE
    model.metadata[KEY] = Description(model.input_shape, are_pictures, examples.layout, scale).to_json()
    return model


def _are_fractions(image: np.ndarray) -> bool:
    return bool(image.min() >= 0 and image.max() <= 1)


def _around(network: nn.Module, shape: tuple[int, int, int], class_names: Sequence[str]) -> Model:
    return GivenModule(Blueprint(type(network).__name__, shape, tuple(class_names), {}), network)


def _with_network(model: Model, network: nn.Module | None) -> Model:
    other = copy.copy(model)
    other._modules, other._buffers = model._modules | {"network": network}, dict(model._buffers)
    if network is not None:  # It may have moved since.
        like = next(network.parameters())
        other._buffers = {name: each if each is None else each.to(like) for name, each in other._buffers.items()}
    return other
