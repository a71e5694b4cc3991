"""Looking inside a model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from capsmodels.common.devices import evaluating
from capsmodels.common.names import printable
from capsmodels.common.tables import Cells, ShownAsTable
from capsmodels.errors import OptionError, UserError, suggest
from capsmodels.layers import ClassCapsules, ClassMatrixCapsules, SharedClassCapsules
from capsmodels.layers.base import CapsuleLayer, LayerTrace
from capsmodels.models.losses import SpreadLoss
from capsmodels.routing import Routing
from capsmodels.routing.matrices import householder_matrices

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Inspection(ShownAsTable, dict[str, LayerTrace]):
    """What `inspect` returns: a dictionary of each capsule layer's `LayerTrace`, which shows as a table.

    Attributes:
        untraced: The names of the other layers. A layer is traced if it is a `layers.CapsuleLayer` that turns
            one tensor into capsules.

    Example:
        >>> capsmodels.inspect(model, images).untraced
        ['stem']
    """

    untraced: list[str]

    def plot(self, image: int = 0, layer: str | None = None) -> "Figure":
        """What pruning removed from one image, and its couplings in each round of `layer`, by default the last."""
        from capsmodels.analysis.capsule_plots import pruning_and_couplings

        routed = [name for name, trace in self.items() if trace.couplings is not None]
        if layer is not None and layer not in routed:
            raise OptionError("layer", f"no layer {layer!r} routes. {suggest(layer, routed)}")
        pruned = [trace for trace in self.values() if trace.mask is not None]
        if not (routed or pruned):
            raise UserError("No layer of this model routes or prunes, so there is nothing to plot.")
        if not 0 <= image < (count := len(next(iter(self.values())).capsules)):
            raise OptionError("image", f"the batch has {count} images, so give a number from 0 to {count - 1}.")
        name = layer or next(reversed(routed), "")
        return pruning_and_couplings(next(iter(pruned), None), name, self.get(name), image)

    def cells(self) -> Cells:
        def share(values: Tensor) -> str:
            return f"{values.float().mean():.0%}"

        rows = [
            [
                printable(name, 40),
                "{} × {} × {}D".format(*trace.capsules.shape[1:]),
                f"{trace.capsules.float().norm(dim=-1).mean():.2f}",
                "" if trace.mask is None else share(trace.mask),
                "" if trace.couplings is None else str(len(trace.couplings_by_iteration) or 1),
                "" if trace.couplings is None else share(trace.couplings == 0),
            ]
            for name, trace in self.items()
        ]
        headings = ["Layer", "Positions × capsules", "Mean length", "Kept", "Rounds", "Zero couplings"]
        names = printable(", ".join(self.untraced), 300)
        return Cells(headings, rows, [f"Not traced: {names}."] if names else [])


def inspect(model: nn.Module, images: Tensor) -> Inspection:
    """A `LayerTrace` of each capsule layer, by name and in the order they run, as at test time.

    Args:
        model: Any network that holds layers of `capsmodels.layers`.
        images: [batch, C, H, W].

    Example:
        >>> found = capsmodels.inspect(model, images)
        >>> list(found)
        ['primary', 'pruning', 'flat', 'classes']
        >>> figure = found.plot()
    """
    calls: dict[str, tuple[nn.Module, tuple, Any]] = {}

    def record(name: str, layer: nn.Module, given: tuple, produced: Any) -> None:
        calls[name] = (layer, given, produced)

    with evaluating(model):
        with ExitStack() as hooks:
            for name, layer in _layers(model, ""):
                if isinstance(layer, CapsuleLayer):
                    hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            model(images)
        found = Inspection(
            (name, layer.trace(given[0], produced))
            for name, (layer, given, produced) in calls.items()
            if isinstance(layer, CapsuleLayer) and given and getattr(produced, "ndim", 0) >= 3
        )
    others = (name for name, layer in _layers(model, "") if name in calls or _may_change_capsules(name, layer))
    found.untraced = [name or type(model).__name__ for name in others if name not in found]
    return found


def diagnostics(model: nn.Module, images: Tensor) -> dict[str, float]:
    """`capsules_kept` and `zero_couplings` as shares, and `orthogonality_error`, max |WᵀW − I|, where each applies.

    Zero couplings are counted in each routing layer, and the layers' shares averaged.

    Args:
        model: Any network that holds layers of `capsmodels.layers`.
        images: [batch, C, H, W].

    Example:
        >>> sorted(capsmodels.diagnostics(model, images))
        ['capsules_kept', 'orthogonality_error', 'zero_couplings']
    """
    traces = inspect(model, images).values()
    kept = [trace.mask.float().mean() for trace in traces if trace.mask is not None]
    zeros = [(trace.couplings == 0).float().mean() for trace in traces if trace.couplings is not None]
    errors = [module.orthogonality_error() for module in householder_matrices(model)]
    shares = {"capsules_kept": kept, "zero_couplings": zeros}
    measured = {name: float(torch.stack(values).mean()) for name, values in shares.items() if values}
    return measured | ({"orthogonality_error": float(torch.stack(errors).max())} if errors else {})


@contextmanager
def uniform_couplings(model: nn.Module) -> Iterator[None]:
    """Within the block every coupling is 1 / parents, and all else stays as trained.

    Where a routing's couplings sum to 1 over the children, each is 1 / children.

    Args:
        model: Any network that holds layers of `capsmodels.layers`.

    Example:
        >>> with capsmodels.uniform_couplings(model):
        ...     scores = model(images)
    """
    with _setting("forced_uniform", {module: True for module in model.modules() if isinstance(module, Routing)}):
        yield


@contextmanager
def borrowed_couplings(model: nn.Module, lenders: Tensor) -> Iterator[None]:
    """Within the block image k of a batch is routed, in every layer, with the couplings that `lenders[k]` gets.

    With `images.roll(1, 0)` as lenders, couplings are as sharp as ever but no longer respond to the image.

    Args:
        model: Any network that holds layers of `capsmodels.layers`.
        lenders: [batch, C, H, W], as many images as the batches in the block have.

    Example:
        >>> with capsmodels.borrowed_couplings(model, images.roll(1, 0)):
        ...     scores = model(images)
    """
    traces, borrowed = inspect(model, lenders), dict[Routing, Tensor]()
    for name, layer in _layers(model, ""):
        if (trace := traces.get(name)) and trace.couplings is not None:
            shares = 1 if trace.window_shares is None else trace.window_shares[:, :, None]
            routings = [module for module in layer.modules() if isinstance(module, Routing)]
            borrowed |= dict.fromkeys(routings, (trace.couplings * shares).flatten(0, 1))
    with _setting("borrowed", borrowed):
        yield


@contextmanager
def averaged_votes(model: nn.Module) -> Iterator[None]:
    """Within the block a class capsule is squash(mean of its votes), with no routing.

    That is the surrogate model whose gradient the vote attack uses.

    Args:
        model: Any network with a class capsule layer.

    Example:
        >>> with capsmodels.averaged_votes(model):
        ...     scores = model(images)
    """
    kinds = (ClassCapsules, ClassMatrixCapsules, SharedClassCapsules)
    layers = [module for module in model.modules() if isinstance(module, kinds)]
    with _setting("averages_votes", dict.fromkeys(layers, True)):
        yield


@contextmanager
def _setting(attribute: str, values: Mapping[Any, object]) -> Iterator[None]:
    before = {module: getattr(module, attribute) for module in values}
    try:
        for module, value in values.items():
            setattr(module, attribute, value)
        yield
    finally:
        for module, value in before.items():
            setattr(module, attribute, value)


def _may_change_capsules(name: str, layer: nn.Module) -> bool:
    """Not a capsule layer that did not run, such as the decoder, nor a part of our own blocks and losses."""
    return not (isinstance(layer, CapsuleLayer | nn.Dropout | SpreadLoss) or name.endswith(".shortcuts"))


def _layers(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """The capsule layers, and the largest parts that hold none."""
    if isinstance(module, CapsuleLayer) or not any(isinstance(each, CapsuleLayer) for each in module.modules()):
        yield name.removeprefix("encoder.").replace(".layers.", "."), module
        return
    for child_name, child in module.named_children():
        yield from _layers(child, f"{name}.{child_name}" if name else child_name)
