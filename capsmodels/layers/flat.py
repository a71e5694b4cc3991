"""Flat capsules: a whole map becomes one capsule a type."""

import torch
from torch import Tensor, nn

from capsmodels.kernels import choice
from capsmodels.layers.base import CapsuleLayer
from capsmodels.layers.convolution import BatchNorm


class FlatCapsules(CapsuleLayer):
    """A depthwise convolution as large as the map, then batch norm: [batch, H, W, types, dim] → [batch, types, dim].

    The result is not squashed: votes shorter than 1 give logits within ±1/√d, on which entmax is never sparse.

    Args:
        size: The map's (H, W).
        types, dim: The number of capsule types, and their size.
        gain: The deviation with which each entry of the output starts.

    Example:
        >>> capsmodels.layers.FlatCapsules((7, 7), 16, 8)(torch.rand(2, 7, 7, 16, 8)).shape
        torch.Size([2, 16, 8])
    """

    def __init__(self, size: tuple[int, int], types: int, dim: int, gain: float = 0.15) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.2 * torch.randn(*size, types, dim) / (size[0] * size[1]) ** 0.5)
        # Sparse routing from the first step would cut some classes off from every child, and so from all gradient.
        self.norm = BatchNorm(types * dim, gain)

    def forward(self, capsule_map: Tensor) -> Tensor:
        self.require(capsule_map, "batch", *self.weight.shape)
        summed = choice.flat_sum(capsule_map, self.weight)
        return self.norm(summed.flatten(1)[..., None, None]).view_as(summed)

    def extra_repr(self) -> str:
        return "{}x{} -> {} x {}D".format(*self.weight.shape)
