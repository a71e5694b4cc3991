"""A product of k reflections without a loop over them in Python."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsmodels.kernels.compiler import library
from capsmodels.kernels.pointers import Pointer, reads, writes
from capsmodels.kernels.twin import Twin
from capsmodels.reference.householder import householder
from capsmodels.reference.precision import length, widen


class FusedHouseholder(Twin):
    """For small matrices, where calling torch's operations costs more than their arithmetic (c/householder.c)."""

    def reference(self, *inputs: Tensor) -> Tensor:
        return householder(inputs[0])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        *stack, _, dim = inputs[0].shape
        output = inputs[0].new_empty(*stack, dim, dim)
        self._run("forward", inputs[0], writes(output, output.numel()))
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        vectors = inputs[0]
        grad_vectors, size = vectors.new_empty(vectors.shape), vectors.shape[:-2].numel() * vectors.shape[-1] ** 2
        self._run("backward", vectors, reads(grad, size), writes(grad_vectors, vectors.numel()))
        return [grad_vectors]

    def _run(self, function: str, vectors: Tensor, *others: Pointer) -> None:
        products, (count, dim) = vectors.shape[:-2].numel(), vectors.shape[-2:]
        library("householder", D=dim).run(function, reads(vectors, vectors.numel()), *others, products, count)


def householder_by_solve(vectors: Tensor) -> Tensor:
    """The compact WY form: with unit rows U, the product is I − Uᵀ T⁻¹ U, where T = ½ I + the strict upper UUᵀ."""
    units = widen(vectors) / length(vectors)
    # The solver reads only the strict upper triangle of 2T, and takes its diagonal as ones.
    doubled = 2 * units
    solved = torch.linalg.solve_triangular(doubled @ units.mT, doubled, upper=True, unitriangular=True)
    identity = torch.eye(units.shape[-1], dtype=units.dtype, device=units.device)
    return (identity - units.mT @ solved).to(vectors.dtype)


def householder_by_halves(vectors: Tensor) -> Tensor:
    """Neighbours multiplied in pairs, log k times: a small graph for tracers, and ONNX has no triangular solve."""
    units = widen(vectors) / length(vectors)
    identity = torch.eye(units.shape[-1], dtype=units.dtype, device=units.device)
    factors = identity - 2 * units.unsqueeze(-1) * units.unsqueeze(-2)
    while (count := factors.shape[-3]) > 1:
        paired = factors[..., 0 : count - 1 : 2, :, :] @ factors[..., 1::2, :, :]
        factors = torch.cat([paired, factors[..., -1:, :, :]], -3) if count % 2 else paired
    return factors.squeeze(-3).to(vectors.dtype)
