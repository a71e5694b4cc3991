"""Dynamic routing that never stores the votes: each child's are made again, in cache, when needed (c/dynamic.c)."""

import math
from collections.abc import Sequence

from torch import Tensor

from capsmodels.kernels.compiler import LANES, library
from capsmodels.kernels.pointers import Pointer, reads, writes
from capsmodels.kernels.twin import Twin
from capsmodels.reference.attention import vote_and_attend
from capsmodels.reference.dynamic import vote_and_route


class FusedDynamicRouting(Twin):
    attends = sparse = False

    def __init__(self, iterations: int, leaky: bool) -> None:
        self.iterations, self.leaky = iterations, leaky

    def reference(self, *inputs: Tensor) -> Tensor:
        children, weights, *bias = inputs
        return vote_and_route(children, weights, self.iterations, self.leaky, *bias)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        children, weights, *bias = inputs
        parents, count, dim, _ = weights.shape
        blocks = math.ceil(len(children) / LANES)
        output = children.new_empty(len(children), parents, dim)
        sums, earlier = (children.new_empty(blocks, self.iterations, parents, dim, LANES) for _ in range(2))
        saved = sums, earlier, children.new_empty(blocks, self.iterations - 1, count, parents, LANES)
        start = reads(bias[0], parents * dim) if bias else None
        self._run("forward", children, weights, start, *map(writes, (*saved, output), self._counts(children, weights)))
        return output, saved

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        children, weights, *bias = inputs
        counts = states, _, pairs, _ = self._counts(children, weights)
        grad_sums = children.new_empty(saved[0].shape)
        scratch = writes(grad_sums, states), writes(children.new_empty(pairs), pairs)
        grad_children = children.new_empty(children.shape)
        grad_weights = weights.new_empty(weights.shape) if needed[1] else None
        found = (None if each is None else writes(each, each.numel()) for each in (grad_children, grad_weights))
        self._run("backward", children, weights, *map(reads, (*saved, grad), counts), *scratch, *found)
        return grad_children, grad_weights, *(grad_sums.sum((0, 1, 4)) for _ in bias)

    def _counts(self, children: Tensor, weights: Tensor) -> tuple[int, int, int, int]:
        """The floats in the kernel's `sums`, `earlier`, `couplings` and `output`."""
        parents, count, dim, _ = weights.shape
        batch = len(children)
        padded = math.ceil(batch / LANES) * LANES
        states = padded * self.iterations * parents * dim
        return states, states, padded * (self.iterations - 1) * count * parents, batch * parents * dim

    def _run(self, function: str, children: Tensor, weights: Tensor, *tensors: Pointer | None) -> None:
        parents, count, dim, in_dim = weights.shape
        batch = len(children)
        given = reads(children, batch * count * in_dim), reads(weights, parents * count * dim * in_dim)
        sizes = (batch, count, parents, self.iterations, int(self.leaky))
        kernels = library("dynamic", D=in_dim, E=dim, ATTENDS=int(self.attends), SPARSE=int(self.sparse))
        kernels.run(function, *given, *tensors, *sizes)


class FusedVoteAttention(FusedDynamicRouting):
    """Simplified attention is two such iterations, of which the first gives the queries and is not squashed."""

    attends = True

    def __init__(self, alpha: float) -> None:
        super().__init__(iterations=2, leaky=False)
        self.alpha, self.sparse = alpha, alpha != 1

    def reference(self, *inputs: Tensor) -> Tensor:
        children, weights = inputs
        return vote_and_attend(children, weights, self.alpha)
