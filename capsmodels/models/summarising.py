"""A table of a model's layers, shapes, parameters and arithmetic."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from capsmodels.common.devices import evaluating
from capsmodels.common.tables import Cells, ShownAsTable
from capsmodels.kernels import reference_paths
from capsmodels.models.base import Model

WHAT_IS_COUNTED = (
    "Both counts are for classifying one image by the plain equations. Multiply-adds are those of convolutions and "
    "matrix products. Other operations count one for each value that passes through any other step, such as a sum, a "
    "norm, a softmax or a squash. Neither counts copies, or work that a batch shares, such as building Householder "
    "matrices."
)
_COPIES = ("clone", "copy", "_to_copy", "cat", "stack", "repeat", "constant_pad_nd", "_unsafe_view", "im2col", "index")
_FILLS = ("empty", "zeros", "ones", "full", "arange", "new_", "scalar_tensor")


@dataclass(frozen=True)
class LayerSummary:
    name: str
    kind: str
    output_shape: tuple[int, ...]
    parameters: int
    multiply_adds: int
    other_operations: int


@dataclass(frozen=True, repr=False)
class Summary(ShownAsTable):
    """The totals of operations are for classifying, so they leave out the decoder, which has a row of its own."""

    layers: tuple[LayerSummary, ...]
    parameters: int
    multiply_adds: int
    other_operations: int

    def cells(self) -> Cells:
        def counts(of: Any) -> list[str]:
            return [f"{count:,}" for count in (of.parameters, of.multiply_adds, of.other_operations)]

        rows = [[each.name, each.kind, "x".join(map(str, each.output_shape)), *counts(each)] for each in self.layers]
        notes = [WHAT_IS_COUNTED]
        if self.layers[-1].name == "decoder":
            notes.append("The totals of operations are without the decoder.")
        headings = ["Layer", "Kind", "Output", "Parameters", "Multiply-adds", "Other operations"]
        return Cells(headings, [*rows, ["Total", "", "", *counts(self)]], notes, text_columns=3)


def summary(model: Model) -> Summary:
    """A table of each layer's output shape, parameters and arithmetic for one image.

    `multiply_adds` are those of convolutions and matrix products. `other_operations` counts one for each value that
    passes through any other arithmetic, where routing does much of its work. The table's footnote has the details.

    Args:
        model: Any model of this library.

    Example:
        >>> capsmodels.summary(capsmodels.create_model("orthcaps_s")).parameters
        106928
    """
    layers: dict[str, nn.Module] = {}
    for name, child in model.named_children():
        layers |= dict(child.named_children()) if name == "encoder" else {name: child}
    # Two images less one, which drops the cost of building constant matrices.
    (one, total_one), (two, total_two) = (_measure(model, layers, batch) for batch in (1, 2))
    rows = tuple(
        LayerSummary(name, type(layers[name]).__name__, shape, _parameters(layers[name]), *two[name][1].less(work))
        for name, (shape, work) in one.items()
    )
    return Summary(rows, _parameters(model), *total_two.less(total_one))


class _Work(NamedTuple):
    multiply_adds: int = 0
    others: int = 0

    def less(self, earlier: "_Work") -> "_Work":
        return _Work(self.multiply_adds - earlier.multiply_adds, self.others - earlier.others)


class _OtherOperations(TorchDispatchMode):
    """Counts the values of each operation's largest tensor, for those that `products` does not count."""

    def __init__(self, products: FlopCounterMode) -> None:
        super().__init__()
        self.products, self.values = products, 0

    @property
    def work(self) -> _Work:
        return _Work(self.products.get_total_flops() // 2, self.values)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operation(*args, **kwargs or {}), operation.overloadpacket.__name__
        moves_only = operation.is_view or name.rstrip("_") in _COPIES or name.startswith(_FILLS)
        if not moves_only and operation.overloadpacket not in self.products.flop_registry:
            self.values += max((x.numel() for x in tree_leaves([args, result]) if isinstance(x, Tensor)), default=0)
        return result


def _measure(model: Model, layers: dict[str, nn.Module], batch: int) -> tuple[dict[str, tuple[tuple, _Work]], _Work]:
    """Each layer's output shape and work, and the work of classifying."""
    measured: dict[str, tuple[tuple, _Work]] = {}
    names, earlier = {layer: name for name, layer in layers.items()}, [_Work()]
    counter = _OtherOperations(FlopCounterMode(display=False))

    def record(layer: nn.Module, given: tuple, produced: Tensor) -> None:
        measured[names[layer]] = (tuple(produced.shape[1:]), counter.work.less(earlier[-1]))
        earlier.append(counter.work)

    hooks = [layer.register_forward_hook(record) for layer in layers.values()]
    # The counter follows gradients into each module, and fails on a view of a parameter, such as a class token.
    learned = [parameter.requires_grad_(False) for parameter in model.parameters() if parameter.requires_grad]
    try:
        with evaluating(model), reference_paths(), counter, counter.products:
            features = model(model.input_mean.new_zeros(batch, *model.input_shape))
            earlier.append(classifying := counter.work)
            if model.has_decoder:
                layers["decoder"](torch.zeros_like(features)[..., None].expand(-1, -1, model.options["class_dim"]))
    finally:
        for hook in hooks:
            hook.remove()
        for parameter in learned:
            parameter.requires_grad_()
    return measured, classifying


def _parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
