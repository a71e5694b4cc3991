"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, ICLR 2018)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.layers import ClassMatrixCapsules, ConvMatrixCapsules, PrimaryMatrixCapsules
from capsmodels.layers.matrix_capsules import POSE, MatrixPruning
from capsmodels.models.backbone import BackboneOptions
from capsmodels.models.base import Preset, register_model
from capsmodels.models.capsule_model import CapsuleModel
from capsmodels.models.losses import LossName
from capsmodels.routing import RoutingChoice


@register_model("matrix_capsnet")
class MatrixCapsNet(CapsuleModel):
    """A 5×5 convolution, then primary, convolutional and class capsules of 4×4 poses, with EM routing."""

    version = 1

    @dataclass(frozen=True)
    class Options(BackboneOptions, CapsuleModel.Options):
        routing: str = "em"
        loss: LossName = "spread"
        conv_channels: int = option(64, least=1)  # The paper's A,
        primary_types: int = option(8, least=1)  # B,
        conv_capsule_types: tuple[int, ...] = option((16, 16), least=1)  # C and D. The first layer has stride 2.
        add_coordinates: bool = True

        stem_options = ("conv_channels",)

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.class_dim != POSE:
                raise OptionError("class_dim", f"is always {POSE} in matrix_capsnet, whose poses are 4×4.")

    presets: ClassVar[dict[str, Preset]] = {
        "small": Preset({}),
        "large": Preset({"conv_channels": 32, "primary_types": 32, "conv_capsule_types": [32, 32]}),
    }

    def build(self, options: Options, routing: RoutingChoice) -> dict[str, nn.Module]:
        windows = [(3, 2 if number == 0 else 1) for number in range(len(options.conv_capsule_types))]
        stem: nn.Module
        if options.backbone:
            stem = backbone = self.use_backbone(options)
            channels, size = backbone.channels, backbone.map_size(windows)
        else:
            channels, size = (
                options.conv_channels,
                self.map_size([(1, 2), *windows]),
            )  # Padded, it shrinks as 1×1 would.
            stem = nn.Sequential(nn.Conv2d(self.input_shape[0], channels, 5, 2, 2), nn.ReLU())
        types = options.primary_types
        layers: dict[str, nn.Module] = {"stem": stem, "primary": PrimaryMatrixCapsules(channels, types)}
        if options.prunes:
            layers["pruning"] = MatrixPruning(self.pruning(options))
        weights: dict[str, Any] = {"orthogonal": options.orthogonal, "shared_weights": options.shared_weights}
        for number, (next_types, window) in enumerate(zip(options.conv_capsule_types, windows, strict=True), 1):
            layers[f"conv{number}"] = ConvMatrixCapsules(types, next_types, *window, routing, **weights)
            types = next_types
        layers["classes"] = ClassMatrixCapsules(
            size, types, self.num_classes, routing, add_coordinates=options.add_coordinates, **weights
        )
        return layers
