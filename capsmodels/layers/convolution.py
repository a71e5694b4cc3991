"""The plain convolutional parts of the models."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels.kernels import choice
from capsmodels.kernels.twin import is_hooked
from capsmodels.reference.modes import is_eager
from capsmodels.reference.precision import widen


class BatchNorm(nn.BatchNorm2d):
    """Batch norm whose running statistics start at those of its first batch.

    From torch's starting variance of 1, they can be a hundred times too large after 15 steps, and the squash then
    makes every score in eval mode nearly zero. A batch with one value a channel uses the running statistics.
    """

    def __init__(self, channels: int, gain: float = 1.0) -> None:
        super().__init__(channels)
        nn.init.constant_(self.weight, gain)
        # So that only one step pays for the start. A number here would rule out a CUDA graph.
        self._start: Literal["due", "made"] = "due"

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.numel() == self.num_features:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        fused = self.fused(x, rectify=False)
        return super().forward(x) if fused is None else fused

    def fused(self, x: Tensor, rectify: bool) -> Tensor | None:
        if self.training and _has_plain_values(x) and self._start == "due" and self.track_running_stats:
            self._start_at(x)
        return choice.batch_norm(x, self, rectify)

    @torch.no_grad()
    def _start_at(self, x: Tensor) -> None:
        """The device decides whether this is the first batch, since reading the count would wait for it."""
        if x.ndim == 4 and x.shape[1] == self.num_features < x.numel():
            variance, mean = torch.var_mean(widen(x), (0, 2, 3))
            for running, first in ((self.running_mean, mean), (self.running_var, variance)):
                assert running is not None and self.num_batches_tracked is not None
                running.data.copy_(torch.where(self.num_batches_tracked == 0, first, running))
            self._start = "made"


def _has_plain_values(x: Tensor) -> bool:
    return is_eager() and not x.is_meta and type(x) is Tensor


class FusingSequential(nn.Sequential):
    """On a CPU, uses our convolution, and fuses a ReLU with the batch norm before or the depthwise filter after it."""

    def forward(self, x: Tensor) -> Tensor:
        if not choice.fuses_maps(x):
            return super().forward(x)
        x, waiting = x.to(memory_format=torch.channels_last), list(self)
        while waiting:
            first = waiting.pop(0)
            if waiting and (fused := _fused(first, waiting[0], x)) is not None:
                x, waiting = fused, waiting[1:]
            else:
                convolved = choice.convolution(x, first) if type(first) is nn.Conv2d and not is_hooked(first) else None
                x = first(x) if convolved is None else convolved
        return x


def _fused(first: nn.Module, second: nn.Module, x: Tensor) -> Tensor | None:
    if type(first) is BatchNorm and type(second) is nn.ReLU and not is_hooked(first, second):
        return first.fused(x, rectify=True)
    if type(first) is nn.ReLU and type(second) is nn.Conv2d and not is_hooked(first, second):
        return choice.rectified_depthwise(x, second)
    return None


def conv_stack(
    in_channels: int, channels: Sequence[int], strides: Sequence[int], along_time: bool = False
) -> nn.Sequential:
    """Padded 3×3 convolutions with batch norm and ReLU. The first is 5×5 if it strides, so that it skips no detail.

    `along_time`, for a signal, each filter has as many weights in one row.
    """
    stack = FusingSequential()
    for width, stride in zip(channels, strides, strict=True):
        side = 5 if stride > 1 and not stack else 3
        rows, columns = (1, side**2) if along_time else (side, side)
        convolution = nn.Conv2d(in_channels, width, (rows, columns), stride, (rows // 2, columns // 2), bias=False)
        stack.extend([convolution, BatchNorm(width), nn.ReLU()])
        in_channels = width
    return stack


class ResidualConvolution(nn.Module):
    """x + batch norm(3×3 convolution(ReLU(x))): a layer of a capsule block, with no capsules."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.change = FusingSequential(nn.ReLU(), convolution, BatchNorm(channels, gain=0.1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.change(x)


def smallest_side(windows: Sequence[tuple[int, int]]) -> int:
    """The smallest map of which unpadded windows of (kernel, stride), one after another, leave something."""
    side = 1
    for kernel, stride in reversed(windows):
        side = (side - 1) * stride + kernel
    return side


def size_after(size: Sequence[int], windows: Sequence[tuple[int, int]]) -> tuple[int, int]:
    height, width = size
    for kernel, stride in windows:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return height, width
