from itertools import pairwise

import numpy as np
import pytest
import torch

from capsmodels import UserError
from capsmodels.training.batches import epoch_batches
from capsmodels.training.subsets import training_subset

LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [600, 390, 10]))


def test_a_seeds_subsets_are_nested_and_keep_every_class_at_its_share():
    subsets = [training_subset(LABELS, size, 0) for size in (3, 100, 500, 1000)]
    assert all(set(smaller) < set(larger) for smaller, larger in pairwise(subsets))
    counts = [np.bincount(LABELS[subset]).tolist() for subset in subsets]
    assert counts == [[1, 1, 1], [60, 39, 1], [300, 195, 5], [600, 390, 10]]
    assert set(training_subset(LABELS, 100, 1)) != set(subsets[1])


@pytest.mark.parametrize(("size", "message"), [(2, "cannot show all 3 classes"), (1001, "there are 1,000 training")])
def test_a_size_that_cannot_be_had_is_refused(size, message):
    with pytest.raises(UserError, match=f"training_images: .*{message}"):
        training_subset(LABELS, size, 0)


def test_an_epoch_repeats_a_subset_evenly():
    batches = epoch_batches(torch.zeros(10), 16, False, torch.Generator().manual_seed(0), images=80)
    assert batches.shape == (5, 16) and batches.flatten().bincount().tolist() == [8] * 10
