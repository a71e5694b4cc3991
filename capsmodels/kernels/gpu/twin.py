"""A Triton kernel runs only where it builds and agrees with its reference. That is checked once for a kind of card.

No timing has a say, since a choice that changed from run to run would change the rounding too.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from capsmodels.errors import first_line
from capsmodels.kernels.gpu.launching import LARGEST_TILE
from capsmodels.kernels.gpu.passes import remembered_pass
from capsmodels.kernels.twin import Twin
from capsmodels.reference.precision import largest_relative_error

# As shares of a result's norm. bfloat16 rounds each stored value to 1 part in 256.
TOLERANCE, HALF_PRECISION_TOLERANCE = 2e-4, 1e-2
DRAWS = 3  # Rounding can tip a pruning decision in one draw. A wrong kernel is wrong in all of them.
CHECKED_VALUES = 2**18  # of the first input, so that the float64 reference needs little memory
CHECKED_ROWS = 67  # They fill the largest tile, and leave the next one partly empty.


@dataclass(frozen=True)
class Verdict:
    """On one kernel, for inputs of one shape and type on one device, with any number of rows."""

    kernel: str
    device: str
    inputs: str
    unused_because: str | None = None
    is_fault: bool = False  # It failed to build or was wrong, and was not merely too large.
    error: float | None = None


VERDICTS: dict[object, Verdict] = {}


class TritonTwin(Twin):
    """A subclass is a frozen dataclass of its options."""

    batched: ClassVar[tuple[int, ...]] = (0,)  # The inputs whose first axis is the rows that programs share out.

    def values_a_row(self, *inputs: Tensor) -> int:
        """How much of a tile one row takes."""
        raise NotImplementedError

    def checked_shape(self, inputs: Sequence[Tensor], place: int) -> tuple[int, ...]:
        """No tile depends on the number of rows, so one check serves every batch size."""
        rows = max(1, min(CHECKED_ROWS, CHECKED_VALUES // inputs[0].shape[1:].numel()))
        return (rows, *inputs[place].shape[1:]) if place in self.batched else inputs[place].shape

    def or_reference(self, *inputs: Tensor) -> Tensor:
        return (self if self._is_trusted(inputs) else self.reference)(*inputs)

    def _is_trusted(self, inputs: Sequence[Tensor]) -> bool:
        first = inputs[0]
        if first.is_meta:
            return self.values_a_row(*inputs) <= LARGEST_TILE
        key = (
            self,
            first.device,
            *((self.checked_shape(inputs, place), each.dtype) for place, each in enumerate(inputs)),
        )
        if key not in VERDICTS:
            if first.is_cuda and torch.cuda.is_current_stream_capturing():
                warnings.warn(f"{self} first ran inside a CUDA graph, so the graph holds its reference.", stacklevel=1)
                return False
            VERDICTS[key] = verdict = judge(self, inputs)
            if verdict.is_fault:
                message = f"The Triton kernel {self} is not used, and its reference runs: {verdict.unused_because}"
                warnings.warn(message, stacklevel=1)
        return VERDICTS[key].unused_because is None


def judge(twin: TritonTwin, inputs: Sequence[Tensor]) -> Verdict:
    """Tries the kernel on random inputs shaped like these. It draws nothing from torch's own generators."""
    with torch.inference_mode(False):
        few = [each.new_empty(twin.checked_shape(inputs, place)) for place, each in enumerate(inputs)]
    shapes = ", ".join(f"{str(each.dtype).removeprefix('torch.')} {list(each.shape)}" for each in few)
    about = repr(twin), str(inputs[0].device), shapes
    if twin.values_a_row(*inputs) > LARGEST_TILE:
        return Verdict(*about, "capsules of these sizes do not fit in a card's registers.")
    limit = TOLERANCE if all(each.dtype == torch.float32 for each in inputs) else HALF_PRECISION_TOLERANCE
    with remembered_pass("kernels", inputs[0].device, repr(twin), shapes) as known:
        if known.error is not None:
            return Verdict(*about, error=known.error)
        try:
            error = _least_error(twin, few, limit)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as failure:  # Triton, its C compiler and its assembler each raise their own kinds.
            return Verdict(*about, f"it does not build ({type(failure).__name__}: {first_line(failure)})", True)
        if error > limit:
            return Verdict(*about, f"its results are off by {error:.2g} of their size (limit {limit}).", True)
        known.error = error
    return Verdict(*about, error=error)


def _least_error(twin: TritonTwin, like: Sequence[Tensor], limit: float) -> float:
    # The caller may be in inference mode, or under activation checkpointing, which counts the tensors that are saved.
    own_saving = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    errors = []
    with torch.inference_mode(False), torch.enable_grad(), own_saving:
        for seed in range(DRAWS):
            drawn = _random_like(like, seed)
            exact = _differentiate(twin.reference, [each.double() for each in drawn])
            errors.append(largest_relative_error(_differentiate(twin, drawn), exact, 1e-2))
            if errors[-1] <= limit:
                break
    return min(errors)


def _random_like(inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Rows about 2 long: enough for entmax to be sparse, and too short to saturate the squash."""
    generator = torch.Generator(device := inputs[0].device).manual_seed(seed)
    drawn = [torch.randn(each.shape, generator=generator, device=device) for each in inputs]
    scales = [2 / inputs[0].shape[-1] ** 0.5, *(each.shape[-1] ** -0.5 for each in inputs[1:])]
    return [(values * scale).to(like.dtype) for values, scale, like in zip(drawn, scales, inputs, strict=True)]


def _uneven_like(output: Tensor) -> Tensor:
    """The same at every call, and exact in every precision."""
    return (torch.arange(output.numel(), device=output.device) * 7 % 13 - 6).view(output.shape).to(output.dtype)


def _differentiate(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    output = function(*leaves)
    if not output.requires_grad:
        return [output]
    return [output.detach(), *torch.autograd.grad(output, leaves, _uneven_like(output))]
