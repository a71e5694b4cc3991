"""Sums over votes on tensor cores, as the four partial derivatives of one form. No vote is ever made.

With shares c [J, B, I], children u [B, I, D], weights W [J, I, E, D] and parents g [B, J, E], the form is Σ c·u·W·g.
Its derivative by g is the weighted sum of the votes, by c their agreements, and by u and W the two gradients. Each is
a matrix product whose long side is the children's I·D values. Shared weights are [J, 1, E, D].
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsmodels.kernels.gpu.launching import FEWEST_WARPS, MOST_WARPS, VALUES_A_WARP, launch, padded, parts_of_sum
from capsmodels.kernels.gpu.tiles import SHORTEST_SIDE, block_of, dot, load, products_on

# The images, and the children's values, in a program's tile.
WIDE_TILE, NARROW_TILE, TILE_WITHOUT_TENSOR_CORES = (64, 128), (64, 64), (16, 32)


class Votes:
    """Those of some children through some weights. `may_round` allows bfloat16 products of bfloat16 children."""

    def __init__(self, children: Tensor, weights: Tensor, may_round: bool) -> None:
        self.children, self.weights = children, weights
        (self.batch, self.count, _), (self.parents, _, self.dim, _) = children.shape, weights.shape
        self.products = products_on(children.device, may_round and children.dtype == torch.bfloat16)

    def agreements(self, parents: Tensor) -> Tensor:
        """[B, J, E] → [J, B, I]."""
        down, across, constants = self._tiling(WIDE_TILE)
        output = self.weights.new_empty(self.parents, self.batch, self.count)
        self._launch(
            _agreements, (down, across, self.parents), [parents, self.children, self.weights], output, constants
        )
        return output

    def weighted_sum(self, shares: Tensor) -> Tensor:
        """[J, B, I] → [B, J, E]."""
        down, across, constants = self._tiling(WIDE_TILE)
        parts = self.weights.new_empty(parts_of_sum(across, down * self.parents), self.batch, self.parents, self.dim)
        reads = [shares, self.children, self.weights]
        self._launch(_weighted_sum, (down, len(parts), self.parents), reads, parts, constants)
        return parts[0] if len(parts) == 1 else parts.sum(0)

    def gradients(self, shares: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
        """By the children and by the weights, of the summed forms of shares [T, J, B, I] and parents [T, B, J, E]."""
        down, across, constants = self._tiling(NARROW_TILE)
        constants["TERMS"], by_children = len(shares), self.children.new_empty(self.children.shape)
        self._launch(_grad_children, (down, across), [shares, parents, self.weights], by_children, constants)
        count = parts_of_sum(down, across * self.parents)
        parts = self.weights.new_empty(count, self.parents, self.count, *self.weights.shape[2:])
        self._launch(_grad_weights, (across, count, self.parents), [shares, parents, self.children], parts, constants)
        return by_children, parts.sum_to_size(1, *self.weights.shape)[0]

    def _tiling(self, tile: tuple[int, int]) -> tuple[int, int, dict[str, Any]]:
        """The tiles down the images and across the children, and the constants of a kernel."""
        in_dim, dim_pad = self.children.shape[2], max(SHORTEST_SIDE, padded(self.dim))
        images, values = TILE_WITHOUT_TENSOR_CORES if self.products == "ieee" else tile
        if self.products == "tf32x3" or dim_pad > SHORTEST_SIDE:  # Either takes more registers for a value.
            values = min(values, NARROW_TILE[1])
        children = max(1, values // padded(in_dim))
        constants = {"J": self.parents, "CHILDREN": self.count, "MATRICES": self.weights.shape[1]}
        constants |= {"E": self.dim, "D": in_dim, "E_PAD": dim_pad, "D_PAD": padded(in_dim)}
        constants |= {"IMAGES": images, "BLOCK": children}
        down, across = triton.cdiv(self.batch, images), triton.cdiv(self.count, children)
        return down, across, constants | {"PRODUCTS": self.products}

    def _launch(
        self, kernel: Any, grid: tuple[int, ...], reads: list[Tensor], output: Tensor, constants: dict[str, Any]
    ) -> None:
        warps = FEWEST_WARPS if max(constants["E_PAD"], constants["D_PAD"]) <= SHORTEST_SIDE else MOST_WARPS
        launch(kernel, grid, warps * VALUES_A_WARP, reads, [output], self.batch, **constants)


@triton.jit
def _locate_children(
    images: tl.tensor,
    block: tl.tensor,
    batch: tl.tensor,
    CHILDREN: tl.constexpr,
    D: tl.constexpr,
    D_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """[images, values] in [B, I, D]."""
    index = block * (BLOCK * D_PAD) + tl.arange(0, BLOCK * D_PAD)
    if D == D_PAD:  # Spelled so that the compiler sees that the values lie together.
        at, exists = index, index < CHILDREN * D
    else:
        at, exists = index // D_PAD * D + index % D_PAD, (index < CHILDREN * D_PAD) & (index % D_PAD < D)
    return images[:, None] * (CHILDREN * D) + at[None], (images[:, None] < batch) & exists[None]


@triton.jit
def _locate_weights(
    parent: tl.tensor,
    block: tl.tensor,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """[children, D_PAD, E_PAD] in [J, MATRICES, E, D]."""
    child = (block * BLOCK + tl.arange(0, BLOCK))[:, None, None]
    column, row = tl.arange(0, D_PAD)[None, :, None], tl.arange(0, E_PAD)[None, None]
    matrix = parent * tl.full((), MATRICES, tl.int64) + child % MATRICES
    return (matrix * E + row) * D + column, (child < CHILDREN) & (column < D) & (row < E)


@triton.jit
def _load_weights(
    weights: tl.tensor,
    parent: tl.tensor,
    block: tl.tensor,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """[values, E_PAD]."""
    at, inside = _locate_weights(parent, block, CHILDREN, MATRICES, E, D, E_PAD, D_PAD, BLOCK)
    return tl.reshape(load(weights + at, inside), (BLOCK * D_PAD, E_PAD))


@triton.jit
def _locate_shares(
    row: tl.tensor, images: tl.tensor, block: tl.tensor, batch: tl.tensor, CHILDREN: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """[images, children] in [rows, B, I]."""
    child = (block * BLOCK + tl.arange(0, BLOCK))[None]
    return (row * batch.to(tl.int64) + images[:, None]) * CHILDREN + child, (images[:, None] < batch) & (
        child < CHILDREN
    )


@triton.jit
def _load_shares(
    shares: tl.tensor,
    row: tl.tensor,
    images: tl.tensor,
    block: tl.tensor,
    batch: tl.tensor,
    CHILDREN: tl.constexpr,
    D_PAD: tl.constexpr,
    IMAGES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """[images, values]: each share once for each of its child's values."""
    at, inside = _locate_shares(row, images, block, batch, CHILDREN, BLOCK)
    repeated = tl.broadcast_to(load(shares + at, inside)[:, :, None], (IMAGES, BLOCK, D_PAD))
    return tl.reshape(repeated, (IMAGES, BLOCK * D_PAD))


@triton.jit
def _locate_parents(
    term: tl.tensor,
    parent: tl.tensor,
    images: tl.tensor,
    batch: tl.tensor,
    J: tl.constexpr,
    E: tl.constexpr,
    E_PAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """[images, E_PAD] in [terms, B, J, E]."""
    dimension = tl.arange(0, E_PAD)[None]
    at = ((term * batch.to(tl.int64) + images[:, None]) * J + parent) * E + dimension
    return at, (images[:, None] < batch) & (dimension < E)


@triton.jit(do_not_specialize=["batch"])
def _agreements(
    parents: tl.tensor,
    children: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    batch: tl.tensor,
    J: tl.constexpr,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    IMAGES: tl.constexpr,
    BLOCK: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> None:
    images, block, parent = block_of(tl.program_id(0), IMAGES), tl.program_id(1), tl.program_id(2)
    at, inside = _locate_parents(0, parent, images, batch, J, E, E_PAD)
    w = _load_weights(weights, parent, block, CHILDREN, MATRICES, E, D, E_PAD, D_PAD, BLOCK)
    wanted = dot(load(parents + at, inside), tl.trans(w), PRODUCTS)
    at, inside = _locate_children(images, block, batch, CHILDREN, D, D_PAD, BLOCK)
    agreements = tl.sum(tl.reshape(wanted * load(children + at, inside), (IMAGES, BLOCK, D_PAD)), 2)
    at, inside = _locate_shares(parent, images, block, batch, CHILDREN, BLOCK)
    tl.store(output + at, agreements, inside)


@triton.jit(do_not_specialize=["batch"])
def _weighted_sum(
    shares: tl.tensor,
    children: tl.tensor,
    weights: tl.tensor,
    parts: tl.tensor,
    batch: tl.tensor,
    J: tl.constexpr,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    IMAGES: tl.constexpr,
    BLOCK: tl.constexpr,
    PRODUCTS: tl.constexpr,
) -> None:
    images, part, parent = block_of(tl.program_id(0), IMAGES), tl.program_id(1), tl.program_id(2)
    total = tl.zeros((IMAGES, E_PAD), tl.float32)
    for block in range(part, tl.cdiv(CHILDREN, BLOCK), tl.num_programs(1)):
        at, inside = _locate_children(images, block, batch, CHILDREN, D, D_PAD, BLOCK)
        c = _load_shares(shares, parent, images, block, batch, CHILDREN, D_PAD, IMAGES, BLOCK)
        w = _load_weights(weights, parent, block, CHILDREN, MATRICES, E, D, E_PAD, D_PAD, BLOCK)
        total += dot(c * load(children + at, inside), w, PRODUCTS)
    at_parents, in_parents = _locate_parents(part, parent, images, batch, J, E, E_PAD)
    tl.store(parts + at_parents, total, in_parents)


@triton.jit(do_not_specialize=["batch"])
def _grad_children(
    shares: tl.tensor,
    parents: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    batch: tl.tensor,
    J: tl.constexpr,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    IMAGES: tl.constexpr,
    BLOCK: tl.constexpr,
    PRODUCTS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    images, block = block_of(tl.program_id(0), IMAGES), tl.program_id(1)
    total = tl.zeros((IMAGES, BLOCK * D_PAD), tl.float32)
    for parent in range(J):
        w = tl.trans(_load_weights(weights, parent, block, CHILDREN, MATRICES, E, D, E_PAD, D_PAD, BLOCK))
        for term in range(TERMS):
            at, inside = _locate_parents(term, parent, images, batch, J, E, E_PAD)
            c = _load_shares(shares, term * J + parent, images, block, batch, CHILDREN, D_PAD, IMAGES, BLOCK)
            total += c * dot(load(parents + at, inside), w, PRODUCTS)
    at_children, in_children = _locate_children(images, block, batch, CHILDREN, D, D_PAD, BLOCK)
    tl.store(output + at_children, total, in_children)


@triton.jit(do_not_specialize=["batch"])
def _grad_weights(
    shares: tl.tensor,
    parents: tl.tensor,
    children: tl.tensor,
    parts: tl.tensor,
    batch: tl.tensor,
    J: tl.constexpr,
    CHILDREN: tl.constexpr,
    MATRICES: tl.constexpr,
    E: tl.constexpr,
    D: tl.constexpr,
    E_PAD: tl.constexpr,
    D_PAD: tl.constexpr,
    IMAGES: tl.constexpr,
    BLOCK: tl.constexpr,
    PRODUCTS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    """Some images' part of the gradient, for each child apart even if they share their matrices."""
    block, part, parent = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    total = tl.zeros((BLOCK * D_PAD, E_PAD), tl.float32)
    for down in range(part, tl.cdiv(batch, IMAGES), tl.num_programs(1)):
        images = block_of(down, IMAGES)
        at_children, in_children = _locate_children(images, block, batch, CHILDREN, D, D_PAD, BLOCK)
        u = load(children + at_children, in_children)
        for term in range(TERMS):
            at, inside = _locate_parents(term, parent, images, batch, J, E, E_PAD)
            c = _load_shares(shares, term * J + parent, images, block, batch, CHILDREN, D_PAD, IMAGES, BLOCK)
            total += dot(tl.trans(c * u), load(parents + at, inside), PRODUCTS)
    at_own, in_own = _locate_weights(part * J + parent, block, CHILDREN, CHILDREN, E, D, E_PAD, D_PAD, BLOCK)
    tl.store(parts + at_own, tl.reshape(total, (BLOCK, D_PAD, E_PAD)), in_own)
