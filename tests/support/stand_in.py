"""A stand-in for a GPU, for machines that have none. Its tensors hold real values on the CPU, and obey CUDA's rules.

It calls itself "xpu", so that nothing starts CUDA itself. It says nothing of kernels, streams or graphs.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("xpu", 0)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as", "grad"}
INDEXING = {"__getitem__", "__setitem__"}
READING = {"item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "equal", "bincount", "linalg_inv"}


class WrongDevice(RuntimeError):
    pass


@contextmanager
def stand_in_gpu():
    with _Rules(), mock.patch.object(torch, "Generator", _Generator):
        yield DEVICE


@contextmanager
def counted_waits():
    """Inside `stand_in_gpu`. Gives a list of the calls at which CUDA would wait for the card."""
    with _Waits() as mode:
        yield mode.calls


class _Waits(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        result, given = function(*args, **kwargs), _tensors(args)
        from_gpu, to_gpu = bool(given) and _on_gpu(given[0]), any(map(_on_gpu, _tensors(result)))
        is_queued = kwargs.get("non_blocking") or any(each is True for each in args)
        copies = name in ("to", "cpu") and from_gpu != to_gpu and not is_queued
        has_mask = name in INDEXING and any(each.dtype == torch.bool for each in _tensors(args[1]))
        if copies or (name in ("tensor", "new_tensor") and to_gpu) or (from_gpu and (name in READING or has_mask)):
            self.calls.append(name)
        return result


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = torch.device(device)

    device = property(lambda self: self.place)


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _mark(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


def _tensors(nest):
    return [each for each in tree_leaves(nest) if isinstance(each, Tensor) and torch._C._has_storage(each)]


def _is_gpu(device):
    return torch.device(device).type == DEVICE.type


def _moved(name, tensor, args, kwargs):
    wanted = [*args, *kwargs.values(), *(["cpu"] if name == "cpu" else [])]
    places = [_on_gpu(each) for each in wanted if isinstance(each, Tensor)]
    places += [_is_gpu(each) for each in wanted if isinstance(each, str | torch.device)]
    dtypes = [getattr(each, "dtype", each) for each in wanted if isinstance(each, Tensor | torch.dtype)]
    to_gpu = places[0] if places else _on_gpu(tensor)
    copy = kwargs.get("copy", False) or to_gpu != _on_gpu(tensor)
    layout = kwargs.get("memory_format", torch.preserve_format)
    result = tensor.to(dtypes[0] if dtypes else tensor.dtype, copy=copy, memory_format=layout)
    return _mark(result) if to_gpu else result


class _Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("to", "cpu", "type_as"):
            return _moved(name, args[0], args[1:], kwargs)
        given = _tensors((args, kwargs))
        on_gpu = any(map(_on_gpu, given))
        if name == "__get__" and on_gpu and function.__self__ in (Tensor.device, Tensor.is_cpu):
            return DEVICE if function.__self__ is Tensor.device else False
        if name in ("numpy", "__array__") and on_gpu and not kwargs.get("force"):
            raise WrongDevice("A tensor on the GPU cannot become a NumPy array.")
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = _is_gpu(kwargs["device"]), "cpu"
        elif name in INDEXING:
            if any(map(_on_gpu, _tensors(args[1]))) and not _on_gpu(args[0]):
                raise WrongDevice("A tensor on the CPU cannot take indices from the GPU.")
            on_gpu = _on_gpu(args[0])
        elif name in MAY_MIX:
            on_gpu = bool(given) and _on_gpu(given[0])
        elif on_gpu and any(each.ndim and not _on_gpu(each) for each in given):
            raise WrongDevice(f"{name} was given tensors on both the CPU and the GPU.")
        if kwargs.get("generator") is not None and _is_gpu(kwargs["generator"].device) != on_gpu:
            raise WrongDevice(f"{name} was given a generator of another device.")
        result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray") and on_gpu != any(map(_on_gpu, given)):
            result = result.clone()
        return _mark(result) if on_gpu else result
