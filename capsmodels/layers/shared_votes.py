"""Capsule layers as in the later code of OrthCaps' first author: one separable convolution casts all types' votes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsmodels import ops
from capsmodels.errors import OptionError
from capsmodels.kernels import choice
from capsmodels.kernels.twin import is_hooked
from capsmodels.layers.base import CapsuleLayer, LayerTrace, grouped, to_capsule_map, to_channels
from capsmodels.layers.convolution import BatchNorm, FusingSequential
from capsmodels.layers.voting import routing_trace
from capsmodels.reference.precision import without_autocast
from capsmodels.routing import Children, RoutingChoice
from capsmodels.routing.attention import AttentionRouting
from capsmodels.routing.matrices import matrices
from capsmodels.routing.simplified_attention import SimplifiedAttentionRouting


class _SharedVotes(CapsuleLayer):
    """A depthwise filter, then a pointwise one, give each child's vote. Each parent has one more matrix, W_j."""

    slope = 1.0  # of the leaky ReLU between the two

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        parents: int,
        dim: int,
        window: tuple[int, int],
        routing: str | RoutingChoice,
        orthogonal: bool,
    ) -> None:
        super().__init__()
        routing = RoutingChoice.of(routing)
        if routing.routing_class.keeps_poses:
            reason = "keeps poses and activations apart, which layers with shared votes do not"
            raise OptionError("routing", f"{reason}. Choose another, such as attention or dynamic.")
        self.in_types, self.in_dim = in_types, in_dim
        self.depthwise = nn.Parameter(torch.randn(in_dim, 1, *window) / (window[0] * window[1]) ** 0.5)
        self.pointwise = nn.Linear(in_dim, parents * dim)
        self.transforms = matrices(parents, dim, dim, orthogonal=orthogonal)
        self.routing = routing.build(parents, in_types, dim, orthogonal, in_dim)

    def trace(self, given: Tensor, produced: Tensor) -> LayerTrace:
        children = self._children(given).flatten(0, 2)
        return routing_trace(self.routing, self._votes(children), Children.of(children), grouped(produced))

    def _children(self, capsule_map: Tensor) -> Tensor:
        """A capsule map, in which each capsule has gathered its type's window."""
        raise NotImplementedError

    def _filtered(self, capsule_map: Tensor, stride: int, padding: int) -> Tensor:
        filters = self.depthwise.repeat(self.in_types, 1, 1, 1)
        filtered = F.conv2d(to_channels(capsule_map), filters, None, stride, padding, groups=len(filters))
        return to_capsule_map(filtered, self.in_dim)

    def _votes(self, children: Tensor) -> Tensor:
        """[n, children, in_dim] → [n, parents, children, dim]."""
        cast = self.pointwise(children).unflatten(-1, (self.routing.num_parents, -1))
        activated = cast if self.slope == 1 else F.leaky_relu(cast, self.slope)
        return torch.einsum("nijd,jed->njie", activated, self.transforms())

    def _parents(self, children: Tensor) -> Tensor:
        """[n, children, in_dim] → [n, parents, dim]."""
        routing, linear = self.routing, self.pointwise
        is_as_written = routing.may_fuse(AttentionRouting) or routing.may_fuse(SimplifiedAttentionRouting)
        if (
            is_as_written
            and routing.couplings_sum_over == "children"
            and type(linear) is nn.Linear
            and not is_hooked(linear)
        ):
            assert isinstance(routing, SimplifiedAttentionRouting)
            if kernel := choice.attention_over_children(children, linear.weight, routing.options.alpha, self.slope):
                with without_autocast(children):
                    folded = routing.folded(self.transforms())
                by_parent = (each.unflatten(0, (routing.num_parents, -1)) for each in (linear.weight, linear.bias))
                return kernel(children, *by_parent, *folded)
        return routing(self._votes(children))


class SharedConvCapsules(_SharedVotes):
    """One separable 3×3 convolution, shared by the child types, gives a vote from each to each parent type.

    Takes and returns a capsule map. The votes pass a leaky ReLU and their parent's matrix, and are routed at each
    position.

    Args:
        in_types, dim: The input is [batch, H, W, in_types, dim].
        types: The output is [batch, H', W', types, dim].
        stride: Of the convolution, which is padded.
        routing, orthogonal: As for `ClassCapsules`.

    Example:
        >>> capsmodels.layers.SharedConvCapsules(4, 8, types=6, stride=2)(torch.rand(2, 6, 6, 4, 8)).shape
        torch.Size([2, 3, 3, 6, 8])
    """

    slope = 0.01

    def __init__(
        self,
        in_types: int,
        dim: int,
        types: int,
        stride: int = 1,
        routing: str | RoutingChoice = "attention",
        *,
        orthogonal: bool = True,
    ) -> None:
        super().__init__(in_types, dim, types, dim, (3, 3), routing, orthogonal)
        self.stride = stride

    def forward(self, capsule_map: Tensor) -> Tensor:
        self.require(capsule_map, "batch", "height", "width", self.in_types, self.in_dim)
        children = self._children(capsule_map)
        return self._parents(children.flatten(0, 2)).unflatten(0, children.shape[:3])

    def _children(self, capsule_map: Tensor) -> Tensor:
        return self._filtered(capsule_map, self.stride, 1)


class SharedClassCapsules(_SharedVotes):
    """One separable convolution as large as the map, shared by the child types, gives a vote from each to each class.

    [batch, H, W, types, in_dim] → [batch, classes, dim]. The class capsules pass a ReLU after the routing.

    Args:
        size: The map's (H, W).
        types, in_dim: The number of capsule types, and their size.
        classes, dim: The number of output capsules, and their size.
        routing, orthogonal: As for `ClassCapsules`.

    Example:
        >>> capsmodels.layers.SharedClassCapsules((4, 4), 8, 16, classes=10)(torch.rand(2, 4, 4, 8, 16)).shape
        torch.Size([2, 10, 16])
    """

    averages_votes = False  # Set by `averaged_votes`.

    def __init__(
        self,
        size: tuple[int, int],
        types: int,
        in_dim: int,
        classes: int,
        dim: int = 16,
        routing: str | RoutingChoice = "simplified_attention",
        *,
        orthogonal: bool = True,
    ) -> None:
        super().__init__(types, in_dim, classes, dim, size, routing, orthogonal)

    def forward(self, capsule_map: Tensor) -> Tensor:
        self.require(capsule_map, "batch", *self.depthwise.shape[2:], self.in_types, self.in_dim)
        children = self._children(capsule_map).flatten(0, 2)
        return (ops.squash(self._votes(children).mean(2)) if self.averages_votes else self._parents(children)).relu()

    def _children(self, capsule_map: Tensor) -> Tensor:
        return (capsule_map * self.depthwise.permute(2, 3, 1, 0)).sum((1, 2), keepdim=True)


class SharedConvBlock(nn.Module):
    """`SharedConvCapsules` layers with one shortcut around them all. A block that halves the map doubles the types.

    Its shortcut is then a 1×1 convolution of stride 2, with batch norm.

    Args:
        types, dim: The input is [batch, H, W, types, dim].
        depth: The number of layers.
        halves: Whether the first layer has stride 2 and twice the types.
        routing, orthogonal: As for `ClassCapsules`.

    Example:
        >>> capsmodels.layers.SharedConvBlock(4, 8, halves=True)(torch.rand(2, 6, 6, 4, 8)).shape
        torch.Size([2, 3, 3, 8, 8])
    """

    def __init__(
        self,
        types: int,
        dim: int,
        depth: int = 3,
        halves: bool = False,
        routing: str | RoutingChoice = "attention",
        *,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        stride = 2 if halves else 1
        self.types, width = stride * types, stride * types * dim
        shapes = [(types, stride)] + [(self.types, 1)] * (depth - 1)
        self.layers = nn.Sequential(
            *(SharedConvCapsules(n, dim, self.types, step, routing, orthogonal=orthogonal) for n, step in shapes)
        )
        self.shortcut = None
        if halves:
            self.shortcut = FusingSequential(nn.Conv2d(types * dim, width, 1, bias=False), BatchNorm(width))

    def forward(self, capsule_map: Tensor) -> Tensor:
        change = self.layers(capsule_map)
        if self.shortcut is None:
            return capsule_map + change
        # The stride is a slice, since oneDNN's gradient of a narrow, strided 1×1 filter is faulty.
        return to_capsule_map(self.shortcut(to_channels(capsule_map[:, ::2, ::2])), change.shape[-1]) + change
