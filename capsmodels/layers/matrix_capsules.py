"""The layers of the EM routing paper.

A map of matrix capsules is [batch, height, width, types, 17]: a 4×4 pose, row by row, and then the activation.
"""

from dataclasses import replace

import torch
from torch import Tensor

from capsmodels import ops
from capsmodels.errors import UserError
from capsmodels.kernels import choice
from capsmodels.layers.base import CapsuleLayer, LayerTrace, grouped
from capsmodels.layers.primary import PrimaryCapsules
from capsmodels.layers.pruning import CapsulePruning
from capsmodels.layers.voting import routing_trace
from capsmodels.reference.em import matrix_votes
from capsmodels.reference.precision import autocast_is_on
from capsmodels.reference.windows import Windows, cut_windows
from capsmodels.routing import Capsules, Children, RoutingChoice
from capsmodels.routing.em import EMRouting
from capsmodels.routing.matrices import FreeMatrices, HouseholderMatrices

POSE = 16


class PrimaryMatrixCapsules(PrimaryCapsules):
    """A 1×1 convolution gives each pose, and through a sigmoid each activation.

    Args:
        in_channels: The input is [batch, in_channels, H, W].
        types: The output is [batch, H, W, types, 17]: a 4×4 pose and then an activation.

    Example:
        >>> capsmodels.layers.PrimaryMatrixCapsules(16, types=4)(torch.rand(2, 16, 5, 5)).shape
        torch.Size([2, 5, 5, 4, 17])
    """

    def __init__(self, in_channels: int, types: int) -> None:
        super().__init__(in_channels, types, POSE + 1, 1, 1, squash=_activated)

    def trace(self, given: Tensor, produced: Tensor) -> LayerTrace:
        return _trace_of(produced)

    def extra_repr(self) -> str:
        return f"{self.types} x 4x4"


class MatrixPruning(CapsuleLayer):
    """Prunes matrix capsules by the directions of their poses. The more active of two counts as the longer."""

    def __init__(self, pruning: CapsulePruning) -> None:
        super().__init__()
        self.pruning = pruning

    def forward(self, capsule_map: Tensor) -> Tensor:
        return capsule_map * self._mask(capsule_map)

    def trace(self, given: Tensor, produced: Tensor) -> LayerTrace:
        return replace(_trace_of(produced), mask=grouped(self._mask(given))[..., 0])

    def _mask(self, capsule_map: Tensor) -> Tensor:
        return self.pruning.mask(_unpacked(capsule_map).vectors())[..., None]


class ConvMatrixCapsules(CapsuleLayer):
    """Each capsule of a k×k window votes M W for each type at the window's place. Takes and returns a map.

    A routing that keeps no activation apart is given each child as a vector, as long as it is active.

    Args:
        in_types: The input is [batch, H, W, in_types, 17]: a 4×4 pose and then an activation.
        types: The output is [batch, H', W', types, 17].
        kernel_size, stride: As for a convolution with no padding.
        routing, orthogonal, shared_weights: As for `ClassCapsules`.
        places: For the class layer, which lists the capsules of that many positions at one.

    Example:
        >>> capsmodels.layers.ConvMatrixCapsules(2, types=4)(torch.rand(2, 5, 5, 2, 17)).shape
        torch.Size([2, 3, 3, 4, 17])
    """

    def __init__(
        self,
        in_types: int,
        types: int,
        kernel_size: int = 3,
        stride: int = 1,
        routing: str | RoutingChoice = "em",
        *,
        orthogonal: bool = False,
        shared_weights: bool = False,
        places: int = 1,
    ) -> None:
        super().__init__()
        self.in_types, self.kernel_size, self.stride = in_types, kernel_size, stride
        matrices = in_types * kernel_size**2
        self.routing = RoutingChoice.of(routing).build(types, places * matrices, POSE, orthogonal)
        # Squash squares short lengths, so a stack of vectors fades to zero unless each layer lengthens them.
        gain = 1.0 if self.routing.keeps_poses else 4 * types / (places * matrices) ** 0.5
        shape = (types, 1 if shared_weights else matrices, 4, 4)
        self.transforms = HouseholderMatrices(*shape) if orthogonal else FreeMatrices(*shape, gain=gain)
        self.fixed_gain = gain if orthogonal else 1.0

    def forward(self, capsule_map: Tensor) -> Tensor:
        self.require(capsule_map, "batch", "height", "width", self.in_types, POSE + 1)
        if min(capsule_map.shape[1:3]) < self.kernel_size:
            found = "×".join(map(str, capsule_map.shape[1:3]))
            raise UserError(f"A window of {self.kernel_size}×{self.kernel_size} does not fit a map of {found}.")
        windows, (poses, activations) = (
            Windows.over(capsule_map, self.kernel_size, self.stride),
            self._route(capsule_map),
        )
        return torch.cat([poses, activations[..., None]], -1).unflatten(0, (-1, windows.rows, windows.columns))

    def trace(self, given: Tensor, produced: Tensor) -> LayerTrace:
        own = _trace_of(produced)
        return replace(routing_trace(self.routing, *self._vote(given), own.capsules), poses=own.poses)

    def _offsets(self) -> Tensor | None:
        return None

    def _weights(self) -> Tensor:
        weights = self.fixed_gain * self.transforms()
        return weights.repeat(1, self.routing.num_children // weights.shape[1], 1, 1)

    def _vote(self, capsule_map: Tensor) -> tuple[Tensor, Children]:
        listed, windows = cut_windows(capsule_map, self.kernel_size, self.stride)
        capsules = _unpacked(listed)
        poses = capsules.poses if self.routing.keeps_poses else capsules.vectors()
        return matrix_votes(poses, self._weights(), self._offsets()), Children(*capsules, windows)

    def _route(self, capsule_map: Tensor) -> Capsules:
        routing = self.routing
        if isinstance(routing, EMRouting) and routing.may_fuse(EMRouting):
            mixture = routing.mixture(Windows.over(capsule_map, self.kernel_size, self.stride))
            fitted = choice.matrix_em(
                capsule_map, self._weights(), self._offsets(), mixture, routing.options.iterations
            )
            if fitted is not None:
                dtype = torch.float32 if autocast_is_on(capsule_map) else capsule_map.dtype
                return Capsules(fitted.means.to(dtype), fitted.logits.sigmoid().to(dtype))
        return routing.route_capsules(*self._vote(capsule_map))

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}"


class ClassMatrixCapsules(ConvMatrixCapsules):
    """Every capsule of a map of `size` votes for every class, through matrices that the positions share.

    With `add_coordinates`, a child's row and column, scaled to (0, 1), are added to the top two entries of its votes'
    last column. Gives [batch, classes, 16]: each along its pose, and as long as its activation.

    Args:
        size, in_types: The input is [batch, *size, in_types, 17].
        classes: The number of output capsules.
        routing, orthogonal, shared_weights: As for `ClassCapsules`.
        add_coordinates: Whether votes carry their child's position.

    Example:
        >>> capsmodels.layers.ClassMatrixCapsules((4, 4), 2, classes=10)(torch.rand(2, 4, 4, 2, 17)).shape
        torch.Size([2, 10, 16])
    """

    averages_votes = False  # Set by `averaged_votes`.
    coordinates: Tensor | None

    def __init__(
        self,
        size: tuple[int, int],
        in_types: int,
        classes: int,
        routing: str | RoutingChoice = "em",
        *,
        orthogonal: bool = False,
        shared_weights: bool = False,
        add_coordinates: bool = True,
    ) -> None:
        weights = {"orthogonal": orthogonal, "shared_weights": shared_weights}
        super().__init__(in_types, classes, 1, 1, routing, places=size[0] * size[1], **weights)
        self.size = size
        coordinates = torch.zeros(*size, in_types, POSE)
        coordinates[..., 3] = (torch.arange(size[0])[:, None, None] + 0.5) / size[0]
        coordinates[..., 7] = (torch.arange(size[1])[:, None] + 0.5) / size[1]
        self.register_buffer("coordinates", coordinates.flatten(0, 2) if add_coordinates else None, persistent=False)

    def forward(self, capsule_map: Tensor) -> Tensor:
        if self.averages_votes:
            return ops.squash(self._vote(self._at_one_place(capsule_map))[0].mean(2))
        return self._route(self._at_one_place(capsule_map)).vectors()

    def trace(self, given: Tensor, produced: Tensor) -> LayerTrace:
        listed = self._at_one_place(given)
        routed = routing_trace(self.routing, *self._vote(listed), grouped(produced))
        return replace(routed, poses=grouped(self._route(listed).poses), window_shares=None)

    def _offsets(self) -> Tensor | None:
        return self.coordinates

    def _at_one_place(self, capsule_map: Tensor) -> Tensor:
        self.require(capsule_map, "batch", *self.size, self.in_types, POSE + 1)
        return capsule_map.flatten(1, 3)[:, None, None]

    def extra_repr(self) -> str:
        return f"add_coordinates={self.coordinates is not None}"


def _activated(capsule_map: Tensor) -> Tensor:
    return torch.cat([capsule_map[..., :POSE], capsule_map[..., POSE:].sigmoid()], -1)


def _unpacked(capsules: Tensor) -> Capsules:
    return Capsules(capsules[..., :POSE], capsules[..., POSE])


def _trace_of(capsule_map: Tensor) -> LayerTrace:
    capsules = _unpacked(grouped(capsule_map))
    return LayerTrace(capsules.vectors(), poses=capsules.poses)
