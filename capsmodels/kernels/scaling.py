"""Products of a capsule map with a mask, a gain or a filter as large as the map, each in one pass (c/scaling.c)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsmodels.kernels.compiler import library_for
from capsmodels.kernels.pointers import reads, writes
from capsmodels.kernels.twin import Twin


class Masking(Twin):
    """Zeroes the capsules that are not `kept`."""

    reads_bfloat16 = True

    def __init__(self, kept: Tensor) -> None:
        self.kept = kept

    def reference(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * self.kept.unsqueeze(-1).to(inputs[0].dtype)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        x, rows = inputs[0], self.kept.numel()
        output, size = x.new_empty(x.shape), rows * x.shape[-1]
        tensors = reads(x, size, x.dtype), reads(self.kept, rows, torch.bool), writes(output, size, x.dtype)
        library_for(x, "scaling").run("mask", *tensors, rows, x.shape[-1])
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        return self.forward(grad)[:1]


class ResidualSum(Twin):
    """shortcut + change · gain in float32, with a gain [types, dim]."""

    reads_bfloat16 = True

    def reference(self, *inputs: Tensor) -> Tensor:
        change, gain, shortcut = inputs
        return torch.addcmul(shortcut, change, gain)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        change, gain, shortcut = inputs
        rows, width, output = change.shape[:-2].numel(), gain.numel(), shortcut.new_empty(change.shape)
        size = rows * width
        tensors = reads(change, size, change.dtype), reads(gain, width), reads(shortcut, size), writes(output, size)
        library_for(change, "scaling").run("residual_forward", *tensors, rows, width)
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        return *_gradients(grad, inputs[0], inputs[1], places=1), grad


class FlatSum(Twin):
    """A map [batch, H, W, types, dim] times a weight [H, W, types, dim], summed over its positions in float32."""

    reads_bfloat16 = True

    def reference(self, *inputs: Tensor) -> Tensor:
        capsule_map, weight = inputs
        return (capsule_map * weight).sum((1, 2))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        x, weight = inputs
        places, width = weight.shape[:2].numel(), weight.shape[2:].numel()
        output = weight.new_empty(len(x), *weight.shape[2:])
        given = reads(x, len(x) * places * width, x.dtype), reads(weight, places * width)
        library_for(x, "scaling").run("flat_forward", *given, writes(output, len(x) * width), len(x), places, width)
        return output, ()

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], saved: Sequence[Tensor], needed: Sequence[bool]
    ) -> Sequence[Tensor]:
        return _gradients(grad, inputs[0], inputs[1], places=inputs[1].shape[:2].numel())


def _gradients(grad: Tensor, x: Tensor, weight: Tensor, places: int) -> tuple[Tensor, Tensor]:
    images, width = x.numel() // weight.numel(), weight.numel() // places
    grad_x, by_thread = x.new_empty(x.shape), weight.new_zeros(torch.get_num_threads(), *weight.shape)
    given = reads(x, images * places * width, x.dtype), reads(weight, places * width), reads(grad, images * width)
    found = writes(grad_x, x.numel(), x.dtype), writes(by_thread, by_thread.numel())
    library_for(x, "scaling").run("backward", *given, *found, images, places, width)
    return grad_x, by_thread.sum(0)
