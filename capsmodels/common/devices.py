"""How a model is run: on which device, in which mode, and how it rounds."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from capsmodels.errors import OptionError, first_line


def choose_device(wanted: str | torch.device) -> torch.device:
    """`auto` is the current GPU if there is one that torch can use."""
    if is_auto := wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(wanted)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise OptionError("device", f"expected 'auto', 'cpu', 'cuda' or 'cuda:N', but got {wanted!r}.")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise OptionError("device", f"torch sees {torch.cuda.device_count()} GPU(s), so no {device}. Use 'auto'.")
    device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    if (problem := card_problem(device)) is None:
        return device
    if not is_auto:
        raise OptionError("device", f"torch cannot use {device}: {problem} See `capsmodels doctor`, or use 'cpu'.")
    warnings.warn(f"Using the CPU, because torch cannot use {device}: {problem}", stacklevel=3)
    return torch.device("cpu")


def card_problem(device: torch.device) -> str | None:
    """A card that torch lists may still be too old for it, or held by another program."""
    try:
        return None if torch.arange(4.0, device=device).square().sum().item() == 14 else "it adds up wrongly."
    except (RuntimeError, AssertionError) as error:
        return first_line(error)


@contextmanager
def moved_to(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards the model is back where it was."""
    home = next(model.buffers()).device
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            model.to(device)
            yield
    finally:
        model.to(home)


@contextmanager
def tensor_float32(setting: str) -> Iterator[None]:
    """Within the block, these float32 operations on a GPU may round their inputs to 10 bits of mantissa."""
    convolutions, products = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = convolutions.fp32_precision, products.fp32_precision
    convolutions.fp32_precision = "ieee" if setting == "none" else "tf32"
    products.fp32_precision = "tf32" if setting == "all" else "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision, products.fp32_precision = before


@contextmanager
def cudnn_choosing(repeatably: bool) -> Iterator[None]:
    """Within the block cuDNN takes algorithms that round alike in every run, or else those that it times as fastest."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = repeatably, not repeatably
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Eval mode, no gradients and no TF32, with each module's own mode put back afterwards."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad(), tensor_float32("none"):
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
