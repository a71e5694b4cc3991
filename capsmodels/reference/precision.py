"""Keeping sensitive arithmetic out of half precision, and measuring what rounding has done."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

# Added under square roots and divisions: far below float32's resolution of any real capsule, yet large enough
# that second derivatives at zero stay finite.
TINY_SQUARE = 1e-20


def widen(x: Tensor) -> Tensor:
    """`x` in float32, or in float64 if it already is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def autocast_is_on(x: Tensor) -> bool:
    return x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> AbstractContextManager:
    return torch.autocast(x.device.type, enabled=False) if autocast_is_on(x) else nullcontext()


def length(x: Tensor, dim: int = -1) -> Tensor:
    """The L2 norm along `dim`, which is kept. Its derivatives at zero are finite."""
    return widen(x).square().sum(dim, keepdim=True).clamp_min(TINY_SQUARE).sqrt()


def largest_relative_error(found: Sequence[Tensor], exact: Sequence[Tensor], floor: float) -> float:
    """Each tensor's error as a share of its norm, and infinite for NaN or if all are zero, which shows nothing.

    One that should be zero, such as a bias's gradient before a batch norm, is nothing but rounding. So `floor` times
    the largest norm is added to each.
    """
    pairs = [(ours.to(right.device).double(), right.double()) for ours, right in zip(found, exact, strict=True)]
    errors, sizes = torch.stack([torch.stack([(ours - right).norm(), right.norm()]) for ours, right in pairs]).unbind(1)
    return (errors / (sizes + floor * sizes.max())).max().nan_to_num(math.inf, math.inf).item()
