"""The convolutional control, and the baselines of the CapsNet paper and of its authors' code."""

import bisect
import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from capsmodels.common.options import option, read_options
from capsmodels.errors import OptionError
from capsmodels.layers.convolution import BatchNorm, FusingSequential, ResidualConvolution
from capsmodels.models.backbone import BackboneOptions
from capsmodels.models.base import Blueprint, Preset, SignalFilters, register_model
from capsmodels.models.decoding import DecodingModel
from capsmodels.models.factory import resolve_options, untrained_model
from capsmodels.models.losses import ClassLoss, LossName
from capsmodels.models.summarising import summary
from capsmodels.reference.labels import mask_of_indices
from capsmodels.reference.precision import widen

MATCHED_STRIDES = (2, 1, 2, 1, 2)


@register_model("cnn")
class CNN(DecodingModel, ClassLoss):
    """A plain convolutional control with as many parameters, or multiply-adds, as a capsule model."""

    version = 1

    @dataclass(frozen=True)
    class Options(BackboneOptions):
        match: str | None = None  # The model whose size sets the widths; orthcaps_s if neither is given.
        match_options: dict[str, Any] = field(default_factory=dict)
        channels: tuple[int, ...] = option((), least=1)
        strides: tuple[int, ...] = option((), least=1)
        kernels: tuple[int, ...] = option((), least=1)  # If given: the paper's style, max-pooled and not normalised.
        dense: tuple[int, ...] = option((160,), least=1)
        dropout: float = option(0.0, least=0, most=0.99)
        multi_label: bool = False
        head: Literal["pool", "flatten"] | None = None  # By default the paper's style flattens, and ours pools.
        match_on: Literal["parameters", "multiply_adds"] = "parameters"
        loss: LossName = "cross_entropy"
        residual_layers: int = option(0, least=0, most=300)  # between the convolutions and the head
        residual_norm: bool = True  # Batch norm and ReLU after the last of them.
        padding: Literal["same", "valid"] = "same"
        decoder: bool = False
        class_dim: int = option(16, least=1)
        reconstruction_weight: float = option(0.0005, least=0)
        decoder_widths: tuple[int, ...] = option((512, 1024), least=1)
        signal_filters: SignalFilters = "long"

        stem_options = ("match", "match_on", "channels", "strides", "kernels")

        def __post_init__(self) -> None:
            super().__post_init__()
            object.__setattr__(self, "head", self.head or ("flatten" if self.kernels else "pool"))
            if self.backbone:
                if self.match_options:
                    raise OptionError("match_options", "has no effect beside `backbone`. Leave it out.")
                return
            if self.channels and (self.match or self.match_options):
                raise OptionError("match", "sets the widths, and so does `channels`. Give one of them.")
            if self.kernels and len(self.kernels) != len(self.channels):
                raise OptionError("kernels", f"needs one entry for each of the {len(self.channels)} `channels`.")
            if not self.strides:
                strides = (MATCHED_STRIDES + (1,) * len(self.channels))[: len(self.channels or MATCHED_STRIDES)]
                object.__setattr__(self, "strides", strides)
            if self.channels and len(self.strides) != len(self.channels):
                raise OptionError("strides", f"needs one entry for each of the {len(self.channels)} `channels`.")
            if not self.channels:
                self._resolve_match(self.match or "orthcaps_s")

        def without_effect(self) -> dict[str, str]:
            unused = {"match_on": "beside `channels`"} if self.channels else {}
            if not self.kernels or self.backbone:
                unused["padding"] = "without `kernels`"
            if not self.residual_layers:
                unused["residual_norm"] = "without `residual_layers`"
            if not self.decoder:
                unused |= dict.fromkeys(("class_dim", "reconstruction_weight", "decoder_widths"), "without `decoder`")
            return super().without_effect() | unused

        def _resolve_match(self, name: str) -> None:
            """Spell out the matched model, so that a saved control keeps its size if that model's defaults change."""
            try:
                resolved = resolve_options(name, **self.match_options)
            except OptionError as error:
                key = "match" if error.key == "model" else f"match_options.{error.key}"
                raise OptionError(key, error.reason) from None
            object.__setattr__(self, "match", name)
            object.__setattr__(self, "match_options", resolved)

    presets: ClassVar[dict[str, Preset]] = {
        "mnist-baseline": Preset(
            {"channels": [256, 256, 128], "kernels": [5, 5, 5], "strides": [1, 1, 1], "dense": [328, 192]}
            | {"dropout": 0.5}
        ),
        "overlapping-baseline": Preset(
            {"channels": [512, 256], "kernels": [9, 5], "strides": [2, 2], "dense": [1024], "multi_label": True},
            (1, 36, 36),
        ),
        "authors": Preset(
            {"channels": [512, 256], "kernels": [5, 5], "strides": [2, 2], "dense": [1024], "padding": "valid"}
        ),
    }

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        options = read_options(self.Options, self.options)
        self.multi_label = options.multi_label
        channels = () if options.backbone else options.channels or self._matched_channels(options)
        self.body, self.output = self._layers(options, channels)
        self.build_decoder()
        self.choose_loss(options)

    def features(self, images: Tensor) -> Tensor:
        return self.body(self.normalise(images))

    def encode(self, images: Tensor) -> Tensor:
        """What the decoder draws from: the features as one vector a class, [batch, classes, dim]."""
        self.require_decoder()
        return self._by_class(self.features(images))

    def decode(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        """Images drawn from the vector of each label, or of the predicted class. Its length says nothing."""
        decoder = self.require_decoder()
        decoder.require(capsules, "batch", decoder.classes, decoder.dim)
        return decoder(capsules, self.output(capsules.flatten(1)).argmax(1) if labels is None else labels)

    def logits(self, images: Tensor) -> Tensor:
        return self.output(self.features(images))

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self.logits(images))

    def loss(self, images: Tensor, labels: Tensor, targets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        features = self.features(images)
        logits = widen(self.output(features))
        scores = self._scores(logits)
        # With one label an object they are indices, whatever they look like.
        present = labels if targets is None else mask_of_indices(labels, logits).bool()
        loss = self.class_loss(logits if self.loss_takes_logits else scores, present)
        if self.has_decoder:
            loss = self.add_reconstruction(loss, self._by_class(features), images, labels, targets)
        return loss, scores

    def _by_class(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (self.num_classes, -1))

    def _scores(self, logits: Tensor) -> Tensor:
        """The capsule losses judge each class alone, as a capsule's length does."""
        return logits.softmax(1) if self.loss_takes_logits and not self.multi_label else logits.sigmoid()

    def _layers(self, options: Options, channels: tuple[int, ...]) -> tuple[nn.Sequential, nn.Linear]:
        width = self.input_shape[0]
        if options.backbone:
            backbone = self.use_backbone(options)
            body, width, (rows, columns) = nn.Sequential(backbone), backbone.channels, backbone.size
        elif options.kernels:
            if self.works_along_time:
                raise OptionError("kernels", "are square, and so for pictures. Leave them out for signals.")
            body, windows, unpadded = nn.Sequential(), [], options.padding == "valid"
            for next_width, kernel, stride in zip(channels, options.kernels, options.strides, strict=True):
                body.extend([nn.Conv2d(width, next_width, kernel, padding=options.padding), nn.ReLU()])
                body.extend([nn.MaxPool2d(stride, ceil_mode=unpadded)] if stride > 1 else [])
                windows += [(kernel, 1), (1, stride)] if unpadded else [(stride, stride)]
                width = next_width
            rows, columns = self.map_size(windows)
        else:
            (body, (rows, columns)), width = self.stem_of(channels, options.strides), channels[-1]
        body.extend(ResidualConvolution(width) for _ in range(options.residual_layers))
        if options.residual_layers and options.residual_norm:
            body.append(FusingSequential(BatchNorm(width), nn.ReLU()))
        if options.head == "pool":
            body.append(nn.AdaptiveAvgPool2d(1))
        else:
            width *= rows * columns
        body.append(nn.Flatten())
        for next_width in options.dense:
            body.extend([nn.Linear(width, next_width), nn.ReLU()])
            width = next_width
        body.extend([nn.Dropout(options.dropout)] if options.dropout else [])
        if options.decoder:  # As wide as class capsules, so that the decoder is theirs, and sees as much.
            body.append(nn.Linear(width, width := self.num_classes * options.class_dim))
        return body, nn.Linear(width, self.num_classes)

    def _matched_channels(self, options: Options) -> tuple[int, ...]:
        def channels(widest: int) -> tuple[int, ...]:
            return tuple(max(1, widest * min(2 + layer, 4) // 4) for layer in range(len(options.strides)))

        @functools.cache
        def size(widest: int) -> int:
            network = nn.Sequential(*self._layers(options, channels(widest))).eval()
            if options.match_on == "parameters":
                return _count(network)
            with FlopCounterMode(display=False) as counter:
                network(torch.zeros(1, *self.input_shape))
            return counter.get_total_flops() // 2

        with torch.device("meta"):
            matched = untrained_model(str(options.match), self.input_shape, self.num_classes, **options.match_options)
            target = _count(matched) if options.match_on == "parameters" else summary(matched).multiply_adds
            if options.decoder and matched.has_decoder and options.match_on == "parameters":
                target -= _count(matched.get_submodule("decoder"))  # `size` leaves out this one's too.
            above = bisect.bisect_left(range(1 << 13), target, lo=2, key=size)
            widest = min(above - 1, above, key=lambda each: abs(size(each) - target))
            if abs(size(widest) - target) > 0.1 * target:
                reason = f"no widths come within 10% of the {target:,} {options.match_on.replace('_', '-')}"
                raise OptionError("match", f"{reason} of {options.match}. Make `dense` smaller, or give `channels`.")
        return channels(widest)


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
