"""Looking inside a model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsmodels.common.devices import evaluating
from capsmodels.layers import ClassCapsules, ClassMatrixCapsules, SharedClassCapsules
from capsmodels.layers.base import CapsuleLayer, LayerTrace
from capsmodels.routing import Routing
from capsmodels.routing.matrices import householder_matrices


def inspect(model: nn.Module, images: Tensor) -> dict[str, LayerTrace]:
    """A `LayerTrace` of each capsule layer, by name and in the order they run, as at test time.

    Args:
        model: Any network that holds layers of `capsmodels.layers`.
        images: [batch, C, H, W].

    Example:
        >>> list(capsmodels.inspect(model, images))
        ['primary', 'pruning', 'flat', 'classes']
    """
    calls: dict[str, tuple[CapsuleLayer, Tensor, Tensor]] = {}

    def record(name: str, layer: CapsuleLayer, given: tuple[Tensor], produced: Tensor) -> None:
        calls[name] = (layer, given[0], produced)

    with evaluating(model):
        with ExitStack() as hooks:
            for name, layer in _capsule_layers(model, ""):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            model(images)
        return {name: layer.trace(given, produced) for name, (layer, given, produced) in calls.items()}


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
    for name, layer in _capsule_layers(model, ""):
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


def _capsule_layers(module: nn.Module, name: str) -> Iterator[tuple[str, CapsuleLayer]]:
    if isinstance(module, CapsuleLayer):
        yield name.removeprefix("encoder.").replace(".layers.", "."), module
        return
    for child_name, child in module.named_children():
        yield from _capsule_layers(child, f"{name}.{child_name}" if name else child_name)
