"""Dynamic routing, and attention over votes, as sums over votes with the couplings between them.

An iteration's logits are the votes' agreement with its `queries`, the sum of the parents of all earlier iterations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsmodels.kernels.gpu.activations import couple, couple_grad
from capsmodels.kernels.gpu.launching import LIVE_COPIES, launch, padded, rows_in_tile
from capsmodels.kernels.gpu.rows import Squash
from capsmodels.kernels.gpu.tiles import block_of, load
from capsmodels.kernels.gpu.twin import TritonTwin
from capsmodels.kernels.gpu.votes import Votes
from capsmodels.reference.attention import vote_and_attend
from capsmodels.reference.dynamic import vote_and_route


@dataclass(frozen=True)
class DynamicRouting(TritonTwin):
    """Children [batch, I, D], weights [J, I or 1, E, D], and perhaps a bias [J, E] → parents [batch, J, E]."""

    iterations: int
    leaky: bool
    reads_bfloat16 = may_round = True

    def reference(self, *inputs: Tensor) -> Tensor:
        children, weights, *bias = inputs
        return vote_and_route(children, weights, self.iterations, self.leaky, *bias)

    def values_a_row(self, *inputs: Tensor) -> int:
        parents, _, dim, in_dim = map(padded, inputs[1].shape)
        return LIVE_COPIES * max(parents, max(dim, in_dim) ** 2)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        children, weights, *bias = inputs
        votes = Votes(children.contiguous(), weights.contiguous(), self.may_round)
        # Each iteration's couplings, and room for the gradient of the logits of each but the first.
        shares = weights.new_empty(2 * self.iterations - 1, len(weights), *children.shape[:2])
        shares[0].fill_(self._first_coupling(len(weights)))
        sums: list[Tensor] = []
        queries: list[Tensor] = []
        for couplings in shares[: self.iterations]:
            if sums:
                queries.append(queries[-1] + self._query(sums[-1]) if queries else self._query(sums[-1]))
                self._couple(votes, queries[-1], None, couplings)
            summed = votes.weighted_sum(couplings)
            sums.append(summed + bias[0] if bias else summed)
        parents = Squash().forward(sums[-1])[0].to(children.dtype)
        return parents, [votes.children, votes.weights, shares, *sums, *queries]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        children, weights, shares, *states = saved
        votes, sums, queries = (
            Votes(children, weights, self.may_round),
            states[: self.iterations],
            states[self.iterations :],
        )
        grad_sums, grad_parents = list(Squash().backward(grad, sums[-1:], (), ())), None
        for iteration in range(self.iterations - 1, 0, -1):
            grad_logits = shares[self.iterations - 1 + iteration]
            self._couple(votes, grad_sums[0], shares[iteration], grad_logits)
            grad_query = votes.weighted_sum(grad_logits)
            grad_parents = grad_query if grad_parents is None else grad_parents + grad_query
            grad_sums.insert(0, self._query_grad(sums[iteration - 1], grad_parents))
        stacked = torch.stack([*grad_sums, *queries])
        grad_bias = [stacked[: self.iterations].sum((0, 1)) for _ in inputs[2:]]
        return *votes.gradients(shares, stacked), *grad_bias

    def _query(self, sums: Tensor) -> Tensor:
        return Squash().forward(sums)[0]

    def _query_grad(self, sums: Tensor, grad: Tensor) -> Tensor:
        return Squash().backward(grad, [sums], (), ())[0]

    def _logit_scale(self, dim: int) -> float:
        return 1.0

    def _first_coupling(self, parents: int) -> float:
        return 1 / (parents + 1 if self.leaky else parents)

    def _is_sparse(self) -> bool:
        return False

    def _couple(self, votes: Votes, query: Tensor, couplings: Tensor | None, output: Tensor) -> None:
        """The couplings of the votes' agreements. Or, given those and the sums' gradient, that of the agreements."""
        given = votes.agreements(query)
        parents, columns, values = len(given), given[0].numel(), LIVE_COPIES * padded(len(given))
        block = rows_in_tile(values)
        form = {"J": parents, "J_PAD": padded(parents), "BLOCK": block, "SCALE": self._logit_scale(votes.dim)}
        form |= {"SPARSE": self._is_sparse(), "LEAKY": self.leaky}
        grid = (triton.cdiv(columns, block),)
        launch(_couple_columns, grid, block * values, [given, couplings], [output], columns, **form)


@dataclass(frozen=True, init=False)
class VoteAttention(DynamicRouting):
    """Two iterations. The first sums the votes with couplings of 1, and is scaled instead of squashed."""

    alpha: float
    may_round = False  # Its logits are unbounded, and would magnify the rounding.

    def __init__(self, alpha: float) -> None:
        super().__init__(iterations=2, leaky=False)
        object.__setattr__(self, "alpha", alpha)

    def reference(self, *inputs: Tensor) -> Tensor:
        children, weights = inputs
        return vote_and_attend(children, weights, self.alpha)

    def _query(self, sums: Tensor) -> Tensor:
        return sums

    def _query_grad(self, sums: Tensor, grad: Tensor) -> Tensor:
        return grad

    def _logit_scale(self, dim: int) -> float:
        return dim**-0.5

    def _first_coupling(self, parents: int) -> float:
        return 1.0

    def _is_sparse(self) -> bool:
        return self.alpha != 1


@triton.jit(do_not_specialize=["columns"])
def _couple_columns(
    given: tl.tensor,
    couplings: tl.tensor,
    output: tl.tensor,
    columns: tl.tensor,
    J: tl.constexpr,
    J_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
    SCALE: tl.constexpr,
    SPARSE: tl.constexpr,
    LEAKY: tl.constexpr,
) -> None:
    """Over the first axis of [J, columns]."""
    column, parent = block_of(tl.program_id(0), BLOCK)[:, None], tl.arange(0, J_PAD)[None]
    at, inside = parent * columns.to(tl.int64) + column, (column < columns) & (parent < J)
    if couplings is None:
        tl.store(output + at, couple(SCALE * load(given + at, inside), parent < J, SPARSE, LEAKY), inside)
    else:
        shares = tl.where(column < columns, load(couplings + at, inside), 1.0)  # Zeros would divide by zero.
        tl.store(output + at, SCALE * couple_grad(shares, load(given + at, inside), SPARSE), inside)
