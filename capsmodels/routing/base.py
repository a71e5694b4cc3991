"""The interface of a routing, and the registry of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from capsmodels import ops
from capsmodels.common.options import as_plain, option_names, read_options
from capsmodels.common.registry import Decorator, Registry
from capsmodels.errors import OptionError, UserError, suggest
from capsmodels.kernels.twin import is_hooked
from capsmodels.reference.dynamic import cast_votes, weighted_sum
from capsmodels.reference.precision import length, widen
from capsmodels.reference.windows import Windows

COUPLING_AXES = {"parents": -2, "children": -1}


class Capsules(NamedTuple):
    """Capsules whose activations are apart from their poses, as a `PoseRouting` returns them.

    Attributes:
        poses: [..., dim].
        activations: [...], in [0, 1].

    Example:
        >>> capsmodels.routing.Capsules(torch.tensor([[0.0, 4.0]]), torch.tensor([0.5])).vectors().tolist()
        [[0.0, 0.5]]
    """

    poses: Tensor
    activations: Tensor

    def vectors(self) -> Tensor:
        """The same capsules as other layers hold them: along the pose, and as long as the activation."""
        return (self.poses * (self.activations[..., None] / length(self.poses))).to(self.poses.dtype)


class Children(NamedTuple):
    """What a routing may know of the children, beyond their votes.

    Attributes:
        poses: [n, children, in_dim], where n is the images, times the positions in a convolutional layer.
        activations: [n, children].
        windows: In a convolutional layer, how its windows lie over the map.

    Example:
        >>> capsmodels.routing.Children.of(torch.rand(2, 32, 8)).activations.shape
        torch.Size([2, 32])
    """

    poses: Tensor
    activations: Tensor
    windows: Windows | None = None

    @staticmethod
    def of(vectors: Tensor, windows: Windows | None = None) -> "Children":
        """A plain capsule is its own pose, and is as active as it is long, up to 1."""
        return Children(vectors, length(vectors).squeeze(-1).clamp_max(1), windows)

    def widened(self) -> "Children":
        return Children(widen(self.poses), widen(self.activations), self.windows)


class Routing(nn.Module):
    """Turns votes [batch, parents, children, dim] into parents [batch, parents, dim].

    A subclass defines `couple`. It may declare an `Options` dataclass, whose fields become model options, and make
    its parameters in `build`. A parent's length is its activation; `PoseRouting` keeps the two apart. Layers use any
    routing through `route`, `route_capsules` and `trace` alone.

    Args:
        parents, children: How many there are, kept as `num_parents` and `num_children`.
        dim, in_dim: The size of a parent, and of a child.
        orthogonal: Whether the model wants orthogonal matrices.
        options: An instance of its `Options`.

    Example:
        >>> class Agreeing(capsmodels.routing.Routing):
        ...     def couple(self, votes):
        ...         return (votes * votes.mean(2, keepdim=True)).sum(-1).softmax(1)
        >>> Agreeing(10, 32, 16, 8, False, Agreeing.Options())(torch.rand(2, 10, 32, 16)).shape
        torch.Size([2, 10, 16])
    """

    version: ClassVar[int] = 1  # As `Model.version`.
    keeps_poses: ClassVar[bool] = False  # Whether a capsule's activation is apart from its pose, or is its length.
    # What `combine` bounds the parents with, unless the model's option `squash` replaces it. None if it uses none.
    own_squash: ClassVar[Callable[[Tensor], Tensor] | None] = ops.squash
    # What `check_routing` holds it to. A sum of None promises nothing.
    couplings_sum_to: float | None = 1.0
    couplings_sum_over: Literal["parents", "children"] = "parents"
    depends_on_child_order = False
    borrowed: Tensor | None = None  # The couplings that `borrowed_couplings` imposes.

    @dataclass(frozen=True)
    class Options:
        pass

    def __init__(self, parents: int, children: int, dim: int, in_dim: int, orthogonal: bool, options: Any) -> None:
        super().__init__()
        self.num_parents, self.num_children, self.dim, self.in_dim = parents, children, dim, in_dim
        self.orthogonal, self.options = orthogonal, options
        self.forced_uniform = False
        self.squash: Any = type(self).own_squash
        self.build()

    def build(self) -> None:
        """Create parameters, if there are any."""

    def couple(self, votes: Tensor) -> Tensor:
        """The couplings [batch, parents, children], summing to 1 over the parents."""
        raise NotImplementedError

    def combine(self, votes: Tensor, couplings: Tensor) -> Tensor:
        return self.squash(weighted_sum(votes, couplings))

    def couplings_by_iteration(self, votes: Tensor) -> list[Tensor]:
        """For a routing that iterates, the couplings of each round."""
        return []

    def couplings(self, votes: Tensor) -> Tensor:
        """The couplings in force: the routing's own, unless uniform or borrowed ones are imposed."""
        if self.forced_uniform:
            return uniform_like(votes, self.couplings_sum_over)
        return self.couple(votes) if self.borrowed is None else self.borrowed_for(votes.shape[0])

    def borrowed_for(self, rows: int) -> Tensor:
        assert self.borrowed is not None
        if rows != len(self.borrowed):
            raise UserError("borrowed_couplings needs one lender for each image. Give batches of the same size.")
        return self.borrowed

    def forward(self, votes: Tensor) -> Tensor:
        return self.combine(votes, self.couplings(votes))

    def route(self, children: Tensor, weights: Tensor, windows: Windows | None = None) -> Tensor:
        """Children [n, children, in_dim] to parents. It casts the votes too, so that a subclass can do without them."""
        return self(cast_votes(children, weights))

    def route_capsules(self, votes: Tensor, children: Children) -> Capsules:
        """For a layer that keeps poses and activations apart."""
        parents = Children.of(self(votes))
        return Capsules(parents.poses, parents.activations.to(parents.poses.dtype))

    def trace(self, votes: Tensor, children: Children) -> tuple[Tensor, list[Tensor], Tensor | None]:
        """The couplings in force, those of each round, and the share of each child that its window wins."""
        return self.couplings(votes), self.couplings_by_iteration(votes), None

    def may_fuse(self, equations: type) -> bool:
        """A fused kernel holds the equations of exactly one class, and goes round hooks and imposed couplings."""
        is_as_written = type(self) is equations and self.squash is type(self).own_squash
        return is_as_written and not (self.forced_uniform or self.borrowed is not None or is_hooked(self))

    @staticmethod
    def class_logits(lengths: Tensor) -> Tensor:
        """What a softmax over the classes should see of the lengths of their capsules."""
        return torch.logit(lengths.clamp_max(1 - 1e-6))

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in as_plain(self.options).items())


def uniform_like(votes: Tensor, over: str = "parents") -> Tensor:
    return torch.full_like(votes[..., 0], 1 / votes.shape[:-1][COUPLING_AXES[over]])


ROUTINGS: Registry[Routing] = Registry("routing", "capsmodels.routing")


def register_routing(name: str, replace: bool = False) -> Decorator:
    """A class decorator that makes a `Routing` available as the model option `routing=name`.

    Args:
        name: Its name in options and in model files.
        replace: Whether it may take the name of another class.

    Example:
        >>> @capsmodels.register_routing("first_entry")
        ... class FirstEntry(capsmodels.routing.Routing):
        ...     def couple(self, votes):
        ...         return votes[..., 0].softmax(1)
        >>> capsmodels.check_routing("first_entry")
    """
    return ROUTINGS.register(name, replace)


def list_routings() -> list[str]:
    """The names of the registered routings, sorted.

    Example:
        >>> "dynamic" in capsmodels.list_routings()
        True
    """
    return ROUTINGS.names()


class RoutingChoice:
    """A routing's name with its options, as layers take it.

    Args:
        name: One of `list_routings()`.
        **options: That routing's.

    Example:
        >>> routing = capsmodels.routing.RoutingChoice("dynamic", iterations=2)
        >>> layer = capsmodels.layers.ClassCapsules(32, 8, classes=10, routing=routing)
    """

    def __init__(self, name: str, **options: Any) -> None:
        self.routing_class = ROUTINGS.get(name)
        valid = option_names(self.routing_class.Options)
        if unknown := options.keys() - valid:
            key = min(unknown)
            hint = suggest(key, valid) if valid else "It has none."
            raise OptionError(key, f"{name} routing has no such option. {hint}")
        self.options = read_options(self.routing_class.Options, options)

    @staticmethod
    def of(routing: "str | RoutingChoice") -> "RoutingChoice":
        return RoutingChoice(routing) if isinstance(routing, str) else routing

    def build(
        self, parents: int, children: int, dim: int, orthogonal: bool = True, in_dim: int | None = None
    ) -> Routing:
        return self.routing_class(parents, children, dim, in_dim or dim, orthogonal, self.options)
