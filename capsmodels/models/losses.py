"""The classification loss as a setting, so that a model can be told apart from its loss."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels import ops
from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.reference.labels import present_classes
from capsmodels.reference.losses import weighted_mean
from capsmodels.reference.precision import widen

LossName = Literal["margin", "spread", "cross_entropy"]


@dataclass(frozen=True, kw_only=True)
class LossOptions:
    loss: LossName = "margin"
    upper_margin: float = option(0.9, least=0, most=1)
    lower_margin: float = option(0.1, least=0, most=1)
    absent_weight: float = option(0.5, least=0)
    first_spread: float = option(0.2, least=0, most=1)
    last_spread: float = option(0.9, least=0, most=1)

    def __post_init__(self) -> None:
        if self.lower_margin >= self.upper_margin:
            raise OptionError("lower_margin", f"must be under `upper_margin`, which is {self.upper_margin}.")

    def without_effect(self) -> dict[str, str]:
        """The options that the others leave unused, each with the reason."""
        owners = dict.fromkeys(("upper_margin", "lower_margin", "absent_weight"), "margin")
        owners |= dict.fromkeys(("first_spread", "last_spread"), "spread")
        return {key: f"unless `loss` is {owner}" for key, owner in owners.items() if owner != self.loss}


class SpreadLoss(nn.Module):
    """Its margin moves from `first` to `last` as `Model.set_progress` tells it.

    In eval mode the margin is `last`, so that the validation losses of different epochs compare.
    """

    progress: Tensor

    def __init__(self, first: float, last: float) -> None:
        super().__init__()
        self.first, self.last = first, last
        # A tensor, since a compiled or captured step would fix a plain number.
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    def forward(self, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        margin = self.first + (self.last - self.first) * self.progress if self.training else self.last
        return ops.spread_loss(scores, labels, margin, weights)

    def extra_repr(self) -> str:
        return f"margin {self.first} -> {self.last}"


class ClassLoss:
    """Mixed into a model that has `LossOptions`."""

    training: bool
    multi_label = False  # Whether cross-entropy judges each class alone.
    _class_weights: Tensor | None = None
    _smoothing = 0.0

    def shape_loss(self, class_weights: Tensor | None = None, smoothing: float = 0.0) -> None:
        """In training mode only, so that validation losses compare. With no arguments the loss is plain again."""
        self._class_weights, self._smoothing = class_weights, smoothing

    @property
    def _is_shaped(self) -> bool:
        return bool(self._smoothing) or self._class_weights is not None

    def choose_loss(self, options: LossOptions) -> None:
        self._loss_options, self.loss_takes_logits = options, options.loss == "cross_entropy"
        self.spread_loss = SpreadLoss(options.first_spread, options.last_spread) if options.loss == "spread" else None

    def class_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """`outputs` are logits if `loss_takes_logits`, and otherwise scores."""
        options, weights = self._loss_options, None
        if self.training and self._is_shaped:
            labels = present_classes(labels, widen(outputs))
            if self._class_weights is not None:
                weights = (labels * self._class_weights).sum(1) / labels.sum(1)
            labels = torch.lerp(labels, labels.mean(1, keepdim=True), self._smoothing)
        if self.spread_loss is not None:
            return self.spread_loss(outputs, labels, weights)
        if not self.loss_takes_logits:
            margins = options.upper_margin, options.lower_margin
            return ops.margin_loss(outputs, labels, *margins, options.absent_weight, weights)
        logits = widen(outputs)
        present = present_classes(labels, logits)
        if self.multi_label:
            losses = F.binary_cross_entropy_with_logits(logits, present, reduction="none").sum(1)
        else:
            losses = F.cross_entropy(logits, present / present.sum(1, keepdim=True), reduction="none")
        return weighted_mean(losses, weights)
