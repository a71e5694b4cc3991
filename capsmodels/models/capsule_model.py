"""What all capsule models share: the options that ablations turn, the scores, the decoder and the loss."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from capsmodels import ops
from capsmodels.common.options import option, option_names, read_options
from capsmodels.errors import OptionError
from capsmodels.layers import CapsulePruning, ClassCapsules, RandomPruning
from capsmodels.models.base import Blueprint
from capsmodels.models.decoding import DecodingModel
from capsmodels.models.losses import ClassLoss, LossOptions
from capsmodels.models.parts import build_part
from capsmodels.reference.labels import mask_of_indices
from capsmodels.reference.precision import length
from capsmodels.routing.base import ROUTINGS, RoutingChoice


class CapsuleModel(DecodingModel, ClassLoss):
    """A model whose scores are the lengths of its class capsules.

    A subclass defines `build(options, routing)`, which returns the named layers from the image to the class capsules.

    Args:
        blueprint: As for `Model`.

    Example:
        >>> model.encode(images).shape
        torch.Size([60, 3, 16])
    """

    @dataclass(frozen=True)
    class Options(LossOptions):
        routing: str = "dynamic"
        orthogonal: bool = False
        shared_weights: bool = False
        prune_threshold: float | Literal["off"] | None = option("off", least=-1)
        prune_scope: Literal["position", "map"] = "position"
        class_dim: int = option(16, least=1)
        decoder: bool = False
        prune_share: float = option(0.0, least=0, most=0.99)
        reconstruction_weight: float = option(0.0005, least=0)
        squash: str | None = None  # By default each layer has the one of its paper.
        prune_rule: str = "cosine"
        decoder_widths: tuple[int, ...] = option((512, 1024), least=1)

        def __post_init__(self) -> None:
            super().__post_init__()
            if not isinstance(self.prune_threshold, float) or self.prune_threshold >= 1:
                object.__setattr__(self, "prune_threshold", "off")  # One spelling, so equal models compare equal.
            if self.prune_share and self.prune_threshold != "off":
                reason = f"prunes at random, in place of pruning at a cosine of {self.prune_threshold}"
                raise OptionError("prune_share", f'{reason}. Set `prune_threshold` to "off" beside it.')

        def without_effect(self) -> dict[str, str]:
            unused = (
                {} if self.decoder else dict.fromkeys(("reconstruction_weight", "decoder_widths"), "without `decoder`")
            )
            if self.prune_threshold == "off":
                unused["prune_rule"] = "without a `prune_threshold`"
            if not self.prunes:
                unused["prune_scope"] = "while pruning is off"
            return super().without_effect() | unused

        @property
        def prunes(self) -> bool:
            return self.prune_threshold != "off" or self.prune_share > 0

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        options = read_options(self.Options, self.options)
        routing_keys = option_names(ROUTINGS.get(options.routing).Options)
        routing = RoutingChoice(options.routing, **{key: self.options[key] for key in routing_keys})
        self._class_logits = routing.routing_class.class_logits
        self.encoder = nn.Sequential(OrderedDict(self.build(options, routing)))
        self.build_decoder()
        self.choose_loss(options)
        if options.squash:
            self._replace_squashes()
        if options.prune_share and not any(isinstance(module, RandomPruning) for module in self.modules()):
            raise OptionError("prune_share", f"{self.name} does not call `self.pruning(options)` for it. Leave it out.")

    def _replace_squashes(self) -> None:
        known = (ops.squash, ops.exponential_squash)
        layers: list[Any] = [each for each in self.encoder.modules() if getattr(each, "squash", None) in known]
        if not layers:
            raise OptionError("squash", f"no layer of this {self.name} squashes. Leave it out.")
        for layer in layers:
            if (
                squash := build_part("squash", self.options)
            ).forward is not layer.squash:  # Or it would lose its kernel.
                layer.squash = squash

    def build(self, options: Any, routing: RoutingChoice) -> dict[str, nn.Module]:
        raise NotImplementedError

    def pruning(self, options: Any) -> CapsulePruning:
        if options.prune_share:
            return RandomPruning(options.prune_share, options.prune_scope)
        threshold = 1.0 if options.prune_threshold == "off" else options.prune_threshold
        return CapsulePruning(threshold, options.prune_scope, build_part("prune_rule", self.options))

    def class_capsules(
        self, children: int, in_dim: int, options: Any, routing: RoutingChoice, gain: float | None = None
    ) -> ClassCapsules:
        weights = {"orthogonal": options.orthogonal, "shared_weights": options.shared_weights}
        return ClassCapsules(children, in_dim, self.num_classes, options.class_dim, routing, gain=gain, **weights)

    def encode(self, images: Tensor) -> Tensor:
        """The class capsules, [batch, classes, dim]. Their lengths are the scores."""
        return self.encoder(self.normalise(images))

    def decode(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        """Images [batch, C, H, W] drawn from the capsule of each label, or from the longest."""
        return self.require_decoder()(capsules, labels)

    def forward(self, images: Tensor) -> Tensor:
        capsules = self.encode(images)
        return length(capsules).squeeze(-1).to(capsules.dtype)

    def features(self, images: Tensor) -> Tensor:
        return self.encode(images).flatten(1)

    def logits(self, images: Tensor) -> Tensor:
        return self._class_logits(length(self.encode(images)).squeeze(-1))

    def loss(self, images: Tensor, labels: Tensor, targets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        capsules = self.encode(images)
        lengths = length(capsules).squeeze(-1)
        scores = lengths.to(capsules.dtype)
        # With one label an object they are indices, whatever they look like.
        present = labels if targets is None else mask_of_indices(labels, lengths).bool()
        loss = self.class_loss(self._class_logits(lengths) if self.loss_takes_logits else scores, present)
        if self.has_decoder:
            loss = self.add_reconstruction(loss, capsules, images, labels, targets)
        return loss, scores
