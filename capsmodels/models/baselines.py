"""Networks that know nothing of this library, as models: timm's by name, and any `nn.Module` that returns logits."""

import importlib.util
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from difflib import get_close_matches
from types import ModuleType
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels.common.devices import evaluating
from capsmodels.common.options import option
from capsmodels.errors import OptionError, UserError, first_line, suggest
from capsmodels.models.backbone import guard_convolutions, import_timm
from capsmodels.models.base import MODELS, Blueprint, Model, channels_last
from capsmodels.models.losses import ClassLoss, LossOptions
from capsmodels.reference.labels import mask_of_indices
from capsmodels.reference.precision import widen

FACTS = ("num_classes", "in_channels", "input_shape")  # A constructor is given those that it names.
# As options, these names mean something to `create_model` or to the pipeline.
RESERVED = (*FACTS, "name", "preset", "pretrained", "class_names", "routing", "squash", "prune_rule", "backbone")
_OPTION_TYPES: dict[type, Any] = {bool: bool, int: int | float, float: float, str: str, type(None): object}
CHANNELS_FIRST = "It is given channels first: [batch, C, H, W], or [batch, C, steps] for signals."


class Baseline(Model, ClassLoss):
    """`network` gives the logits, and is trained with cross-entropy."""

    version = 1
    network: nn.Module
    for_other_sizes = CHANNELS_FIRST

    def __init__(self, blueprint: Blueprint, network: nn.Module | None = None) -> None:
        super().__init__(blueprint)
        self.network = self.build() if network is None else network
        self.choose_loss(LossOptions(loss="cross_entropy"))
        weights = list(self.network.parameters())
        if not weights:
            raise UserError(f"{self.name} has no parameters. Give a network that can be trained.")
        for name, buffer in self.named_buffers(recurse=False):
            setattr(self, name, buffer.to(weights[0].device, weights[0].dtype))
        if not weights[0].is_meta or any(map(nn.parameter.is_lazy, weights)):
            logits = trial_logits(self.name, self.network, self.input_shape, self._prepared, self.for_other_sizes)
            self._refuse_other_outputs(logits)

    def build(self) -> nn.Module:
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        return _logits_in(self.network(self._prepared(self.normalise(images))))

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images).softmax(1)

    def loss(self, images: Tensor, labels: Tensor, targets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        logits = widen(self.logits(images))
        scores = logits.detach().softmax(1)
        if labels.ndim == 1 and labels.dtype == torch.long and not self._is_shaped:
            return F.cross_entropy(logits, labels), scores  # A small network's step would notice the general form.
        # With one label an object they are indices, whatever they look like.
        return self.class_loss(logits, labels if targets is None else mask_of_indices(labels, logits).bool()), scores

    def _prepared(self, images: Tensor) -> Tensor:
        return as_a_module_takes(images)

    def _refuse_other_outputs(self, logits: Tensor) -> None:
        if logits.shape[1] != self.num_classes:
            counts = f"{logits.shape[1]} logit(s) an image, and there are {self.num_classes} classes"
            raise UserError(f"{self.name} gives {counts}. Give its last layer {self.num_classes} outputs.")
        if not logits.is_meta and (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all():
            raise UserError(f"{self.name} gives probabilities, where logits are needed. Remove its last softmax.")


class PlainModule(Baseline):
    """A user's network, which `construct` builds."""

    construct: ClassVar[Callable[..., nn.Module]]

    def __init__(self, blueprint: Blueprint, network: nn.Module | None = None) -> None:
        super().__init__(blueprint, network)
        self.is_channels_last = False
        if not (self.takes_signals or self.input_mean.is_meta):
            # Convolutions and pooling are much faster on such maps, but a `view` of one fails.
            with suppress(UserError):
                trial_logits(self.name, self.network, self.input_shape, channels_last)
                self.is_channels_last = True

    def build(self) -> nn.Module:
        return constructed(type(self).construct, self.input_shape, self.num_classes, self.options)


class TimmModel(Baseline):
    """The timm network of this model's name, with random weights, for any number of channels."""

    version = 1
    for_other_sizes = "Set the option `image_size` to a side that it takes."

    @dataclass(frozen=True)
    class Options:
        image_size: int | None = option(None, least=1, most=4096)  # The side that images are first brought to.

    def build(self) -> nn.Module:
        timm, side = import_timm(), self.options["image_size"]
        config, size = timm.models.get_pretrained_cfg(self.name), (side, side) if side else self.input_shape[1:]
        sized = {"img_size": size} if config and config.fixed_input_size and size != config.input_size[1:] else {}
        try:
            network = timm.create_model(self.name, in_chans=self.input_shape[0], num_classes=self.num_classes, **sized)
        except (AssertionError, TypeError, ValueError, ArithmeticError) as error:
            raise OptionError("image_size", f"{self.name} cannot be built for this size: {first_line(error)}") from None
        guard_convolutions(network)
        return network

    def features(self, images: Tensor) -> Tensor:
        network: Any = self.network
        return network.forward_head(network.forward_features(self._prepared(self.normalise(images))), pre_logits=True)

    def _prepared(self, images: Tensor) -> Tensor:
        side = self.options["image_size"]
        return F.interpolate(images, (side, side), mode="bilinear") if side else images


def as_a_module_takes(images: Tensor) -> Tensor:
    return images[:, :, 0] if images.shape[2] == 1 else images


def trial_logits(
    name: str,
    network: nn.Module,
    shape: tuple[int, ...],
    prepared: Callable[[Tensor], Tensor] = as_a_module_takes,
    remedy: str = CHANNELS_FIRST,
) -> Tensor:
    """Of two images of noise. This also builds a network's lazy layers."""
    like = next(network.parameters(), torch.empty(0))
    noise = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0), device="cpu")
    given = prepared(noise.to(like.device, like.dtype))
    try:
        with evaluating(network):
            logits = _logits_in(network(given))
    except (RuntimeError, AssertionError, TypeError, ValueError, IndexError) as error:
        raise UserError(f"{name} cannot take a batch of {list(given.shape)}: {first_line(error)} {remedy}") from None
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != 2:
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(f"{name} gives {found} for a batch of {list(given.shape)}. Return logits [batch, classes].")
    return logits


def constructed(
    construct: Callable[..., Any], shape: tuple[int, int, int], classes: int, options: dict[str, Any]
) -> nn.Module:
    facts = dict(zip(FACTS, (classes, shape[0], (shape[0], shape[2]) if shape[1] == 1 else shape), strict=True))
    signature, name = inspect.signature(construct), getattr(construct, "__name__", "the function")
    given = {key: value for key, value in facts.items() if key in signature.parameters} | options
    try:
        signature.bind(**given)
    except TypeError as error:
        remedy = f"Give it a default, or one of the names that are filled in: {', '.join(FACTS)}."
        raise UserError(f"{name} cannot be built: {first_line(error)} {remedy}") from None
    network = construct(**given)
    if isinstance(network, Model) or not isinstance(network, nn.Module):
        remedy = "Return a plain nn.Module that gives logits. A model of this library goes by its name."
        raise UserError(f"{name} returns a {type(network).__name__}. {remedy}")
    return network


def model_class_of(construct: Any) -> type[Model]:
    """Its arguments that have a number, a text, a list of one kind or None as their default become options."""
    if isinstance(construct, type) and issubclass(construct, Model):
        return construct
    fields = [
        (name, kind, field(default=tuple(each.default) if isinstance(each.default, list) else each.default))
        for name, each in inspect.signature(construct).parameters.items()
        if name not in RESERVED and (kind := _option_type(each.default))
    ]
    names = {"__module__": construct.__module__, "__qualname__": construct.__qualname__, "__doc__": construct.__doc__}
    members = {"Options": make_dataclass("Options", fields, frozen=True), "construct": staticmethod(construct)}
    return type(construct.__name__, (PlainModule,), names | members)


def offer_plain_module(name: str, file: ModuleType) -> None:
    """A plugin file's last `nn.Module` is a model of the file's name, unless the file extends this library.

    It is not listed, since the file may only hold parts for another.
    """
    own = [each for each in vars(file).values() if isinstance(each, type) and each.__module__ == file.__name__]
    if not (modules := [each for each in own if issubclass(each, nn.Module)]):
        return
    registered = any(MODELS.get(each).__module__ == file.__name__ for each in MODELS.names())
    if registered or any(base.__module__.startswith("capsmodels.") for each in modules for base in each.__mro__):
        return
    if name in MODELS.names():
        raise UserError(f"its network would be the model {name!r}, and that name is taken. Rename the file")
    MODELS.unlisted[name] = model_class_of(modules[-1])


def unlisted_model(name: str) -> type[Model]:
    if name in MODELS.unlisted:
        return MODELS.unlisted[name]
    has_timm = importlib.util.find_spec("timm") is not None
    if has_timm and isinstance(name, str) and import_timm().is_model(name):
        if "." in name:
            options = f"{{backbone: {name}, freeze_backbone: false}}"
            remedy = f"Leave the tag out for random ones, or fine-tune those as `cnn` with the options {options}."
            raise OptionError("model", f"{name!r} names trained weights. {remedy}")
        return TimmModel
    known = [*MODELS.names(), *MODELS.unlisted]
    if has_timm and (near := get_close_matches(str(name), [*known, *import_timm().list_models()], 1, 0.8)):
        known += near
    other = "Or give the name of a timm network" + ("." if has_timm else ", after: pip install timm")
    raise OptionError("model", f"there is no model {name!r}. {suggest(name, set(known))} {other}")


def _option_type(default: Any) -> Any:
    if isinstance(default, tuple | list):
        kinds = {_OPTION_TYPES.get(type(each)) for each in default}
        return tuple[kinds.pop(), ...] if len(kinds) == 1 and None not in kinds else None  # type: ignore[misc]
    return _OPTION_TYPES.get(type(default))


def _logits_in(output: Any) -> Any:
    """Hugging Face's networks and torchvision's Inception return more."""
    return getattr(output, "logits", output)
