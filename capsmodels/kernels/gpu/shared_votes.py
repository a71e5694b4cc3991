"""A layer of OrthCaps' authors as one launch each way: casting the votes, attending over the children, and the squash.

Each parent of each position is routed apart from the others, so a program holds one parent's votes at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from capsmodels.kernels.gpu.activations import couple, couple_grad, squash, squash_grad
from capsmodels.kernels.gpu.launching import LARGEST_TILE, LIVE_COPIES, launch, padded
from capsmodels.kernels.gpu.tiles import SHORTEST_SIDE, block_of, dot, load, locate, products_on
from capsmodels.kernels.gpu.twin import TritonTwin
from capsmodels.reference.attention import attend_over_children


@dataclass(frozen=True)
class AttentionOverChildren(TritonTwin):
    """The inputs are those of `attend_over_children`. `alpha` is 1 or 1.5."""

    alpha: float
    slope: float
    reads_bfloat16 = True

    def reference(self, *inputs: Tensor) -> Tensor:
        children, weights, bias, to_query, to_parent = inputs
        return attend_over_children(children, weights, bias, to_query, to_parent, self.alpha, self.slope)

    def values_a_row(self, *inputs: Tensor) -> int:
        side = max(SHORTEST_SIDE, *map(padded, inputs[1].shape[1:]))
        return LIVE_COPIES * max(padded(inputs[0].shape[1]), side) * side

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        output = inputs[0].new_empty(len(inputs[0]), *inputs[2].shape)
        self._launch(_attend_over_children, inputs, [output], len(inputs[2]))
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        children, *learned = inputs
        sizes, grad_children = [each.numel() for each in learned], children.new_empty(children.shape)
        by_program = learned[0].new_empty(triton.cdiv(len(children), self._positions(inputs)), sum(sizes))
        self._launch(_attend_over_children_backward, [*inputs, grad], [grad_children, by_program], 1)
        parts = zip(by_program.sum(0).split(sizes), learned, strict=True)
        return grad_children, *(part.view(like.shape) for part, like in parts)

    def _positions(self, inputs: Sequence[Tensor]) -> int:
        """In a program's tile."""
        return max(LARGEST_TILE // 2 // self.values_a_row(*inputs), SHORTEST_SIDE // padded(inputs[0].shape[1]), 1)

    def _launch(self, kernel: object, reads: Sequence[Tensor], writes: Sequence[Tensor], across: int) -> None:
        (rows, count, in_dim), (parents, dim, _) = reads[0].shape, reads[1].shape
        sides = {
            "J": parents,
            "N": count,
            "E": dim,
            "D": in_dim,
            "N_PAD": padded(count),
            "BLOCK": self._positions(reads),
        }
        sides |= {"E_PAD": max(SHORTEST_SIDE, padded(dim)), "D_PAD": max(SHORTEST_SIDE, padded(in_dim))}
        form = {"SLOPE": self.slope, "SPARSE": self.alpha != 1, "PRODUCTS": products_on(reads[0].device, False)}
        grid = triton.cdiv(rows, sides["BLOCK"]), across
        launch(kernel, grid, sides["BLOCK"] * self.values_a_row(*reads), reads, writes, rows, **sides, **form)


@triton.jit
def _locate_matrix(
    parent: tl.tensor, M: tl.constexpr, N: tl.constexpr, M_PAD: tl.constexpr, N_PAD: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    rows, columns = tl.arange(0, M_PAD)[:, None], tl.arange(0, N_PAD)[None]
    return (parent * M + rows) * N + columns, (rows < M) & (columns < N)


@triton.jit
def _locate_parent(
    positions: tl.tensor, parent: tl.tensor, rows: tl.tensor, J: tl.constexpr, E: tl.constexpr, E_PAD: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    dimension = tl.arange(0, E_PAD)[None]
    return (positions[:, None] * J + parent) * E + dimension, (positions[:, None] < rows) & (dimension < E)


@triton.jit
def _mapped(x: tl.tensor, matrix: tl.tensor) -> tl.tensor:
    """x @ matrix.mT, for fewer rows than `dot` takes."""
    return tl.sum(x[:, None, :] * matrix[None], 2)


@triton.jit
def _mapped_back(x: tl.tensor, matrix: tl.tensor) -> tl.tensor:
    return tl.sum(x[:, :, None] * matrix[None], 1)


@triton.jit
def _outer_sum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.sum(a[:, :, None] * b[:, None, :], 0)


@triton.jit
def _route(
    u: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    to_query: tl.tensor,
    N: tl.constexpr,
    E: tl.constexpr,
    N_PAD: tl.constexpr,
    E_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
    SLOPE: tl.constexpr,
    SPARSE: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """From children [positions · children, D]: one parent's votes [positions, children, E], query and couplings."""
    real = tl.arange(0, N_PAD)[None] < N
    cast = tl.reshape(dot(u, tl.trans(w), PRODUCTS) + bias, (BLOCK, N_PAD, E_PAD))
    votes = tl.where(real[:, :, None], tl.where(cast > 0, cast, SLOPE * cast), 0.0)
    query = _mapped(tl.sum(votes, 1), to_query) * E**-0.5
    return votes, query, couple(tl.sum(votes * query[:, None], 2), real, SPARSE, False)


@triton.jit(do_not_specialize=["rows"])
def _attend_over_children(
    children: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    to_queries: tl.tensor,
    to_parents: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    J: tl.constexpr,
    N: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    N_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    SLOPE: tl.constexpr,
    SPARSE: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> None:
    positions, parent = block_of(tl.program_id(0), BLOCK), tl.program_id(1)
    at_children, in_children = locate(positions, rows, N, D, N_PAD, D_PAD)
    u = tl.reshape(load(children + at_children, in_children), (BLOCK * N_PAD, D_PAD))
    at_weights, in_weights = _locate_matrix(parent, E, D, E_PAD, D_PAD)
    at_bias, in_bias = _locate_matrix(parent, 1, E, 1, E_PAD)
    at_square, in_square = _locate_matrix(parent, E, E, E_PAD, E_PAD)
    w, bias = load(weights + at_weights, in_weights), load(biases + at_bias, in_bias)
    to_query, to_parent = load(to_queries + at_square, in_square), load(to_parents + at_square, in_square)
    votes, _, couplings = _route(u, w, bias, to_query, N, E, N_PAD, E_PAD, BLOCK, SLOPE, SPARSE, PRODUCTS)
    sums = _mapped(tl.sum(couplings[:, :, None] * votes, 1), to_parent)
    at, inside = _locate_parent(positions, parent, rows, J, E, E_PAD)
    tl.store(output + at, squash(sums), inside)


@triton.jit(do_not_specialize=["rows"])
def _attend_over_children_backward(
    children: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    to_queries: tl.tensor,
    to_parents: tl.tensor,
    grad: tl.tensor,
    grad_children: tl.tensor,
    by_program: tl.tensor,
    rows: tl.tensor,
    J: tl.constexpr,
    N: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    N_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    SLOPE: tl.constexpr,
    SPARSE: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> None:
    """A program writes its positions' part of the four learned tensors' gradients, one after another."""
    positions = block_of(tl.program_id(0), BLOCK)
    own = by_program + tl.program_id(0).to(tl.int64) * (J * E * (D + 1 + 2 * E))
    at_children, in_children = locate(positions, rows, N, D, N_PAD, D_PAD)
    u = tl.reshape(load(children + at_children, in_children), (BLOCK * N_PAD, D_PAD))
    grad_u = tl.zeros((BLOCK * N_PAD, D_PAD), tl.float32)
    for parent in tl.range(J, num_stages=1):
        at_weights, in_weights = _locate_matrix(parent, E, D, E_PAD, D_PAD)
        at_bias, in_bias = _locate_matrix(parent, 1, E, 1, E_PAD)
        at_square, in_square = _locate_matrix(parent, E, E, E_PAD, E_PAD)
        w, bias = load(weights + at_weights, in_weights), load(biases + at_bias, in_bias)
        to_query, to_parent = load(to_queries + at_square, in_square), load(to_parents + at_square, in_square)
        votes, query, couplings = _route(u, w, bias, to_query, N, E, N_PAD, E_PAD, BLOCK, SLOPE, SPARSE, PRODUCTS)
        mean = tl.sum(couplings[:, :, None] * votes, 1)
        at, inside = _locate_parent(positions, parent, rows, J, E, E_PAD)
        grad_sums = squash_grad(_mapped(mean, to_parent), load(grad + at, inside))
        tl.store(own + J * E * (D + 1 + E) + at_square, _outer_sum(grad_sums, mean), in_square)
        grad_mean = _mapped_back(grad_sums, to_parent)[:, None]
        grad_logits = couple_grad(couplings, tl.sum(votes * grad_mean, 2), SPARSE)[:, :, None]
        grad_query = tl.sum(grad_logits * votes, 1) * E**-0.5
        tl.store(own + J * E * (D + 1) + at_square, _outer_sum(grad_query, tl.sum(votes, 1)), in_square)
        grad_votes = couplings[:, :, None] * grad_mean + grad_logits * query[:, None]
        grad_votes += _mapped_back(grad_query, to_query)[:, None]
        slopes = tl.where(tl.arange(0, N_PAD)[None, :, None] < N, tl.where(votes > 0, 1.0, SLOPE), 0.0)
        grad_cast = tl.reshape(grad_votes * slopes, (BLOCK * N_PAD, E_PAD))
        tl.store(own + J * E * D + at_bias, tl.sum(grad_cast, 0, keep_dims=True), in_bias)
        tl.store(own + at_weights, dot(tl.trans(grad_cast), u, PRODUCTS), in_weights)
        grad_u += dot(grad_cast, w, PRODUCTS)
    tl.store(grad_children + at_children, tl.reshape(grad_u, (BLOCK, N_PAD, D_PAD)), in_children)
