"""OrthCaps' simplified attention routing (arXiv 2403.13351)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from capsmodels import ops
from capsmodels.common.options import option
from capsmodels.kernels import choice
from capsmodels.reference.attention import attention_logits
from capsmodels.reference.dynamic import agreement
from capsmodels.reference.windows import Windows
from capsmodels.routing.base import COUPLING_AXES, Routing, register_routing


@register_routing("simplified_attention")
class SimplifiedAttentionRouting(Routing):
    """C = entmax(Q Kᵀ / √d) over `couplings_over`, then squash(C V), with the votes themselves as Q, K and V.

    Where each parent has votes of its own, its query is their sum. `among` is the form in which all parents see the
    same n capsules, and parent j's query is capsule j.
    """

    version = 1

    @dataclass(frozen=True)
    class Options:
        alpha: float = option(1.5, least=1)
        couplings_over: Literal["parents", "children"] = "parents"

    def __init__(self, parents: int, children: int, dim: int, in_dim: int, orthogonal: bool, options: Any) -> None:
        super().__init__(parents, children, dim, in_dim, orthogonal, options)
        self.couplings_sum_over = options.couplings_over

    def forward(self, votes: Tensor, *query_key_value: Tensor) -> Tensor:
        """With the three matrices it is `among`. Layers call this, so that hooks see the routing."""
        return self.among(votes, *query_key_value) if query_key_value else super().forward(votes)

    def couple(self, votes: Tensor) -> Tensor:
        return self._attend(votes.sum(2), votes)

    def route(self, children: Tensor, weights: Tensor, windows: Windows | None = None) -> Tensor:
        if not self.may_fuse(SimplifiedAttentionRouting) or self.couplings_sum_over != "parents":
            return super().route(children, weights)
        return choice.vote_and_attend(children, weights, self.options.alpha)

    def folded(self, transforms: Tensor) -> tuple[Tensor, Tensor]:
        """The two last matrices of `attend_over_children`, if each parent's votes first pass its own of these."""
        return transforms.mT @ transforms, transforms

    def among(self, capsules: Tensor, w_query: Tensor, w_key: Tensor, w_value: Tensor) -> Tensor:
        if self.borrowed is not None or self.squash is not ops.squash or self.couplings_sum_over != "parents":
            return self.squash(self.couplings_among(capsules, w_query, w_key) @ (capsules @ w_value.mT))
        return ops.attention_routing(capsules, self._in_force(w_query), w_key, w_value, self.options.alpha)

    def couplings_among(self, capsules: Tensor, w_query: Tensor, w_key: Tensor) -> Tensor:
        if self.borrowed is not None and not self.forced_uniform:
            return self.borrowed_for(capsules.shape[:-2].numel()).unflatten(0, capsules.shape[:-2])
        return self._normalised(attention_logits(capsules, self._in_force(w_query), w_key))

    def _attend(self, queries: Tensor, keys: Tensor) -> Tensor:
        return self._normalised(agreement(keys, queries) / self.dim**0.5)

    def _normalised(self, logits: Tensor) -> Tensor:
        return ops.entmax(logits, self.options.alpha, dim=COUPLING_AXES[self.couplings_sum_over])

    def _in_force(self, w_query: Tensor) -> Tensor:
        return torch.zeros_like(w_query) if self.forced_uniform else w_query
