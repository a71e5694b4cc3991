"""What the shape of one input, [C, H, W], says about it. The data and the models must agree on this."""

from collections.abc import Sequence


def is_a_signal(shape: Sequence[int]) -> bool:
    """Whether it is one row, [C, 1, steps]."""
    return shape[1] == 1 < shape[2]
