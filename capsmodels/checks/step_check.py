"""A model's loss and gradients on a device, against the plain references in float64 on the CPU."""

import copy
import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsmodels.common.devices import tensor_float32
from capsmodels.common.randomness import seeded
from capsmodels.kernels import reference_paths
from capsmodels.reference.precision import largest_relative_error

CHECKED_BATCH = 16
TOLERANCE = 2e-3
# Rounding can tip a pruning decision or a maximum in one batch. A wrong kernel is wrong in all of them.
BATCHES_TRIED = 3
CPU = torch.device("cpu")


class NotRepeatable(Exception):
    """Two passes over one batch would differ on any device."""


class StepCheck:
    """It works on copies of the model, and leaves the random generators as they were."""

    def __init__(self, model: nn.Module) -> None:
        self.model = copy.deepcopy(model).to(CPU).train()
        with seeded(0, CPU):
            _fill_zero_matrices(self.model)
            _stop_random_layers(self.model)
        self.references = [_Reference(self.model, 0)]

    def error(self, device: torch.device) -> float:
        """The worst result's error as a share of its size, in the first batch that passes, or else in the best."""
        least = math.inf
        for seed in range(BATCHES_TRIED):
            if seed == len(self.references):
                self.references.append(_Reference(self.model, seed))
            if (least := min(least, self.references[seed].error(self.model, device))) <= TOLERANCE:
                break
        return least

    def rounding(self) -> float:
        """The largest error that float32 alone causes in the batches tried so far: that of the CPU's references."""
        with reference_paths():
            return max(reference.error(self.model, CPU) for reference in self.references)


class _Reference:
    """One step of a model in float64 on the plain references, and the errors of other steps against it."""

    def __init__(self, model: Any, seed: int) -> None:
        self.seed, exact = seed, copy.deepcopy(model).double()
        self.open_units: dict[str, list[Tensor]] = defaultdict(list)
        for name, relu in _relus(exact):
            relu.register_forward_hook(lambda _, given, out, seen=self.open_units[name]: seen.append(out > 0))
        with reference_paths(), seeded(seed, CPU):
            state = torch.get_rng_state()
            self.results = differentiate(exact, *random_batch(exact, CHECKED_BATCH, seed))
            if not torch.get_rng_state().equal(state):
                raise NotRepeatable("it draws random numbers even in eval mode")

    def error(self, model: Any, device: torch.device) -> float:
        tried = copy.deepcopy(model).to(device)
        # One ReLU that rounding tips over can move a gradient by 1%, so each decides as the reference's did.
        for name, relu in _relus(tried):
            relu.forward = partial(lambda masks, x: x * next(masks).to(device), iter(self.open_units[name]))
        with tensor_float32("none"), seeded(self.seed, device):
            found = differentiate(tried, *random_batch(tried, CHECKED_BATCH, self.seed))
        # The loss is judged apart, since it is on another scale than the gradients.
        return max(largest_relative_error(found[part], self.results[part], 1e-3) for part in (slice(1), slice(1, None)))


def random_batch(model: Any, size: int, seed: int) -> tuple[Tensor, Tensor]:
    images = torch.rand(size, *model.input_shape, generator=torch.Generator().manual_seed(seed))
    return images.to(model.input_mean), torch.arange(size, device=model.input_mean.device) % model.num_classes


def differentiate(model: Any, images: Tensor, labels: Tensor) -> list[Tensor]:
    """The loss, and then the gradients."""
    loss, _ = model.loss(images, labels)
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [loss.detach(), *torch.autograd.grad(loss, learned, materialize_grads=True)]


def _fill_zero_matrices(model: nn.Module) -> None:
    """Self-routing's router starts at zero, and then the gradients of all layers below it are nothing but rounding."""
    for parameter in model.parameters():
        if parameter.ndim > 1 and not parameter.any():
            nn.init.normal_(parameter, std=0.1)


def _stop_random_layers(model: nn.Module) -> None:
    """Each device draws other numbers, so the modules that draw any, such as dropout, are put in eval mode."""
    probe, states, drawing = copy.deepcopy(model), list[Tensor](), set()

    def note_draws(module: nn.Module, *_: object) -> None:
        if not torch.get_rng_state().equal(before := states.pop()):
            drawing.add(module)
            torch.set_rng_state(before)  # The modules around this one have drawn nothing themselves.

    for module in probe.modules():
        module.register_forward_pre_hook(lambda *_: states.append(torch.get_rng_state()))
        module.register_forward_hook(note_draws)
    with reference_paths():
        probe(*random_batch(probe, 2, 0))
    for module, probed in zip(model.modules(), probe.modules(), strict=True):
        module.training &= probed not in drawing


def _relus(model: nn.Module) -> list[tuple[str, Any]]:
    return [(name, module) for name, module in model.named_modules() if isinstance(module, nn.ReLU)]
