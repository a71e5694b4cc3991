import math

import torch

from capsmodels.reference.precision import largest_relative_error
from capsmodels.training.graphed_step import _agree


def test_nothing_but_zeros_proves_no_kernel_right_but_is_a_faithful_replay():
    zeros = [torch.zeros(3)]
    assert largest_relative_error(zeros, zeros, 0.01) == math.inf
    assert _agree(zeros, zeros) and _agree([None], [None]) and not _agree([torch.ones(3)], zeros)
