"""What a model file may ask for. Its description is a few bytes, so it could claim any amount of time and memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsmodels.data.images.reading import MAX_PIXELS
from capsmodels.errors import UserError
from capsmodels.models.base import Model
from capsmodels.routing import Routing

MAX_TENSORS = 20_000
MAX_OPTION_VALUES = 100_000
MAX_OPTION_DEPTH = 8
MAX_TENSOR_VALUES = 2**31


class OverLimit(UserError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(what, limit)
        self.what, self.limit = what, limit

    def __str__(self) -> str:
        return f"it asks for more than {self.limit:,} {self.what}, which is the limit"


def check_options(options: dict[str, Any]) -> None:
    level, count = [options], 0
    for _ in range(MAX_OPTION_DEPTH):
        count += sum(map(len, level))
        if count > MAX_OPTION_VALUES:
            raise OverLimit("values in its options", MAX_OPTION_VALUES)
        values = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        level = [value for value in values if isinstance(value, dict | list)]  # type: ignore[misc]
    if level:
        raise OverLimit("levels of options within options", MAX_OPTION_DEPTH)


def check_tensor_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise OverLimit("tensors", MAX_TENSORS)


@contextmanager
def counting_tensors() -> Iterator[None]:
    """Stops a model that this thread is building once it has too many parameters and buffers."""
    count, thread = 0, threading.get_ident()

    def registered(*_: object) -> None:
        nonlocal count
        if threading.get_ident() == thread:
            count += 1
            check_tensor_count(count)

    with register_module_parameter_registration_hook(registered), register_module_buffer_registration_hook(registered):
        yield


def largest_tensor(shapes_only: Model) -> int:
    """The most values held in one place while one image is classified. It uses up a model on the meta device."""
    _, height, width = shapes_only.input_shape
    if height * width > MAX_PIXELS:
        raise OverLimit("pixels an image", MAX_PIXELS)
    rounds = 1
    for module in shapes_only.modules():
        if isinstance(module, Routing) and getattr(module.options, "iterations", 0) > 3:
            if not getattr(module.options, "tolerance", None):  # With one, `iterations` is only a cap.
                rounds = max(rounds, module.options.iterations)
            module.options = replace(module.options, iterations=3)  # Later rounds repeat the same shapes.
    meter = _SizeMeter()
    # A plugin may need values that shapes cannot give. Then what ran until there counts.
    with torch.no_grad(), meter, suppress(Exception):
        shapes_only.eval()(torch.empty(1, *shapes_only.input_shape, device="meta"))
    # Each round's couplings are kept, and they are about a sixteenth of the votes.
    largest = max([meter.largest * max(1, rounds // 16), *(buffer.numel() for buffer in shapes_only.buffers())])
    if largest > MAX_TENSOR_VALUES:
        raise OverLimit("values at once to classify one image", MAX_TENSOR_VALUES)
    return largest


class _SizeMeter(TorchDispatchMode):
    """Notes the largest new tensor. Torch works shapes out slowly, so a repeated operation reuses its answer."""

    def __init__(self) -> None:
        super().__init__()
        self.largest = 0
        self._answers: dict[str, Tensor] = {}

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.is_view or operation._schema.is_mutable:
            return operation(*args, **kwargs or {})
        given = tree_leaves([args, kwargs])
        key = repr([operation, *((x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in given)])
        if (known := self._answers.get(key)) is not None:
            return known.new_empty_strided(known.shape, known.stride())
        result = operation(*args, **kwargs or {})
        self.largest = max([self.largest, *(x.numel() for x in tree_leaves(result) if isinstance(x, Tensor))])
        if isinstance(result, Tensor) and result.is_meta:
            self._answers[key] = result.detach()
        return result
