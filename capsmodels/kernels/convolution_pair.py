"""CapsNet's two convolutions as one operation, so that the large maps between them never exist whole."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsmodels.kernels.convolution import DirectConvolution
from capsmodels.kernels.toom_cook import ToomCookConvolution
from capsmodels.kernels.twin import Twin

CHUNK = 8  # Images whose maps are made at once: few enough to stay in cache.


class ConvolutionPair(Twin):
    """An unpadded convolution, ReLU, then `second`. Only the ReLU's mask is kept of what lies between."""

    def __init__(self, second: ToomCookConvolution, direct: bool = False) -> None:
        """With `direct`, the first convolution's gradients are ours and not torch's."""
        self.second, self.direct = second, direct

    def reference(self, *inputs: Tensor) -> Tensor:
        images, first_weight, first_bias, second_weight = inputs
        return self.second.reference(F.conv2d(images, first_weight, first_bias).relu(), second_weight)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        images, first_weight, first_bias, second_weight = inputs
        height, width = (images.shape[axis] - first_weight.shape[axis] + 1 for axis in (2, 3))
        signals = self.second.new_signals(images, len(images), len(first_weight), height, width)
        active = images.new_empty(len(images), height, width, len(first_weight), dtype=torch.bool).permute(0, 3, 1, 2)
        for chunk, part, mask in zip(images.split(CHUNK), signals.split(CHUNK, 3), active.split(CHUNK), strict=True):
            maps = F.conv2d(chunk, first_weight, first_bias).relu_()
            mask.copy_(maps)
            self.second.transform(maps, part)
        return self.second.convolve(signals, second_weight, height), [signals, active]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        images, first_weight, first_bias, second_weight = inputs
        signals, active = saved
        height = active.shape[2]
        grad_second = self.second.weight_gradient(grad, signals, height) if needed[3] else None
        if not any(needed[:3]):
            return None, None, None, grad_second
        grad_signals = self.second.signal_gradient(grad, signals, second_weight, height)
        grad_images, grad_first, grad_bias = (torch.zeros_like(each) for each in inputs[:3])
        chunks = images.split(CHUNK), grad_images.split(CHUNK), grad_signals.split(CHUNK, 3), active.split(CHUNK)
        for chunk, grad_chunk, part, mask in zip(*chunks, strict=True):
            grad_maps = self.second.transform_back(part, height).mul_(mask.view(torch.uint8))
            if self.direct:
                found = DirectConvolution(1, (0, 0)).backward(grad_maps, (chunk, *inputs[1:3]), (), needed[:3])
            else:
                stride_to_groups = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
                found = torch.ops.aten.convolution_backward(
                    grad_maps, chunk, first_weight, first_bias.shape, *stride_to_groups, needed[:3]
                )
            for total, each, wanted in zip((grad_chunk, grad_first, grad_bias), found, needed[:3], strict=True):
                if wanted and each is not None:
                    total += each
        return grad_images, grad_first, grad_bias, grad_second
