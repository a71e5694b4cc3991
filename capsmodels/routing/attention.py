"""OrthCaps' attention routing (arXiv 2403.13351)."""

import torch
from torch import Tensor

from capsmodels.reference.dynamic import weighted_sum
from capsmodels.routing.base import register_routing
from capsmodels.routing.matrices import matrices
from capsmodels.routing.simplified_attention import SimplifiedAttentionRouting


@register_routing("attention")
class AttentionRouting(SimplifiedAttentionRouting):
    """As simplified attention, with Q, K and V made by three matrices W_Q, W_K and W_V."""

    version = 1

    def build(self) -> None:
        self.projections = matrices(3, self.dim, self.dim, orthogonal=self.orthogonal)
        with torch.no_grad():  # W_K = W_Q: each capsule starts by attending to itself, or depth scrambles the signal.
            for stack in self.projections.parameters():
                stack[1] = stack[0]

    def couple(self, votes: Tensor) -> Tensor:
        w_query, w_key, _ = self.projections().unbind()
        # q · (W_K û) = (W_Kᵀ q) · û: one product a parent instead of one a vote.
        return self._attend(votes.sum(2) @ w_query.mT @ w_key, votes)

    def combine(self, votes: Tensor, couplings: Tensor) -> Tensor:
        return self.squash(weighted_sum(votes, couplings) @ self.projections()[2].mT)

    def folded(self, transforms: Tensor) -> tuple[Tensor, Tensor]:
        w_query, w_key, w_value = (self.projections()[:, None] @ transforms).unbind()
        return w_key.mT @ w_query, w_value
