"""The interface of a squash function, and the registry of them."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from capsmodels.common.registry import Decorator, Registry


class Squash(nn.Module):
    """Bounds the length of capsules: `forward` maps [..., dim] to the same shape, with lengths under 1.

    A model's option `squash` puts one in place of the squash of its primary capsules and of its routings. The fields
    of an `Options` dataclass become model options. Pruned capsules are zero, so keep the gradient finite there.

    Args:
        options: An instance of its `Options`, kept as `self.options`.

    Example:
        >>> class Tanh(capsmodels.squash.Squash):
        ...     def forward(self, s):
        ...         length = s.norm(dim=-1, keepdim=True).clamp_min(1e-8)
        ...         return s / length * length.tanh()
        >>> Tanh(Tanh.Options())(torch.ones(2, 8)).shape
        torch.Size([2, 8])
    """

    version: ClassVar[int] = 1  # As `Model.version`.

    @dataclass(frozen=True)
    class Options:
        pass

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options

    def forward(self, s: Tensor) -> Tensor:
        raise NotImplementedError


SQUASHES: Registry[Squash] = Registry("squash", "capsmodels.squash")


def register_squash(name: str, replace: bool = False) -> Decorator:
    """A class decorator that makes a `Squash` available as the model option `squash=name`.

    Args:
        name: Its name in options and in model files.
        replace: Whether it may take the name of another class.

    Example:
        >>> @capsmodels.register_squash("unit_ball")
        ... class UnitBall(capsmodels.squash.Squash):
        ...     def forward(self, s):
        ...         return s / s.norm(dim=-1, keepdim=True).clamp_min(1)
        >>> model = capsmodels.create_model("orthcaps_s", squash="unit_ball")
    """
    return SQUASHES.register(name, replace)


def list_squashes() -> list[str]:
    """The names of the registered squash functions, sorted.

    Example:
        >>> "exponential" in capsmodels.list_squashes()
        True
    """
    return SQUASHES.names()
