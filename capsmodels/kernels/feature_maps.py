"""What lies between the convolutions of OrthCaps and the CNN, on channels-last maps (c/batch_norm.c, c/depthwise.c)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels.kernels.compiler import LANES, library_for
from capsmodels.kernels.pointers import Pointer, reads, writes
from capsmodels.kernels.twin import Twin
from capsmodels.reference.precision import widen


class FusedBatchNorm(Twin):
    """Batch norm by the batch's own statistics, and then ReLU if `rectify`."""

    reads_bfloat16 = True
    moments: Tensor  # The last batch's means and variances.

    def __init__(self, epsilon: float, rectify: bool) -> None:
        self.epsilon, self.rectify = float(epsilon), rectify

    def reference(self, *inputs: Tensor) -> Tensor:
        x, gain, bias = inputs
        # Written out, since torch's own gives wrong gradients for some strides of a batch of one.
        wide = widen(x)
        variance, mean = torch.var_mean(wide, (0, 2, 3), correction=0, keepdim=True)
        normal = (wide - mean) / (variance + self.epsilon).sqrt()
        output = (normal * gain[:, None, None] + bias[:, None, None]).to(x.dtype)
        return output.relu() if self.rectify else output

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        x, channels = inputs[0], inputs[0].shape[1]
        output, self.moments = new_map(x.shape, x.dtype), torch.empty(2, channels, dtype=torch.float32, device="cpu")
        self._run("forward", inputs, writes_map(output), writes(self.moments, 2 * channels))
        return output, [self.moments]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        x, size = inputs[0], 2 * inputs[0].shape[1]
        grad_x, grad_affine = new_map(x.shape, x.dtype), torch.empty_like(saved[0])
        given = reads(saved[0], size), reads_map(grad, x.numel(), x.dtype)
        self._run("backward", inputs, *given, writes_map(grad_x), writes(grad_affine, size))
        return grad_x, *grad_affine

    def update(self, norm: nn.BatchNorm2d, count: int) -> None:
        """Moves the running statistics towards the last batch's, which had `count` values a channel."""
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
        assert mean is not None and variance is not None and batches is not None and norm.momentum is not None
        # Through `data`, as torch's own update does not count as a change to what an earlier pass saved.
        mean.data.lerp_(self.moments[0], norm.momentum)
        variance.data.lerp_(self.moments[1] * (count / (count - 1)), norm.momentum)
        batches.add_(1)

    def _run(self, function: str, inputs: Sequence[Tensor], *others: Pointer) -> None:
        x, channels = inputs[0], inputs[0].shape[1]
        tensors = reads_map(x, x.numel(), x.dtype), *(reads(each, channels) for each in inputs[1:]), *others
        sizes = x.numel() // channels, channels, self.epsilon, int(self.rectify)
        library_for(x, "batch_norm").run(function, *tensors, *sizes)


class RectifiedDepthwise(Twin):
    """ReLU, then a padded 3×3 filter for each channel. The channels must fill whole lanes."""

    reads_bfloat16 = True

    def __init__(self, stride: int) -> None:
        self.stride = stride

    def reference(self, *inputs: Tensor) -> Tensor:
        x, weight = inputs
        return F.conv2d(x.relu(), weight, None, self.stride, 1, groups=len(weight))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        output = new_map(self._output_shape(inputs[0]), inputs[0].dtype)
        self._run("forward", inputs[0], inputs[1], writes_map(output))
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        x, weight = inputs
        grad_x, by_thread = new_map(x.shape, x.dtype), weight.new_zeros(torch.get_num_threads(), 9, x.shape[1])
        given = reads_map(grad, self._output_shape(x).numel(), x.dtype)
        self._run("backward", x, weight, given, writes_map(grad_x), writes(by_thread, by_thread.numel()))
        return grad_x, by_thread.sum(0).mT.reshape(weight.shape)

    def _output_shape(self, x: Tensor) -> torch.Size:
        return torch.Size([*x.shape[:2], *((side - 1) // self.stride + 1 for side in x.shape[2:])])

    def _run(self, function: str, x: Tensor, weight: Tensor, *others: Pointer) -> None:
        batch, channels, height, width = x.shape
        groups = channels // LANES
        tensors = reads_map(x, x.numel(), x.dtype), reads(weight.flatten(1).mT, 9 * groups * LANES), *others
        library_for(x, "depthwise").run(function, *tensors, batch, height, width, groups, self.stride)


def new_map(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=torch.channels_last)


def reads_map(x: Tensor, count: int, dtype: torch.dtype) -> Pointer:
    return reads(x.permute(0, 2, 3, 1), count, dtype)


def writes_map(x: Tensor) -> Pointer:
    return writes(x.permute(0, 2, 3, 1), x.numel(), x.dtype)
