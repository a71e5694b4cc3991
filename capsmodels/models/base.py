"""What every model offers, and the registry of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from capsmodels.common.registry import Decorator, Registered, Registry
from capsmodels.common.shapes import is_a_signal
from capsmodels.errors import OptionError, UserError
from capsmodels.layers.convolution import conv_stack, size_after, smallest_side
from capsmodels.models.backbone import Backbone, BackboneOptions
from capsmodels.models.forward import give_loss_for_labels
from capsmodels.models.input_range import WithInputRange
from capsmodels.models.losses import SpreadLoss
from capsmodels.reference.precision import autocast_is_on

# On a signal. Models that were saved before there was a choice have the filters of a picture, and use one row of each.
SignalFilters = Literal["long", "square"]


@dataclass(frozen=True)
class Preset:
    """Named options, with the input and classes that they were made for."""

    options: dict[str, Any]
    input_shape: tuple[int, int, int] = (1, 28, 28)
    num_classes: int = 10


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a model again."""

    name: str
    input_shape: tuple[int, int, int]
    class_names: tuple[str, ...]
    options: dict[str, Any]


def channels_last(images: Tensor) -> Tensor:
    # Through a permute, since one channel counts as contiguous both ways and would stay channels-first.
    return images.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)


class Model(WithInputRange):
    """A classifier of float images in [0, 1], [batch, C, H, W].

    `model(images)` gives scores in [0, 1], [batch, classes], and `model(images, labels)` gives (loss, scores). A
    subclass defines them as `forward(images)` and `loss`.

    Args:
        blueprint: Its name, input shape, classes and options. `create_model` supplies it.

    Example:
        >>> loss, scores = model(images, labels)
        >>> scores.shape, model.class_names
        (torch.Size([60, 3]), ['0', '1', '2'])
    """

    @dataclass(frozen=True)
    class Options:
        pass

    # It is in each trial's key. Raise a model's own when its numbers change, and this one for a public layer or op.
    version: ClassVar[int] = 2
    presets: ClassVar[dict[str, Preset]] = {}
    standardises = True  # False where the first layer wants the pixels themselves.
    is_channels_last = True  # False for code that may call `view` on a feature map.
    largest_tensor = 1  # The most values that one image needs at once, if `load_model` has measured it.
    input_mean: Tensor
    input_std: Tensor
    input_scale: Tensor | None  # [2, C, 1, 1]: black and white, if it was not trained on pixels

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        give_loss_for_labels(cls)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.name, self.input_shape, self.options = blueprint.name, blueprint.input_shape, blueprint.options
        self.class_names = list(blueprint.class_names)
        self.num_classes = len(self.class_names)
        self.metadata: dict[str, Any] = {}
        self.register_buffer("input_mean", torch.zeros(self.input_shape[0], 1, 1))
        self.register_buffer("input_std", torch.ones(self.input_shape[0], 1, 1))
        self.register_buffer("input_scale", None)

    @property
    def has_decoder(self) -> bool:
        return False

    @property
    def names_its_classes(self) -> bool:
        """False while its classes have only the numbers that `create_model` gave them."""
        return "recipe" in self.metadata or self.class_names != list(map(str, range(self.num_classes)))

    def features(self, images: Tensor) -> Tensor:
        """The last representation before the scores, [batch, width]."""
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        """Unbounded values that rank the classes as the scores do."""
        raise NotImplementedError

    def loss(self, images: Tensor, labels: Tensor, targets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The training loss and the scores. With labels [batch, m], `targets` [batch, m, C, H, W] is each object."""
        raise NotImplementedError

    def set_progress(self, share: float) -> None:
        """Say how much of the training is done, from 0 to 1. The spread loss widens its margin by it."""
        for child in self.children():
            if isinstance(child, SpreadLoss):
                child.progress.fill_(min(max(share, 0), 1))

    def start_decoder(self) -> None:
        """Called once `input_mean` is known."""
        self.decoder.start_at(self.input_mean.flatten())  # type: ignore[union-attr, operator]

    def as_pixels(self, images: Tensor) -> Tensor:
        """The model's input as pixels in [0, 1]."""
        scale = self.input_scale
        return images if scale is None else (images - scale[0]) / (scale[1] - scale[0])

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """Pixels in [0, 1] as the model's input."""
        scale = self.input_scale
        return pixels if scale is None else scale[0] + pixels * (scale[1] - scale[0])

    def batch_of(self, images: Tensor) -> Tensor:
        """[batch, C, H, W], from that or from signals [batch, C, steps]. Any other input is refused."""
        if self.takes_signals and getattr(images, "ndim", None) == 3:
            images = images[:, :, None]
        self._check(images)
        return images

    def normalise(self, images: Tensor) -> Tensor:
        images = self.watch_range(self.as_pixels(self.batch_of(images)))
        normalised = (images - self.input_mean) / self.input_std if self.standardises else images
        return channels_last(normalised) if self.is_channels_last else normalised.contiguous()

    def map_size(self, windows: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """The size left by unpadded windows of (kernel, stride); refuses an input that leaves nothing."""
        _, height, width = self.input_shape
        if min(height, width) < (smallest := smallest_side(windows)):
            reason = f"{height}×{width} is too small for {self.name}. The smallest size that works is "
            raise OptionError("input_shape", f"{reason}{smallest}×{smallest}.")
        return size_after((height, width), windows)

    @property
    def takes_signals(self) -> bool:
        """Whether its input is one row, [C, 1, steps]."""
        return is_a_signal(self.input_shape)

    @property
    def works_along_time(self) -> bool:
        """Of a model with the option `signal_filters`."""
        return self.takes_signals and self.options["signal_filters"] == "long"

    def stem_of(self, channels: Sequence[int], strides: Sequence[int]) -> tuple[nn.Sequential, tuple[int, int]]:
        """Padded convolutions, and the size of the map that they leave."""
        # Padding makes every window shrink the map as a 1×1 window would.
        size = self.map_size([(1, stride) for stride in strides])
        return conv_stack(self.input_shape[0], channels, strides, self.works_along_time), size

    def use_backbone(self, options: BackboneOptions) -> Backbone:
        """The stem of a model that has one. It is given the pixels, and normalises them as it was trained to."""
        self.standardises = False
        return Backbone(options, self.input_shape)

    def extra_repr(self) -> str:
        return f"{self.name}: {'x'.join(map(str, self.input_shape))} -> {self.num_classes} classes"

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        if (key := f"{prefix}input_scale") in state and self.input_scale is None:
            self.input_scale = self.input_mean.new_empty(2, *self.input_mean.shape)
        elif key not in state and f"{prefix}input_mean" in state:  # These weights take pixels.
            self.input_scale = None
        super()._load_from_state_dict(state, prefix, *others)

    def _check(self, images: Tensor) -> None:
        if not isinstance(images, Tensor):
            raise UserError(f"{self.name} expects a torch.Tensor, but got {type(images).__name__}.")
        if images.ndim != 4 or images.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise UserError(f"{self.name} expects images [batch, {expected}], but got {list(images.shape)}.")
        dtype = self.input_mean.dtype
        if not images.is_floating_point():
            raise UserError(f"{self.name} expects {dtype} images in [0, 1], but got {images.dtype}. Use images / 255.")
        if images.dtype != dtype and not (autocast_is_on(images) and images.dtype != torch.float64):
            raise UserError(f"{self.name} expects {dtype} images, but got {images.dtype}. Use images.to({dtype}).")


class _Models(Registry[Model]):
    unlisted: ClassVar[dict[str, type[Model]]] = {}  # the plain modules of plugin files

    def get(self, name: str) -> type[Model]:
        if name in self.names():
            return super().get(name)
        from capsmodels.models.baselines import unlisted_model  # It subclasses `Model`.

        return unlisted_model(name)


MODELS = _Models("model", "capsmodels.models")


def register_model(name: str, replace: bool = False) -> Decorator:
    """A class decorator that makes a model available by name, to `create_model`, `fit`, `load_model` and the pipeline.

    It takes a subclass of `Model`, or a plain `nn.Module` that returns logits.

    Args:
        name: Its name in settings and in model files.
        replace: Whether it may take the name of another class.

    Example:
        >>> @capsmodels.register_model("one_layer")
        ... class OneLayer(capsmodels.CapsuleModel):
        ...     def build(self, options, routing):
        ...         primary = capsmodels.layers.PrimaryCapsules(1, 16, 8, kernel_size=28)
        ...         return {"primary": primary, "classes": self.class_capsules(16, 8, options, routing)}
        >>> capsmodels.create_model("one_layer")(images).shape
        torch.Size([60, 10])
    """

    def add(cls: Registered) -> Registered:
        from capsmodels.models.baselines import model_class_of

        MODELS.register(name, replace)(model_class_of(cls))
        return cls

    return add


def list_models() -> list[str]:
    """The names of the registered models, sorted.

    Example:
        >>> "capsnet" in capsmodels.list_models()
        True
    """
    return MODELS.names()
