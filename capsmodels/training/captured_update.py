"""The optimiser's step as a CUDA graph can hold it: with the rate and the momentum, which move, read from a tensor.

It works on the state of torch's own optimiser, which is its reference, so a checkpoint suits both.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from capsmodels.training.optimisation import Muon

FUSED_MOMENTUM = 0.9


def moving_numbers(optimiser: torch.optim.Optimizer, step: int) -> list[float]:
    """What `update` reads in this step, counted from 1: as many numbers for each group."""
    numbers = []
    for group in optimiser.param_groups:
        rate, momentum = group["lr"], group["betas"][0] if "betas" in group else group["momentum"]
        # Torch's fused Adam takes a tensor for the rate, but not for β1. Scaling the first moment before and after it
        # gives the moment of any β1, and scaling the rate gives that β1's step.
        after = (1 - momentum) / (1 - FUSED_MOMENTUM)
        before = momentum / FUSED_MOMENTUM / after
        fused_rate = rate * after * (1 - FUSED_MOMENTUM**step) / (1 - momentum**step)
        numbers += [rate, momentum, 1 - rate * group["weight_decay"], before, fused_rate, after]
    return numbers


@torch.no_grad()
def update(optimiser: torch.optim.Optimizer, numbers: Tensor) -> None:
    """It leaves the gradients as they are. Each parameter that has one must have had one in every earlier step."""
    for group, own in zip(optimiser.param_groups, numbers.view(len(optimiser.param_groups), -1), strict=True):
        rate, momentum, kept, *scales = own.unbind()
        moved = optimiser.move_filters(group, rate, momentum) if isinstance(optimiser, Muon) else set()
        if not (weights := [each for each in group["params"] if each.grad is not None and each not in moved]):
            continue
        states = [optimiser.state[weight] for weight in weights]
        if isinstance(optimiser, torch.optim.SGD):
            _nesterov(weights, states, group["weight_decay"], rate, momentum)
        elif isinstance(optimiser, torch.optim.AdamW) and group["weight_decay"]:
            torch._foreach_mul_(weights, kept)
            _adam(weights, states, group | {"weight_decay": 0.0}, *scales)
        else:
            _adam(weights, states, group, *scales)


def _adam(
    weights: list[Any], states: list[dict], group: dict[str, Any], before: Tensor, rate: Tensor, after: Tensor
) -> None:
    first, second, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
    torch._foreach_mul_(first, before)
    fixed = {"beta1": FUSED_MOMENTUM, "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
    fixed |= {"eps": group["eps"], "weight_decay": group["weight_decay"], "fused": True, "capturable": True}
    adam(weights, [weight.grad for weight in weights], first, second, [], steps, lr=rate, **fixed)
    torch._foreach_mul_(first, after)


def _nesterov(weights: list[Any], states: list[dict], decay: float, rate: Tensor, momentum: Tensor) -> None:
    velocities = [state["momentum_buffer"] for state in states]
    moves = torch._foreach_add([weight.grad for weight in weights], weights, alpha=decay)
    torch._foreach_mul_(velocities, momentum)
    torch._foreach_add_(velocities, moves)
    torch._foreach_add_(moves, torch._foreach_mul(velocities, momentum))
    torch._foreach_mul_(moves, rate)
    torch._foreach_sub_(weights, moves)
