"""Before a model first trains on a kind of card, one of its steps there is checked against the CPU."""

import math
from collections.abc import Callable

import torch

import capsmodels
from capsmodels.checks.step_check import TOLERANCE, StepCheck
from capsmodels.errors import UserError, first_line
from capsmodels.kernels.gpu.passes import card_name, remembered_pass

ROUNDING_MARGIN = 10  # A deep model magnifies rounding. A card may be this many times as far off as the CPU's float32.


def check_card(model: capsmodels.Model, notify: Callable[[str], object]) -> None:
    device, identity = model.input_mean.device, (capsmodels.__version__, model.version, model.options, repr(model))
    with remembered_pass("cards", device, *identity) as known:
        if known.error is None:
            known.error = _checked_error(model, device, notify)


def _checked_error(model: capsmodels.Model, device: torch.device, notify: Callable[[str], object]) -> float | None:
    """None if it cannot be checked."""
    card = card_name(device)
    unchecked = f"Training {model.name} on {card} without checking it against the CPU"
    try:
        check = StepCheck(model)
    except Exception as failure:  # A plugin need not run on the CPU or in float64.
        notify(f"{unchecked}: {type(failure).__name__}: {first_line(failure)}")
        return None
    error = check.error(device)
    limit = TOLERANCE if error <= TOLERANCE else max(TOLERANCE, ROUNDING_MARGIN * check.rounding())
    if math.isinf(limit):
        notify(f"{unchecked}: its loss or gradients are not finite there.")
        return None
    if error > limit:
        raise UserError(
            f"{card} computes {model.name} wrongly: its loss or gradients differ from the CPU's by {error:.2g} of "
            f"their size (limit {limit:.2g}). Run `capsmodels doctor`, and try another version of torch or of the "
            "driver. To train on the CPU, pass device='cpu' to `fit`, or set execution.gpus_per_trial to 0."
        )
    return error
