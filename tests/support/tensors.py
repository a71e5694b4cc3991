"""Random tensors for property tests, and comparison with nested lists."""

import numpy as np
import torch
from hypothesis import strategies as st


def random_tensors(*largest, dtype=torch.float64, scales=(0.3, 1.0, 3.0)):
    """Normal tensors whose axes each have a size from 1 to the given one."""

    def build(shape, seed, scale):
        return scale * torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))

    shapes = st.tuples(*(st.integers(1, size) for size in largest))
    return st.builds(build, shapes, st.integers(0, 2**31), st.sampled_from(scales))


def assert_equals(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype), atol=tolerance, rtol=0)


def scores_with_ties(shares, images=300):
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), images, p=shares)
    lengths = random.random((images, len(shares))) + 0.4 * np.eye(len(shares))[labels]
    return lengths.round(1) + 0.1, labels  # with ties
