"""Inverted dot-product attention routing (Tsai, Srivastava, Goh and Salakhutdinov, ICLR 2020)."""

from dataclasses import dataclass

from torch import Tensor, nn

from capsmodels.common.options import option
from capsmodels.errors import OptionError
from capsmodels.reference.dynamic import agreement, weighted_sum
from capsmodels.routing.base import Capsules, Routing, register_routing, uniform_like


@register_routing("inverted_attention")
class InvertedAttentionRouting(Routing):
    """Parents, layer-normalised, compete for the attention of the children. Logits do not accumulate.

    One linear map, shared by the parents, turns a pose into a logit. Its sigmoid is the parent's length.
    """

    version = 1
    own_squash = None

    @dataclass(frozen=True)
    class Options:
        iterations: int = option(2, least=1, most=100)

    def build(self) -> None:
        if self.dim < 2:
            raise OptionError("routing", "inverted_attention normalises each pose, so it needs 2 dimensions or more.")
        self.norm = nn.LayerNorm(self.dim)
        self.readout = nn.Linear(self.dim, 1)

    def couplings_by_iteration(self, votes: Tensor) -> list[Tensor]:
        history = [uniform_like(votes)]
        for _ in range(self.options.iterations - 1):
            poses = self.norm(weighted_sum(votes, history[-1]))
            history.append((agreement(votes, poses) / self.dim**0.5).softmax(1))
        return history

    def couple(self, votes: Tensor) -> Tensor:
        return self.couplings_by_iteration(votes)[-1]

    def combine(self, votes: Tensor, couplings: Tensor) -> Tensor:
        poses = self.norm(weighted_sum(votes, couplings))
        return Capsules(poses, self.readout(poses).squeeze(-1).sigmoid()).vectors()
