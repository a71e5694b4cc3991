"""A timm network in place of a model's own stem. Building one reads no weights: `pretrained.py` fetches those."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.kernels.choice import overruns_onednn
from capsmodels.layers.convolution import size_after, smallest_side
from capsmodels.models.hooked import copying_around_hooks
from capsmodels.models.losses import LossOptions

WEIGHT_FILES = (".safetensors", ".bin", ".pth", ".pt")


@dataclass(frozen=True, kw_only=True)
class BackboneOptions(LossOptions):
    backbone: str | None = None
    backbone_weights: str = "pretrained"  # Or "random", or a file.
    backbone_size: int | None = option(None, least=1, most=4096)
    freeze_backbone: bool = True

    stem_options: ClassVar[tuple[str, ...]] = ()  # What a backbone replaces.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone is None:
            return
        name = self.backbone
        if name.lower().endswith(WEIGHT_FILES):
            if self.backbone_weights != "pretrained":
                raise OptionError("backbone", "is a file of weights, and so is `backbone_weights`. Give a timm name.")
            object.__setattr__(self, "backbone_weights", name)
            name = _architecture_of(Path(name).expanduser())
        object.__setattr__(self, "backbone", _full_name(name))

    def without_effect(self) -> dict[str, str]:
        if self.backbone:
            return super().without_effect() | dict.fromkeys(self.stem_options, "beside `backbone`")
        own = ("backbone_weights", "backbone_size", "freeze_backbone")
        return super().without_effect() | dict.fromkeys(own, "without `backbone`")


class Backbone(nn.Module):
    """Images in [0, 1] → the network's last feature map, [batch, channels, H', W'], under its own normalisation."""

    asks_for_map: bool  # True where the network's features are no map, so that timm has to make one.
    grid: tuple[int, int] | None  # of a transformer's patches
    mean: Tensor
    std: Tensor

    def __init__(self, options: BackboneOptions, input_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.name, self.frozen = str(options.backbone), options.freeze_backbone
        self.network = import_timm().create_model(self.name, pretrained=False, num_classes=0)
        config = self.network.pretrained_cfg
        channels, *trained_size = config["input_size"]
        if input_shape[0] not in (1, channels):
            raise OptionError("backbone", f"{self.name} takes 1 or {channels} channels, not {input_shape[0]}.")
        own_size = trained_size if config.get("fixed_input_size") else input_shape[1:]
        self.input_size = (options.backbone_size,) * 2 if options.backbone_size else tuple(own_size)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key]).view(-1, 1, 1))
        self.network.requires_grad_(not self.frozen)
        guard_convolutions(self.network)
        try:
            self.channels, *self.size = self._probe(input_shape)
        except OptionError:
            raise
        except (AssertionError, RuntimeError, ValueError) as error:
            found = f"{self.name} cannot take images of {self.input_size[0]}×{self.input_size[1]}"
            cause = f" ({error})" if str(error) else ""
            raise OptionError("backbone_size", f"{found}{cause}. It was trained on {trained_size[0]}.") from None

    def forward(self, images: Tensor) -> Tensor:
        may_be_hooked = torch.is_grad_enabled() and not torch.compiler.is_compiling()
        with copying_around_hooks(self.network) if may_be_hooked else nullcontext():
            if self.asks_for_map:
                last = {"indices": 1, "norm": True, "intermediates_only": True}
                return self.network.forward_intermediates(self._input(images), **last)[0]
            features = self.network.forward_features(self._input(images))
        if features.ndim == 3:
            return self._patches(features).mT.unflatten(2, self.grid or ())
        return features.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", None) == "NHWC" else features

    def train(self, mode: bool = True) -> Self:
        """A frozen backbone also keeps its batch statistics, and drops nothing out."""
        return super().train(mode and not self.frozen)

    def map_size(self, windows: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """As `Model.map_size`, for windows on this backbone's map."""
        if min(self.size) < (smallest := smallest_side(windows)):
            found = f"{self.name} leaves a map of {self.size[0]}×{self.size[1]}"
            remedy = "Choose another `backbone`" if self.network.pretrained_cfg.get("fixed_input_size") else "Raise it"
            raise OptionError(
                "backbone_size", f"{found}, but the layers after it need {smallest}×{smallest}. {remedy}."
            )
        return size_after(self.size, windows)

    def _input(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.input_size:
            images = F.interpolate(images, self.input_size, mode="bilinear")
        return (images - self.mean) / self.std  # Grey broadcasts to colour.

    def _patches(self, tokens: Tensor) -> Tensor:
        """A transformer's tokens, without those for the class."""
        return tokens[:, getattr(self.network, "num_prefix_tokens", 0) :]

    def _grid_of(self, count: int) -> tuple[int, int] | None:
        """The rows and columns of that many patches: the image's shape, but for rounding. None if there are none."""
        height, width = self.input_size
        grids = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
        error, grid = min((abs(rows * width - columns * height), (rows, columns)) for rows, columns in grids)
        return grid if error < max(height, width) else None

    def _probe(self, input_shape: tuple[int, int, int]) -> tuple[int, ...]:
        """The shape of the map. Parameters that it does not use, in the network's head, are frozen on the way."""
        images = torch.zeros(1, *input_shape)
        with torch.no_grad():
            features = self.network.eval().forward_features(self._input(images))
        axes = features.ndim if isinstance(features, Tensor) else None  # Some networks end in several scales.
        self.grid = self._grid_of(self._patches(features).shape[1]) if axes == 3 else None
        self.asks_for_map = axes != 4 and self.grid is None
        if self.asks_for_map and not hasattr(self.network, "forward_intermediates"):
            remedy = "Upgrade timm, or choose another network."
            raise OptionError("backbone", f"this timm gives no feature map for {self.name} on these images. {remedy}")
        with torch.enable_grad():
            features = self.eval()(images)
            if features.requires_grad:
                features.sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.grad is not None).grad = None
        self.train()
        _, channels, height, width = features.shape
        return channels, height, width

    def extra_repr(self) -> str:
        return f"{self.name} on {self.input_size[0]}x{self.input_size[1]}{', frozen' if self.frozen else ''}"


def backbone_side(options: dict[str, Any]) -> int | None:
    """The side of the images that a model with these resolved options wants for its backbone, if it has one."""
    if not options.get("backbone"):
        return None
    return options["backbone_size"] or min(import_timm().models.get_pretrained_cfg(options["backbone"]).input_size[1:])


def guard_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and overruns_onednn(module.weight, max(module.stride)):
            module.register_forward_pre_hook(_channels_first)


def _channels_first(_: nn.Module, given: tuple[Tensor]) -> Tensor:
    return given[0].contiguous() if given[0].is_cpu else given[0]


def import_timm() -> Any:
    try:
        import timm
    except ModuleNotFoundError:
        raise OptionError("backbone", "needs one more package. Run: pip install timm") from None
    return timm


def _full_name(name: str) -> str:
    """With the tag of its weights, so that a saved model does not follow timm's defaults."""
    timm, name = import_timm(), name.removeprefix("timm/").rstrip(".")
    architecture, _, tag = name.partition(".")
    tagged = timm.list_pretrained()
    # A network with no published weights has a tag too, which is not among those listed.
    known = timm.is_model(architecture) and (not tag or name in tagged or tag == _default_tag(architecture))
    if not known:
        nearest = get_close_matches(name, tagged if tag else timm.list_models(), n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "timm.list_pretrained() gives the names."
        raise OptionError("backbone", f"timm has no network {name!r}. {hint}")
    tag = tag or _default_tag(architecture)
    return f"{architecture}.{tag}" if tag else architecture


def _default_tag(architecture: str) -> str:
    return getattr(import_timm().models.get_pretrained_cfg(architecture), "tag", "")


def _architecture_of(file: Path) -> str:
    """From the file's own name, or from the config.json that timm and the Hugging Face hub keep beside it."""
    if not file.is_file():
        raise OptionError("backbone", f"there is no file {file}.")
    if import_timm().is_model(file.stem):
        return file.stem
    try:
        config = json.loads((file.parent / "config.json").read_bytes())
        return f"{config['architecture']}.{config.get('pretrained_cfg', {}).get('tag') or ''}"
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        remedy = "Set `backbone` to its timm name, and `backbone_weights` to the file."
        raise OptionError("backbone", f"{file} does not say which network it is for. {remedy}") from None
