"""Primary capsules: the step from feature maps to capsules."""

from collections.abc import Callable

from torch import Tensor, nn

from capsmodels import ops
from capsmodels.kernels import choice
from capsmodels.layers.base import CapsuleLayer, to_capsule_map
from capsmodels.layers.convolution import BatchNorm


class PrimaryCapsules(CapsuleLayer):
    """An unpadded convolution cut into squashed capsules: [batch, channels, H, W] → [batch, H', W', types, dim].

    Args:
        in_channels: Of the feature map.
        types, dim: The number of capsules at each position, and their size.
        kernel_size, stride: Of the convolution.
        depthwise: Whether each input channel has filters of its own.
        batch_norm: Whether batch norm comes before the squash.
        squash: A function of [..., dim].
        coupling: A capsule is squash(coupling · convolution + bias).

    Example:
        >>> capsmodels.layers.PrimaryCapsules(16, types=4, dim=8)(torch.rand(2, 16, 20, 20)).shape
        torch.Size([2, 6, 6, 4, 8])
    """

    def __init__(
        self,
        in_channels: int,
        types: int,
        dim: int,
        kernel_size: int | tuple[int, int] = 9,
        stride: int = 2,
        *,
        depthwise: bool = False,
        batch_norm: bool = False,
        squash: Callable[[Tensor], Tensor] = ops.squash,
        coupling: float = 1.0,
    ) -> None:
        super().__init__()
        self.coupling = coupling
        self.types, self.dim, self.squash = types, dim, squash
        groups = in_channels if depthwise else 1
        self.conv = _Convolution(in_channels, types * dim, kernel_size, stride, groups=groups, bias=not batch_norm)
        self.norm = BatchNorm(types * dim, gain=0.5) if batch_norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        self.require(features, "batch", self.conv.in_channels, "height", "width")
        return self.capsules_of(self.conv(features))

    def capsules_of(self, convolved: Tensor) -> Tensor:
        if self.coupling != 1 and self.conv.bias is not None:
            convolved = self.coupling * convolved + (1 - self.coupling) * self.conv.bias[:, None, None]
        return self.squash(to_capsule_map(self.norm(convolved), self.dim))

    def extra_repr(self) -> str:
        return f"{self.types} x {self.dim}D"


class _Convolution(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return choice.unpadded_convolution(x, self.weight, self.bias, self.stride[0], self.groups)
