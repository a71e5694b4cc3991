"""The optimiser and the learning rate of a recipe."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler, OneCycleLR

import capsmodels
from capsmodels.kernels.choice import matrix_products
from capsmodels.models.backbone import Backbone
from capsmodels.training.recipe import Recipe

OPTIMISERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}
DECAY_A_STEP = 0.96 ** (1 / 2000)
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ADAMW_RMS = 0.2  # Steps as large as AdamW's let both share one learning rate (arXiv 2502.16982).
NARROWEST = 16


def build_optimiser(model: torch.nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups = capsmodels.parameter_groups(model, recipe.weight_decay)
    if recipe.backbone_learning_rate:
        groups = _with_the_backbone_apart(groups, model, recipe.backbone_learning_rate)
    # The meta device has no fused kernel, and fused SGD fails where only some parameters have had a gradient.
    fused = not next(model.parameters()).is_meta and recipe.optimiser != "sgd"
    if recipe.optimiser == "muon":
        return Muon(groups, hidden_filters(model), lr=recipe.learning_rate, fused=fused)
    return OPTIMISERS[recipe.optimiser](groups, lr=recipe.learning_rate, fused=fused)


def _with_the_backbone_apart(groups: list[dict[str, Any]], model: torch.nn.Module, rate: float) -> list[dict[str, Any]]:
    own = {weight for module in model.modules() if isinstance(module, Backbone) for weight in module.parameters()}
    head = [group | {"params": [each for each in group["params"] if each not in own]} for group in groups]
    return head + [
        group | {"params": [each for each in group["params"] if each in own], "lr": rate} for group in groups
    ]


def build_schedule(optimiser: torch.optim.Optimizer, recipe: Recipe, total_steps: int) -> LRScheduler:
    if recipe.schedule == "exponential":
        return ExponentialLR(optimiser, DECAY_A_STEP)
    # OneCycleLR divides by zero when a phase has no steps.
    total_steps = max(total_steps, 4)
    warmup = max(recipe.warmup, 2 / total_steps)
    peaks = [group["lr"] for group in optimiser.param_groups]
    return OneCycleLR(optimiser, peaks, total_steps=total_steps, pct_start=warmup)


def orthogonalised(matrices: Tensor) -> Tensor:
    """The same singular vectors, with the singular values moved to about 1.

    Each Newton-Schulz round is x ← (a + b g + c g²) x, with g = x xᵀ. Following g through the rounds leaves two
    products with the wide x instead of ten, and CapsNet's is 256 × 20,736. It needs all of float32's digits.
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    gram = matrix_products(matrices, matrices.mT)
    squared_norm = gram.diagonal(dim1=-2, dim2=-1).sum(-1).clamp_min(1e-24)[:, None, None]
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    gram, rounds = gram / squared_norm, identity * squared_norm.rsqrt()
    for _ in range(5):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        gram, rounds = factor @ gram @ factor, factor @ rounds
    return matrix_products(rounds, matrices)


def hidden_filters(model: torch.nn.Module) -> list[Tensor]:
    """Not those that read pixels, nor depthwise ones: neither maps features to features."""
    convolutions = (each for each in model.modules() if isinstance(each, torch.nn.Conv1d | torch.nn.Conv2d))
    return [each.weight for each in convolutions if each.groups == 1 and each.in_channels >= NARROWEST]


class Muon(torch.optim.AdamW):
    """Muon (Jordan and others, 2024) for convolution filters, and AdamW for every other parameter.

    `torch.optim.Muon` takes matrices only, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, groups: list[dict[str, Any]], filters: list[Tensor], **settings: Any) -> None:
        super().__init__(groups, **settings)
        self.filters = set(filters)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in self.move_filters(group, group["lr"], group["betas"][0]):
                weight.grad = None  # So that AdamW passes over it.
        super().step()

    def move_filters(self, group: dict[str, Any], rate: float | Tensor, momentum: float | Tensor) -> set[Tensor]:
        """Returns those that it has moved."""
        alike: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            if weight in self.filters and weight.grad is not None:
                alike.setdefault(weight.shape, []).append(weight)
        kept, fresh = 1 - rate * group["weight_decay"], 1 - momentum
        for weights in alike.values():
            directions = self._directions(weights, momentum, fresh)
            length = rate * ADAMW_RMS * max(directions.shape[1:]) ** 0.5
            moves = orthogonalised(directions)
            if isinstance(length, Tensor):  # `alpha` takes only a number.
                moves, length = moves * length, 1.0
            for weight, move in zip(weights, moves, strict=True):
                weight.mul_(kept).sub_(move.reshape(weight.shape), alpha=length)
        return {weight for weights in alike.values() for weight in weights}

    def _directions(self, weights: list[Tensor], momentum: float | Tensor, fresh: float | Tensor) -> Tensor:
        """Nesterov's momentum, with one matrix a weight and one filter a row."""
        directions = weights[0].new_empty(len(weights), *weights[0].shape)
        for weight, direction in zip(weights, directions, strict=True):
            assert weight.grad is not None
            if not (state := self.state[weight]):  # AdamW loads no state without `step`.
                state.update(exp_avg=torch.zeros_like(weight), step=torch.zeros(()))
            state["exp_avg"].lerp_(weight.grad, fresh)
            torch.lerp(weight.grad, state["exp_avg"], momentum, out=direction)
        return directions.flatten(2)
