"""EM routing (Hinton, Sabour and Frosst, ICLR 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsmodels.common.options import option
from capsmodels.reference.em import Mixture, inverse_temperature, log_uniform
from capsmodels.reference.precision import widen
from capsmodels.reference.windows import Windows
from capsmodels.routing.base import Capsules, Children, register_routing
from capsmodels.routing.poses import PoseRouting


@register_routing("em")
class EMRouting(PoseRouting):
    """A parent is a Gaussian fitted to its votes, and is active if they are many and agree."""

    version = 1

    @dataclass(frozen=True)
    class Options:
        iterations: int = option(3, least=1, most=100)
        least_variance: float = option(0.01, least=1e-6)

    def build(self) -> None:
        # λ β_a, the logit of a parent that has no child. β_a itself would have to move by thousands to matter.
        self.empty_logit = nn.Parameter(torch.full((self.num_parents,), -3.0))
        self.beta_u = nn.Parameter(torch.zeros(self.num_parents))

    @property
    def beta_a(self) -> Tensor:
        return widen(self.empty_logit) / inverse_temperature(self.options.iterations)

    def log_couplings(self, votes: Tensor, children: Children) -> list[Tensor]:
        return self.mixture(children.windows).log_couplings(votes, children.activations, self.options.iterations)

    def parents(self, votes: Tensor, children: Children, couplings: Tensor) -> Capsules:
        fitted = self.mixture(children.windows).m_step(votes, children.activations, couplings, self.options.iterations)
        return Capsules(fitted.means, fitted.logits.sigmoid())

    def log_uniform(self, children: Children) -> Tensor:
        return log_uniform(children.activations, self.num_parents, children.windows)

    def mixture(self, windows: Windows | None) -> Mixture:
        return Mixture(self.beta_a, self.beta_u, self.options.least_variance, self.num_children, windows)
