"""The range of input that a model was trained on, and the refusal of images far outside it.

Training widens the range on the device and never reads it. Only a pass that does not train looks at values.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake

from capsmodels.errors import UserError
from capsmodels.reference.modes import is_transformed

# Both are in widths of the range. Noise and attacks take a few pixels far out, or many a little way.
FREE_OVERSHOOT = 0.5  # of any pixel
LARGEST_RMS_OVERSHOOT = 0.2  # over an image
NO_WEIGHT = 1000  # Stands for every starting weight of a model that came trained.


class WithInputRange(nn.Module):
    """Its two buffers are no keys of `state_dict()`. They travel in its metadata, which `torch.save` keeps."""

    seen_range: Tensor  # [low, high], or [0, 0] before any training
    # One starting weight of each parameter. While they last, passes in training mode have not trained the model.
    untrained_sample: Tensor
    checks_range = True

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("seen_range", torch.zeros(2), persistent=False)
        self.register_buffer("untrained_sample", torch.zeros(0), persistent=False)

    @property
    def input_range(self) -> tuple[float, float] | None:
        """The lowest and highest value of training, at least (0, 1). None takes any input, as a new model does."""
        if not _has_values(self.seen_range):
            return None
        ends = _known_range(*self.seen_range.tolist())
        return None if not ends or _is_untrained(self.untrained_sample, list(self.parameters())) else ends

    @input_range.setter
    def input_range(self, ends: tuple[float, float] | None) -> None:
        try:
            low, high = (0.0, 0.0) if ends is None else map(float, ends)
            is_valid = ends is None or 0 < high - low < math.inf
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise UserError(f"input_range: expected (low, high) with low under high, or None, but got {ends!r:.100}.")
        self.seen_range.copy_(torch.tensor([low, high]))
        self.untrained_sample.fill_(NO_WEIGHT)

    @property
    def takes_other_values(self) -> bool:
        """Whether a loop of the user's trained it on values far from [0, 1], which it is then given as they are."""
        return _is_far_from_pixels(*self.input_range or (0, 1))

    def mark_untrained(self) -> None:
        if _has_values(self.seen_range):
            self.untrained_sample = _sample(list(self.parameters())).to(self.seen_range)

    def watch_range(self, images: Tensor) -> Tensor:
        """The same images. A pass in training mode with gradients widens the range, and any other is held to it."""
        if not (_has_values(images) and _has_values(self.seen_range) and images.numel()):
            return images
        if self.training and torch.is_grad_enabled():
            low, high = images.detach().aminmax()
            lowest, highest = self.seen_range.unbind()
            self.seen_range.copy_(torch.stack([torch.fmin(lowest, low), torch.fmax(highest, high)]))
        elif torch.compiler.is_compiling():
            weights = [each.detach() for each in self.parameters()]
            return images + _check_in_graph(images.detach(), self.seen_range, self.untrained_sample, weights)
        elif self.checks_range and (refusal := _refusal(images.detach(), self.seen_range)) and self.input_range:
            raise refusal
        return images

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["input_range"] = (self.seen_range, self.untrained_sample)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *others: Any) -> None:
        super()._load_from_state_dict(state, prefix, metadata, *others)
        if self.seen_range.is_meta:  # Built on the meta device, and loaded with `assign=True`.
            like = self.get_buffer("input_mean")
            self.seen_range, self.untrained_sample = like.new_zeros(2), like.new_zeros(0)
        seen, sample = metadata.get("input_range", (None, None))
        if seen is not None and not seen.is_meta:
            self.seen_range.copy_(seen)
            self.untrained_sample[:] = sample if sample.shape == self.untrained_sample.shape else NO_WEIGHT


def _has_values(tensor: Tensor) -> bool:
    """False where only shapes are known, and where a trace or a transform would trip over reading or keeping them."""
    # The flag itself, since in torch 2.11 `is_exporting()` is true under `torch.compile` too.
    if tensor.is_meta or torch.compiler._is_exporting_flag or is_transformed():
        return False
    return torch.compiler.is_compiling() or not (
        torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() or is_fake(tensor)
    )


def _known_range(low: float, high: float) -> tuple[float, float] | None:
    return (min(low, 0.0), max(high, 1.0)) if 0 < high - low < math.inf else None


def _is_far_from_pixels(low: float, high: float) -> bool:
    return max(-low, high - 1) > FREE_OVERSHOOT


def _sample(weights: list[Tensor]) -> Tensor:
    built = [each.detach() for each in weights if not nn.parameter.is_lazy(each) and each.numel()]
    firsts = [each[(0,) * each.ndim].cpu() for each in built]
    return torch.stack(firsts) if firsts else torch.zeros(0)


def _is_untrained(sample: Tensor, weights: list[Tensor]) -> bool:
    return len(sample) > 0 and sample.equal(_sample(weights).to(sample))


def _refusal(images: Tensor, ends: Tensor) -> UserError | None:
    if images.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    *seen, least, most = torch.cat([ends, torch.stack(images.aminmax())]).tolist()
    low, high = _known_range(*seen) or (-math.inf, math.inf)
    width = high - low
    if not max(low - least, most - high) > FREE_OVERSHOOT * width:
        return None
    overshoot = (images.float() - images.float().clamp(low, high)) / width
    if overshoot.square().flatten(1).mean(1).max() <= LARGEST_RMS_OVERSHOOT**2:
        return None
    if _is_far_from_pixels(low, high):
        remedy = "Scale them as in training"
    elif least >= 0 and 20 < most < 256:
        remedy = "Use images / 255"
    else:
        remedy = "Give pixels in [0, 1], and leave out transforms.Normalize: the model normalises them itself"
    return UserError(
        f"The model was trained on values from {low:.3g} to {high:.3g}, but these images run from {least:.3g} to "
        f"{most:.3g}. {remedy}. If you mean to go outside that range, set model.input_range = None."
    )


@torch.library.custom_op("capsmodels::check_input_range", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _check_in_graph(images: Tensor, ends: Tensor, sample: Tensor, weights: list[Tensor]) -> Tensor:
    """A compiled graph cannot read values, but it can call this. It gives a zero, since an unused call is dropped."""
    if (refusal := _refusal(images, ends)) and not _is_untrained(sample, weights):
        raise refusal
    return images.new_zeros(())


_check_in_graph.register_fake(lambda images, *_: images.new_zeros(()))
