"""Learned matrices, orthogonal or free, behind one call."""

import torch
from torch import Tensor, nn

from capsmodels import ops


class HouseholderMatrices(nn.Module):
    """A stack of orthogonal matrices [*stack, rows, columns], each a product of learned reflections.

    A matrix that is not square is a slice of one that is: a tall one keeps lengths and angles, and a wide one has
    orthonormal rows. min(rows, columns) reflections reach every such slice.
    """

    def __init__(self, *shape: int) -> None:
        super().__init__()
        *stack, self.rows, self.columns = shape
        long, short = max(shape[-2:]), min(shape[-2:])
        # Only a vector's direction counts, so its length sets how fast Adam turns it.
        self.vectors = nn.Parameter(0.5 * torch.randn(*stack, short, long) / long**0.5)

    def forward(self) -> Tensor:
        tall = self._tall()
        return tall if self.rows >= self.columns else tall.mT

    def orthogonality_error(self) -> Tensor:
        """max |WᵀW − I|."""
        tall = self._tall().detach().cpu().double()
        return (tall.mT @ tall - torch.eye(tall.shape[-1])).abs().max()

    def _tall(self) -> Tensor:
        return ops.householder(self.vectors)[..., : self.vectors.shape[-2]]

    def extra_repr(self) -> str:
        return " x ".join(map(str, (*self.vectors.shape[:-2], self.rows, self.columns)))


class FreeMatrices(nn.Module):
    """Unconstrained matrices, as many parameters as `HouseholderMatrices`, whose columns start about `gain` long."""

    def __init__(self, *shape: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape) * gain / shape[-2] ** 0.5)

    def forward(self) -> Tensor:
        return self.weight

    def extra_repr(self) -> str:
        return " x ".join(map(str, self.weight.shape))


def matrices(*shape: int, orthogonal: bool) -> nn.Module:
    return HouseholderMatrices(*shape) if orthogonal else FreeMatrices(*shape)
