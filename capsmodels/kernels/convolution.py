"""Convolutions of small channels-last maps (c/convolution.c, c/winograd.c).

oneDNN's backward passes are slow for strides, for the filters in bfloat16, and for an image's few channels.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsmodels.kernels.compiler import STORED, library
from capsmodels.kernels.feature_maps import new_map, reads_map, writes_map
from capsmodels.kernels.pointers import Pointer, reads, writes
from capsmodels.kernels.twin import Twin


def spreads_pixels(weight: Tensor) -> bool:
    """Many filters over an image's few channels, which would leave a lane of its gradient mostly idle."""
    return weight.shape[1] <= min(4, weight.shape[0] // 16)


def fills_tiles(x: Tensor, weight: Tensor) -> bool:
    """Enough channels to repay Winograd's transforms, and enough of its 4×4 tiles within the map."""
    height, width = x.shape[2:]
    return min(weight.shape[:2]) >= 32 and height * width >= 6 * math.ceil(height / 4) * math.ceil(width / 4)


class DirectConvolution(Twin):
    """With `precision` bfloat16 it rounds the map, the filters and the output, as autocast does."""

    reads_bfloat16 = True

    def __init__(self, stride: int, padding: tuple[int, int], precision: torch.dtype = torch.float32) -> None:
        self.stride, self.padding, self.precision = stride, padding, precision

    def reference(self, *inputs: Tensor) -> Tensor:
        x, weight, *bias = inputs
        return F.conv2d(x, weight, bias[0] if bias else None, self.stride, self.padding)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        x, weight, *bias = inputs
        output = new_map(self._output_shape(x, weight), self.precision)
        start = reads(bias[0], weight.shape[0]) if bias else None
        self._run("forward", x, weight, self._map(x, weight), reads(weight, weight.numel()), start, writes_map(output))
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        x, weight = inputs[:2]
        given = reads_map(grad, self._output_shape(x, weight).numel(), self.precision)
        grad_x = grad_weight = grad_bias = None
        if any(needed[1:]):
            grad_weight, grad_bias = weight.new_empty(weight.shape), weight.new_empty(weight.shape[0])
            found = writes(grad_weight, weight.numel()), writes(grad_bias, weight.shape[0])
            self._run("filter_gradient", x, weight, self._map(x, weight), given, *found)
        if needed[0] and spreads_pixels(weight):
            windows = F.linear(grad.float().permute(0, 2, 3, 1), weight.flatten(1).mT).flatten(1, 2).mT
            grad_x = F.fold(windows, x.shape[2:], weight.shape[2:], 1, self.padding, self.stride).to(x.dtype)
        elif needed[0]:
            grad_x = new_map(x.shape, x.dtype)
            self._run("backward", x, weight, given, reads(weight, weight.numel()), writes_map(grad_x))
        return (grad_x, grad_weight, grad_bias)[: len(inputs)]

    def _map(self, x: Tensor, weight: Tensor) -> Pointer:
        batch, _, height, width = x.shape
        dtype = torch.float32 if x.dtype == torch.float32 else self.precision
        return reads_map(x, batch * weight.shape[1] * height * width, dtype)

    def _output_shape(self, x: Tensor, weight: Tensor) -> torch.Size:
        (batch, _, height, width), (filters, _, tall, wide), (down, across) = x.shape, weight.shape, self.padding
        slack = height + 2 * down - tall, width + 2 * across - wide
        if min(slack) < 0:
            raise RuntimeError(f"A {tall}×{wide} filter does not fit a {height}×{width} map.")
        return torch.Size([batch, filters, slack[0] // self.stride + 1, slack[1] // self.stride + 1])

    def _run(self, function: str, x: Tensor, weight: Tensor, *tensors: Pointer | None) -> None:
        (batch, _, height, width), (filters, channels, tall, wide) = x.shape, weight.shape
        sizes = batch, height, width, channels, filters, tall, wide, self.stride, *self.padding
        kernels = library("convolution", BFLOAT16=STORED.index(self.precision))
        kernels.run(function, *tensors, *sizes, int(x.dtype == torch.float32))


class WinogradConvolution(DirectConvolution):
    """Padded 3×3 filters with a stride of 1 in float32, from a quarter of the products."""

    reads_bfloat16 = False

    def __init__(self) -> None:
        super().__init__(1, (1, 1))

    def _run(self, function: str, x: Tensor, weight: Tensor, *tensors: Pointer | None) -> None:
        (batch, _, height, width), (filters, channels) = x.shape, weight.shape[:2]
        library("winograd", BFLOAT16=0).run(function, *tensors, batch, height, width, channels, filters)
