"""CapsNet (Sabour, Frosst and Hinton, arXiv 1710.09829)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn

from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.kernels import choice
from capsmodels.kernels.twin import is_hooked
from capsmodels.layers import ConvCapsules, PrimaryCapsules
from capsmodels.layers.convolution import size_after, smallest_side
from capsmodels.models.backbone import BackboneOptions
from capsmodels.models.base import Blueprint, Preset, register_model
from capsmodels.models.capsule_model import CapsuleModel
from capsmodels.routing import RoutingChoice
from capsmodels.routing.matrices import FreeMatrices

KERNELS, MOST_STEPS = (9, 3, 1), 64


@register_model("capsnet")
class CapsNet(CapsuleModel):
    """Two 9×9 convolutions, dynamic routing to the class capsules, and a decoder."""

    version = 1

    @dataclass(frozen=True)
    class Options(BackboneOptions, CapsuleModel.Options):
        decoder: bool = True
        conv_channels: int = option(256, least=1)
        primary_types: int = option(32, least=1)
        primary_dim: int = option(8, least=1)
        conv_capsule_types: tuple[int, ...] = option((), least=1)  # One 3×3 capsule layer an entry.
        primary_coupling: Literal["one", "uniform", "leaky"] = "one"
        standardise: bool = True
        starting_weights: Literal["default", "authors"] = "default"

        stem_options = ("conv_channels", "standardise")

    presets: ClassVar[dict[str, Preset]] = {
        "mnist": Preset({}),
        "authors": Preset(
            {"primary_coupling": "uniform", "standardise": False, "starting_weights": "authors"}
            | {"routing_bias": True, "reconstruction_weight": 0.01}
        ),
        "cifar10": Preset({"primary_types": 64, "leaky": True}, (3, 24, 24)),
        "svhn": Preset({"conv_channels": 64, "primary_types": 16, "primary_dim": 6, "class_dim": 8}, (3, 32, 32)),
        "smallnorb": Preset({}, (1, 32, 32), 5),
    }

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._front_as_built = [] if self.options["backbone"] else self._front()
        if self.options["starting_weights"] == "authors":
            self._start_as_the_authors_did()

    def start_decoder(self) -> None:
        if self.options["starting_weights"] == "default":
            super().start_decoder()

    def _start_as_the_authors_did(self) -> None:
        stem = list(self.encoder[0].modules())
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear | FreeMatrices) and not (
                self.options["backbone"] and module in stem
            ):
                deviation = 0.05 if module in stem else 0.1
                nn.init.trunc_normal_(module.weight, 0, deviation, -2 * deviation, 2 * deviation)
                if not isinstance(module, FreeMatrices):
                    nn.init.constant_(cast(Tensor, module.bias), 0.1)

    def encode(self, images: Tensor) -> Tensor:
        x = self.normalise(images)
        stem, primary, *rest = cast(list[Any], list(self.encoder))
        convolved = choice.fused_convolutions(x, stem[0], primary.conv) if self._front_is_untouched() else None
        if convolved is None:
            return self.encoder(x)
        x = primary.capsules_of(convolved)
        for layer in rest:
            x = layer(x)
        return x

    def _front(self) -> list[nn.Module]:
        return [self.encoder, *(module for layer in list(self.encoder)[:2] for module in layer.modules())]

    def _front_is_untouched(self) -> bool:
        if torch.compiler.is_compiling() or self._front() != self._front_as_built:
            return False
        return not is_hooked(*self._front_as_built)

    def _kernels_and_stride(self) -> tuple[tuple[int, int], tuple[int, int], int]:
        """Of both convolutions, and the first one's stride: the paper's 9×9 and 1, wherever those fit."""
        _, height, width = self.input_shape
        rows, columns = (max(kernel for kernel in KERNELS if 2 * kernel - 1 <= side) for side in (height, width))
        # Every position has matrices of its own, so a long signal is first brought down to a few.
        stride = math.ceil(width / MOST_STEPS) if self.takes_signals else 1
        return (rows, (columns - 1) * stride + 1), (rows, columns), stride

    def _side_after(self, side: int, windows: list[tuple[int, int]]) -> int:
        if side < smallest_side(windows):
            size = "×".join(map(str, self.input_shape[1:]))
            remedy = "Give larger images, or fewer `conv_capsule_types`."
            raise OptionError("input_shape", f"{size} is too small for this {self.name}'s 3×3 capsule layers. {remedy}")
        return size_after((side, side), windows)[0]

    def build(self, options: Options, routing: RoutingChoice) -> dict[str, nn.Module]:
        types, dim, windows = options.primary_types, options.primary_dim, [(3, 1)] * len(options.conv_capsule_types)
        # The authors' primary layer is one round of routing, from one child to every type.
        coupling = 1 / {"one": 1, "uniform": types, "leaky": types + 1}[options.primary_coupling]
        stem: nn.Module
        if options.backbone:
            stem = backbone = self.use_backbone(options)
            height, width = backbone.map_size(windows)
            primary = PrimaryCapsules(backbone.channels, types, dim, 1, 1, coupling=coupling)
        else:
            self.standardises = options.standardise
            first, second, stride = self._kernels_and_stride()
            height, width = (
                self._side_after(side, [(one, stride), (other, 2), *windows])
                for side, one, other in zip(self.input_shape[1:], first, second, strict=True)
            )
            stem = nn.Sequential(nn.Conv2d(self.input_shape[0], options.conv_channels, first, stride), nn.ReLU())
            primary = PrimaryCapsules(options.conv_channels, types, dim, second, coupling=coupling)
        layers: dict[str, nn.Module] = {"stem": stem, "primary": primary}
        if options.conv_capsule_types:  # Torch's default leaves primary capsules too short to survive more squashes.
            for layer in [primary] if options.backbone else [stem, primary]:
                nn.init.kaiming_normal_(next(layer.parameters()))
        if options.prunes:
            layers["pruning"] = self.pruning(options)
        for number, next_types in enumerate(options.conv_capsule_types, 1):
            layers[f"conv{number}"] = ConvCapsules(
                types,
                dim,
                next_types,
                dim,
                routing=routing,
                orthogonal=options.orthogonal,
                shared_weights=options.shared_weights,
            )
            types = next_types
        layers["classes"] = self.class_capsules(height * width * types, dim, options, routing)
        return layers
