"""Dynamic routing by agreement (Sabour, Frosst and Hinton, arXiv 1710.09829)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsmodels import ops
from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.kernels import choice
from capsmodels.reference.dynamic import Squashing, dynamic_couplings, squashed_sum
from capsmodels.reference.squash import squash
from capsmodels.reference.windows import Windows
from capsmodels.routing.base import Routing, register_routing


@register_routing("dynamic")
class DynamicRouting(Routing):
    version = 1

    @dataclass(frozen=True)
    class Options:
        iterations: int = option(3, least=1, most=1000)
        tolerance: float | None = option(None, least=0, most=1)
        leaky: bool = False
        routing_bias: bool = False

        def __post_init__(self) -> None:
            if self.tolerance is not None and self.iterations < 3:
                raise OptionError(
                    "tolerance", "cannot stop fewer than 3 iterations early. Raise `iterations`, the cap."
                )

    parent_bias: nn.Parameter

    def build(self) -> None:
        if getattr(self.options, "leaky", False):
            self.couplings_sum_to = None
        if getattr(self.options, "routing_bias", False):  # A subclass may have options of its own.
            self.parent_bias = nn.Parameter(torch.full((self.num_parents * self.dim,), 0.1))  # Flat, so not decayed.

    def couplings_by_iteration(self, votes: Tensor) -> list[Tensor]:
        return dynamic_couplings(
            votes,
            self.options.iterations,
            self.options.tolerance,
            self.options.leaky,
            self._bias(),
            self._plain_squash(),
        )

    def couple(self, votes: Tensor) -> Tensor:
        return self.couplings_by_iteration(votes)[-1]

    def combine(self, votes: Tensor, couplings: Tensor) -> Tensor:
        bias = self._bias()
        return (
            super().combine(votes, couplings)
            if bias is None
            else squashed_sum(votes, couplings, bias, self._plain_squash())
        )

    def route(self, children: Tensor, weights: Tensor, windows: Windows | None = None) -> Tensor:
        if not self.may_fuse(DynamicRouting) or self.options.tolerance is not None:
            return super().route(children, weights)
        return choice.vote_and_route(children, weights, self.options.iterations, self.options.leaky, self._bias())

    def _plain_squash(self) -> Squashing:
        return squash if self.squash is ops.squash else self.squash

    def _bias(self) -> Tensor | None:
        return self.parent_bias.view(self.num_parents, -1) if hasattr(self, "parent_bias") else None
