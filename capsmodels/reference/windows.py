"""The windows of a convolutional capsule layer."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Windows:
    """Says that the n rows of votes are the windows of a convolution, [batch, rows, columns], and may overlap."""

    rows: int
    columns: int
    kernel_size: int
    stride: int

    @staticmethod
    def over(capsule_map: Tensor, kernel_size: int, stride: int) -> "Windows":
        rows, columns = ((side - kernel_size) // stride + 1 for side in capsule_map.shape[1:3])
        return Windows(rows, columns, kernel_size, stride)

    def overlap(self) -> float:
        """The mean number of windows in which a child lies."""
        size, step = self.kernel_size, min(self.stride, self.kernel_size)
        covered = ((self.rows - 1) * step + size) * ((self.columns - 1) * step + size)
        return self.rows * self.columns * size**2 / covered

    def logsumexp(self, values: Tensor) -> Tensor:
        """For each entry of [n, children], over all the entries that are the same child seen from any window."""
        grid = values.reshape(-1, self.rows, self.columns, self.kernel_size**2, values.shape[1] // self.kernel_size**2)
        grid = grid.unflatten(3, (self.kernel_size, self.kernel_size))
        for axes in ((1, 3), (2, 4)):
            grid = self._along_one_side(grid.movedim(axes, (0, 1))).movedim((0, 1), axes)
        return grid.reshape(values.shape)

    def _along_one_side(self, values: Tensor) -> Tensor:
        """The first two axes of `values` are the window, and the offset within it.

        Each value is gathered once. A card would add up the gradients of several copies in no fixed order.
        """
        count, size = values.shape[0], self.kernel_size
        if self.stride >= size:
            return values
        offsets = torch.arange(size, device=values.device)
        places = torch.arange((count - 1) * self.stride + size, device=values.device)
        starts = places[:, None] - offsets  # Of the windows that would hold this place at each offset.
        windows = (starts // self.stride).clamp(0, count - 1)
        exists = (windows * self.stride == starts)[..., None, None, None, None]
        listed = torch.cat(values.unbind())  # With `flatten`, torch 2.11 cannot export a free batch size.
        rivals = listed.index_select(0, (windows * size + offsets).flatten())
        by_place = torch.where(exists, rivals.unflatten(0, starts.shape), -torch.inf).logsumexp(1)
        return by_place.unfold(0, size, self.stride).movedim(-1, 1)


def cut_windows(capsule_map: Tensor, kernel_size: int, stride: int, padding: int = 0) -> tuple[Tensor, Windows]:
    """The children of each window, [batch · H' · W', k · k · types, dim], and how the windows lie."""
    padded = F.pad(capsule_map, (0, 0, 0, 0, *[padding] * 4))
    cut = padded.unfold(1, kernel_size, stride).unfold(2, kernel_size, stride)
    children = cut.permute(0, 1, 2, 5, 6, 3, 4).flatten(3, 5).flatten(0, 2)
    return children, Windows.over(padded, kernel_size, stride)
