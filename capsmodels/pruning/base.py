"""The interface of a pruning rule, and the registry of them."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from capsmodels.common.registry import Decorator, Registry


class PruningRule:
    """Says which capsules are kept: `keep(capsules, threshold)` maps [..., n, dim] to booleans [..., n].

    The n capsules compete with each other, and `threshold` is the model's `prune_threshold`, which is under 1. A
    model's option `prune_rule` chooses the rule. The fields of an `Options` dataclass become model options.

    Args:
        options: An instance of its `Options`, kept as `self.options`.

    Example:
        >>> class Long(capsmodels.pruning.PruningRule):
        ...     def keep(self, capsules, threshold):
        ...         return capsules.norm(dim=-1) > threshold
        >>> Long(Long.Options()).keep(torch.tensor([[0.6, 0.6], [0.1, 0.1]]), 0.5).tolist()
        [True, False]
    """

    version: ClassVar[int] = 1  # As `Model.version`.

    @dataclass(frozen=True)
    class Options:
        pass

    def __init__(self, options: Any) -> None:
        self.options = options

    def keep(self, capsules: Tensor, threshold: float) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self.options) or ''})"


PRUNING_RULES: Registry[PruningRule] = Registry("prune_rule", "capsmodels.pruning")


def register_pruning_rule(name: str, replace: bool = False) -> Decorator:
    """A class decorator that makes a `PruningRule` available as the model option `prune_rule=name`.

    Args:
        name: Its name in options and in model files.
        replace: Whether it may take the name of another class.

    Example:
        >>> @capsmodels.register_pruning_rule("long")
        ... class Long(capsmodels.pruning.PruningRule):
        ...     def keep(self, capsules, threshold):
        ...         return capsules.norm(dim=-1) > threshold
        >>> model = capsmodels.create_model("orthcaps_s", prune_rule="long", prune_threshold=0.2)
    """
    return PRUNING_RULES.register(name, replace)


def list_pruning_rules() -> list[str]:
    """The names of the registered pruning rules, sorted.

    Example:
        >>> "cosine" in capsmodels.list_pruning_rules()
        True
    """
    return PRUNING_RULES.names()
