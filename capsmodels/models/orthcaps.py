"""OrthCaps-S and OrthCaps-D (arXiv 2403.13351). The mechanisms are the paper's; the widths are ours.

Where the paper is silent, the defaults are our reading, and the presets `authors` follow its first author's later code.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from capsmodels import ops
from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.layers import FlatCapsules, PrimaryCapsules, ResidualBlock, SharedClassCapsules, SharedConvBlock
from capsmodels.layers.convolution import size_after
from capsmodels.models.backbone import BackboneOptions
from capsmodels.models.base import Preset, SignalFilters, register_model
from capsmodels.models.capsule_model import CapsuleModel
from capsmodels.routing import RoutingChoice

AUTHORS = (
    {"primary_depthwise": True, "primary_types": 8, "primary_dim": 16}
    | {"primary_activation": "relu", "primary_batch_norm": False, "prune_scope": "map"}
    | {"capsule_layers": "shared_votes", "couplings_over": "children", "dropout": 0.3}
)


class OrthCaps(CapsuleModel):
    """Stem, primary capsules, pruning, blocks of convolutional capsules, flat capsules and class capsules."""

    @dataclass(frozen=True)
    class Options(BackboneOptions, CapsuleModel.Options):
        routing: str = "simplified_attention"
        orthogonal: bool = True
        prune_threshold: float | Literal["off"] | None = option(0.7, least=-1)
        stem_channels: tuple[int, ...] = option((32, 48, 56, 64), least=1)
        stem_strides: tuple[int, ...] = option((2, 1, 2, 1), least=1)
        primary_types: int = option(16, least=1)
        primary_dim: int = option(8, least=1)
        blocks: int = option(0, least=0, most=100)
        primary_activation: Literal["squash", "relu"] = "squash"
        primary_batch_norm: bool = True
        block_gain: float = option(0.1, least=0)
        primary_depthwise: bool = False  # A depthwise 3×3 convolution of stride 2 before the primary capsules.
        capsule_layers: Literal["mixed_types", "shared_votes"] = "mixed_types"
        dropout: float = option(0.0, least=0, most=0.99)  # Of the last capsule map's entries.
        signal_filters: SignalFilters = "long"

        stem_options = ("stem_channels", "stem_strides")

        def __post_init__(self) -> None:
            super().__post_init__()
            if not self.stem_channels:
                raise OptionError("stem_channels", "needs at least one width.")
            if len(self.stem_strides) != len(self.stem_channels):
                counts = f"has {len(self.stem_strides)} entries, but `stem_channels` has {len(self.stem_channels)}"
                raise OptionError("stem_strides", f"{counts}. Give one stride a convolution.")

        def without_effect(self) -> dict[str, str]:
            unused = {} if self.blocks else {"block_gain": "without `blocks`"}
            if self.capsule_layers == "shared_votes":
                unused |= dict.fromkeys(("block_gain", "shared_weights"), "while `capsule_layers` is shared_votes")
            return super().without_effect() | unused

    # By `capsule_layers`: the layers of a block, and the number of the block that halves the map.
    block_depth: ClassVar[dict[str, int]]
    halving_block: ClassVar[dict[str, int | None]]

    def build(self, options: Options, routing: RoutingChoice) -> dict[str, nn.Module]:
        types, dim = options.primary_types, options.primary_dim
        activation: Any = torch.relu if options.primary_activation == "relu" else ops.squash
        stem: nn.Module
        if options.backbone:
            stem = backbone = self.use_backbone(options)
            channels, size = backbone.channels, backbone.map_size([])
        else:
            (stem, size), channels = (
                self.stem_of(options.stem_channels, options.stem_strides),
                options.stem_channels[-1],
            )
        layers: dict[str, nn.Module] = {"stem": stem}
        if options.primary_depthwise:
            layers["depthwise"] = nn.Sequential(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels), nn.LeakyReLU())
            size = size_after(size, [(1, 2)])
        primary = PrimaryCapsules(channels, types, dim, 1, 1, batch_norm=options.primary_batch_norm, squash=activation)
        layers |= {"primary": primary, "pruning": self.pruning(options)}
        shares_votes, orthogonal = options.capsule_layers == "shared_votes", options.orthogonal
        depth, halving = self.block_depth[options.capsule_layers], self.halving_block[options.capsule_layers]
        for number in range(1, options.blocks + 1):
            stride = 2 if number == halving else 1
            size = size_after(size, [(1, stride)])
            if shares_votes:
                block = SharedConvBlock(types, dim, depth, number == halving, routing, orthogonal=orthogonal)
                layers[f"block{number}"], types = block, block.types
            else:
                layers[f"block{number}"] = ResidualBlock(
                    types, dim, depth, stride, routing, orthogonal=orthogonal, gain=options.block_gain
                )
        if options.dropout:
            layers["dropout"] = nn.Dropout(options.dropout)
        if shares_votes:
            layers["classes"] = SharedClassCapsules(
                size, types, dim, self.num_classes, options.class_dim, routing, orthogonal=orthogonal
            )
        else:
            layers["flat"] = FlatCapsules(size, types, dim, 1.0 if options.routing == "self_routing" else 0.15)
            if self.works_along_time:  # It starts as a sum over time, so that an event counts wherever it falls.
                nn.init.ones_(layers["flat"].get_parameter("weight"))
            layers["classes"] = self.class_capsules(types, dim, options, routing, gain=1)
        return layers


@register_model("orthcaps_s")
class OrthCapsS(OrthCaps):
    """The shallow OrthCaps: pruning, and simplified attention routing with Householder weights."""

    version = 1

    block_depth: ClassVar[dict[str, int]] = {"mixed_types": 1, "shared_votes": 2}
    halving_block: ClassVar[dict[str, int | None]] = {"mixed_types": None, "shared_votes": 1}
    presets: ClassVar[dict[str, Preset]] = {
        "mnist": Preset({}),
        "fashion-mnist": Preset({"stem_channels": [24, 40, 48, 56, 48], "stem_strides": [1, 2, 1, 2, 1]}),
        "cifar10": Preset(
            {"stem_channels": [24, 40, 48, 56, 68], "stem_strides": [1, 2, 1, 2, 1]}
            | {"primary_types": 8, "blocks": 1, "class_dim": 8},
            (3, 32, 32),
        ),
        "authors": Preset(AUTHORS),
        "authors-cifar10": Preset(
            AUTHORS | {"stem_channels": [32, 32, 48, 48], "stem_strides": [1, 2, 1, 1], "blocks": 1}, (3, 32, 32)
        ),
    }


@register_model("orthcaps_d")
class OrthCapsD(OrthCaps):
    """The deep OrthCaps: 7 blocks of 3 capsule layers with shortcuts and full attention routing."""

    version = 1

    @dataclass(frozen=True)
    class Options(OrthCaps.Options):
        routing: str = "attention"
        stem_channels: tuple[int, ...] = option((32, 64), least=1)
        stem_strides: tuple[int, ...] = option((2, 2), least=1)
        blocks: int = option(7, least=0, most=100)

    block_depth: ClassVar[dict[str, int]] = {"mixed_types": 3, "shared_votes": 3}
    halving_block: ClassVar[dict[str, int | None]] = {"mixed_types": 3, "shared_votes": 3}
    presets: ClassVar[dict[str, Preset]] = {
        "fashion-mnist": Preset({"stem_channels": [32, 48, 64, 80, 80], "stem_strides": [1, 2, 1, 2, 2]}),
        "cifar10": Preset(
            {"stem_channels": [48, 96, 112, 128, 128], "stem_strides": [1, 2, 1, 2, 1], "primary_types": 8}, (3, 32, 32)
        ),
        "authors": Preset(AUTHORS | {"stem_strides": [2, 1]}),
    }
