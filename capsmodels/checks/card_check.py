"""Before a model first trains on a kind of card, one of its steps there is checked against the CPU."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

import capsmodels
from capsmodels.checks.step_check import TOLERANCE, StepCheck
from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError, first_line
from capsmodels.kernels.compiler import cache_folder
from capsmodels.kernels.gpu.availability import triton_version

ROUNDING_MARGIN = 10  # A deep model magnifies rounding. A card may be this many times as far off as the CPU's float32.


def check_card(model: capsmodels.Model, notify: Callable[[str], object]) -> None:
    """A pass is remembered in the user's cache. A failure is not, so that a card can be tried again once repaired."""
    device = model.input_mean.device
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    with suppress(OSError, RuntimeError):  # No usable cache.
        if _record(model, card).exists():
            return
    unchecked = f"Training {model.name} on {card} without checking it against the CPU"
    try:
        check = StepCheck(model)
    except Exception as failure:  # A plugin need not run on the CPU or in float64.
        notify(f"{unchecked}: {type(failure).__name__}: {first_line(failure)}")
        return
    error = check.error(device)
    limit = TOLERANCE if error <= TOLERANCE else max(TOLERANCE, ROUNDING_MARGIN * check.rounding())
    if math.isinf(limit):
        notify(f"{unchecked}: its loss or gradients are not finite there.")
    elif error > limit:
        raise UserError(
            f"{card} computes {model.name} wrongly: its loss or gradients differ from the CPU's by {error:.2g} of "
            f"their size (limit {limit:.2g}). Run `capsmodels doctor`, and try another version of torch or of the "
            "driver. To train on the CPU, pass device='cpu' to `fit`, or set execution.gpus_per_trial to 0."
        )
    else:
        with suppress(OSError, RuntimeError):
            write_atomically(_record(model, card), f"{model.name} on {card}: error {error:.2g}\n".encode())


def _record(model: capsmodels.Model, card: str) -> Path:
    versions = capsmodels.__version__, str(torch.__version__), torch.backends.cudnn.version(), triton_version()
    identity = card, versions, model.version, model.options, repr(model)
    return cache_folder() / "checked-cards" / hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
