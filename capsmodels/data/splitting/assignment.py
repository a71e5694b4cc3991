"""Seeded, stratified splits and folds, in which a group is never divided.

Images are taken in a given `order`. If that follows from their pixels, the splits depend neither on file names nor on
the order of a table's rows.
"""

import warnings

import numpy as np

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, UNUSED = 0, 1, 2, -1


def assign_splits(
    given: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    shares: dict[int, float],
    groups: np.ndarray | None = None,
    leads: np.ndarray | None = None,
) -> np.ndarray:
    """The `given` splits, with those in `shares` taken out of the training images.

    `leads` is for groups that are only copies of one picture: the copy with the least decides where they all go.
    """
    splits = given.copy()
    pool = order[splits[order] == TRAIN]
    if groups is None:
        _assign_images(splits, pool, labels, shares)
    elif leads is not None and _have_one_label_mostly(groups[pool], labels[pool]):
        # One picture of each set is placed as any image is, so that finding a few copies moves few others.
        by_set = pool[np.argsort(leads[pool], kind="stable")]
        _, firsts, inverse = np.unique(groups[by_set], return_index=True, return_inverse=True)
        _assign_images(splits, pool[np.isin(pool, by_set[firsts])], labels, shares)
        splits[by_set] = splits[by_set[firsts]][inverse]
    elif shares:
        _assign_groups(splits, _gather(pool, groups[pool]), labels, shares)
    return splits


def fold_tests(labels: np.ndarray, order: np.ndarray, groups: np.ndarray | None, folds: int) -> list[np.ndarray]:
    """The test images of each fold."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold  # Takes a second, so only for folds.

    splitter = StratifiedKFold(folds)
    if groups is not None:
        # Numbered by their first images, so that the order of a table's rows has no say.
        _, firsts, inverse = np.unique(groups[order], return_index=True, return_inverse=True)
        groups, splitter = firsts[inverse], StratifiedGroupKFold(folds)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a class that cannot reach every fold.
        return [order[positions] for _, positions in splitter.split(order, labels[order], groups)]


def _have_one_label_mostly(groups: np.ndarray, labels: np.ndarray) -> bool:
    return np.unique(np.stack([groups, labels]), axis=1).shape[1] <= 1.05 * len(np.unique(groups))


def _assign_images(splits: np.ndarray, pool: np.ndarray, labels: np.ndarray, shares: dict[int, float]) -> None:
    for members in _gather(pool, labels[pool]):
        start = 0
        for position, (split, share) in enumerate(shares.items()):
            room = len(members) - start - (len(shares) - position)  # One is left for each later split and train.
            count = max(0, min(max(1, round(len(members) * share)), room))
            splits[members[start : start + count]] = split
            start += count


def _assign_groups(splits: np.ndarray, groups: list[np.ndarray], labels: np.ndarray, shares: dict[int, float]) -> None:
    """Each group goes to the split that is furthest from its share of that group's classes. Rare classes go first."""
    names = [TRAIN, *shares]
    totals = np.bincount(labels[np.concatenate(groups)])
    targets = np.outer([1 - sum(shares.values()), *shares.values()], totals)
    held = np.zeros_like(targets)
    for members in sorted(groups, key=lambda members: totals[labels[members]].min()):
        classes, counts = np.unique(labels[members], return_counts=True)
        lacking = (held[:, classes] == 0).sum(axis=1)
        shortfall = (1 - held[:, classes] / targets[:, classes]) @ (counts / totals[classes])
        choice = max(range(len(names)), key=lambda row: (lacking[row], shortfall[row]))
        held[choice, classes] += counts
        splits[members] = names[choice]


def _gather(indices: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """`indices` gathered by key. Each part keeps its order, and the parts come in the order of their first members."""
    by_key = np.argsort(keys, kind="stable")
    parts = np.split(by_key, np.flatnonzero(np.diff(keys[by_key])) + 1)
    return [indices[part] for part in sorted(parts, key=lambda part: part[0])]


def take_stratified(indices: np.ndarray, labels: np.ndarray, limit: int | None) -> np.ndarray:
    """The first of each class, in proportion, and at least one. A smaller limit gives a subset of a larger one."""
    if limit is None or limit >= len(indices):
        return indices
    classes = _gather(np.arange(len(indices)), labels[indices])
    depth = np.empty(len(indices))
    for members in classes:
        depth[members] = np.arange(len(members)) / len(members)
    return indices[np.sort(np.argsort(depth, kind="stable")[: max(limit, len(classes))])]
