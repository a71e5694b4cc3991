"""Whether torch runs operations as they come, or records or transforms them."""

import torch


def is_transformed() -> bool:
    """Under `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_eager() -> bool:
    return not (is_traced() or is_transformed())
