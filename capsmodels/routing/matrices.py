"""Learned matrices, orthogonal or free, behind one call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from capsmodels import ops
from capsmodels.kernels.twin import is_hooked
from capsmodels.reference.modes import is_eager


class HouseholderMatrices(nn.Module):
    """A stack of orthogonal matrices [*stack, rows, columns], each a product of learned reflections.

    A matrix that is not square is a slice of one that is: a tall one keeps lengths and angles, and a wide one has
    orthonormal rows. min(rows, columns) reflections reach every such slice.
    """

    formed: Tensor | None = None  # Set by `formed_at_once`.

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
        products = self.formed if self.formed is not None and _is_run_once() else ops.householder(self.vectors)
        return products[..., : self.vectors.shape[-2]]

    def extra_repr(self) -> str:
        return " x ".join(map(str, (*self.vectors.shape[:-2], self.rows, self.columns)))


def householder_matrices(model: nn.Module) -> list[HouseholderMatrices]:
    return [module for module in model.modules() if isinstance(module, HouseholderMatrices)]


@contextmanager
def formed_at_once(modules: Sequence[HouseholderMatrices]) -> Iterator[None]:
    """Within the block, in which their vectors must not change, they give products made by one call for each size."""
    alike = defaultdict(list)
    for module in modules:
        if not is_hooked(module):  # A hook may replace its vectors.
            alike[module.vectors.shape[-2:], module.vectors.requires_grad].append(module)
    try:
        for (shape, _), group in alike.items():
            stacks = [module.vectors.reshape(-1, *shape) for module in group]
            parts = ops.householder(torch.cat(stacks)).split(list(map(len, stacks)))
            for module, part in zip(group, parts, strict=True):
                module.formed = part.view(*module.vectors.shape[:-2], *part.shape[1:])
        yield
    finally:
        for module in modules:
            vars(module).pop("formed", None)


def _is_run_once() -> bool:
    """Under activation checkpointing a layer runs again in the backward pass, and must then do the same."""
    return is_eager() and torch._C._autograd._top_saved_tensors_default_hooks(True) is None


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
