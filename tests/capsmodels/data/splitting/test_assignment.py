import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from capsmodels.data.splitting.assignment import TEST, TRAIN, VAL, assign_splits, take_stratified

seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)
class_sizes = st.lists(st.integers(3, 60), min_size=2, max_size=5)


def split(labels, shares, groups=None):
    order = np.random.default_rng(0).permutation(len(labels))
    return assign_splits(np.full(len(labels), TRAIN), labels, order, shares, groups)


@seeded
@given(class_sizes, st.floats(0.01, 0.49), st.floats(0.01, 0.49))
def test_every_class_is_in_every_split_in_proportion(sizes, val, test):
    labels = np.repeat(range(len(sizes)), sizes)
    splits = split(labels, {VAL: val, TEST: test})
    for label, size in enumerate(sizes):
        counts = np.bincount(splits[labels == label], minlength=3)
        assert counts.min() >= 1
        assert abs(counts[VAL] - size * val) <= 1 and abs(counts[TEST] - size * test) <= 1.5


@seeded
@given(class_sizes)
def test_groups_stay_whole_and_reach_every_split(groups_by_class):
    sizes = np.random.default_rng(0).integers(1, 9, sum(groups_by_class))
    groups = np.repeat(range(len(sizes)), sizes)
    labels = np.repeat(range(len(groups_by_class)), groups_by_class)[groups]
    splits = split(labels, {VAL: 0.1, TEST: 0.2}, groups)
    assert len(set(zip(groups, splits, strict=True))) == len(sizes)
    assert len(set(zip(labels, splits, strict=True))) == 3 * len(groups_by_class)


def test_groups_of_mixed_classes_give_about_the_shares_asked_for():
    random = np.random.default_rng(0)
    labels, groups = random.choice(3, 3000, p=[0.8, 0.15, 0.05]), random.integers(0, 400, 3000)
    splits = split(labels, {VAL: 0.1, TEST: 0.2}, groups)
    for label in range(3):
        assert np.allclose(np.bincount(splits[labels == label]) / (labels == label).sum(), [0.7, 0.1, 0.2], atol=0.03)


def test_a_limit_is_stratified_nested_and_keeps_every_class():
    labels = np.repeat([0, 1, 2], [80, 18, 2])
    order = np.random.default_rng(0).permutation(100)
    two, half = (take_stratified(order, labels, limit) for limit in (2, 50))
    assert (np.bincount(labels[two]).tolist(), np.bincount(labels[half]).tolist()) == ([1, 1, 1], [40, 9, 1])
    assert set(two) < set(half)
