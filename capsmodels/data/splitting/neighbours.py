"""Near neighbours among many points, in a time that does not depend on how closely they crowd.

An exact search compares nearly every pair once all the points lie within its radius. Here each of a few random
projection trees cuts the points into leaves of one size, and only the points of a leaf are compared. Two points that
are far closer than the rest share a leaf in nearly every tree.
"""

from collections.abc import Iterator

import numpy as np

from capsmodels.common.progress import with_progress

TREES, LEAF, NEIGHBOURS = 8, 128, 8
_LEAVES_AT_ONCE = 32


def near_pairs(points: np.ndarray, reach: float, what: str) -> np.ndarray:
    """[pairs, 2]: each of `points` [N, dim] with its nearest few within `reach`. `what` labels the progress bar."""
    count, random = len(points), np.random.RandomState(0)  # NumPy promises that this stream never changes.
    points, nearest = points.astype(np.float32), _Nearest(count)
    trees = TREES if count > LEAF else 1
    for _ in with_progress(range(trees), trees, what):
        leaves = np.stack(list(_leaves(points, np.arange(count), random)))
        for start in range(0, len(leaves), _LEAVES_AT_ONCE):
            part = leaves[start : start + _LEAVES_AT_ONCE]
            squares = _squared_distances(points[part])
            leaf, row = np.nonzero(squares.min(2) <= reach**2)
            nearest.offer(part[leaf, row], part[leaf], squares[leaf, row])
    first, rank = np.nonzero(nearest.squares <= reach**2)
    second = nearest.rows[first, rank]
    return np.stack(np.divmod(np.unique(np.minimum(first, second) * count + np.maximum(first, second)), count), axis=1)


class _Nearest:
    """For each point, the nearest that it has been offered."""

    def __init__(self, count: int) -> None:
        self.rows, self.squares = np.full((count, NEIGHBOURS), -1), np.full((count, NEIGHBOURS), np.inf, np.float32)

    def offer(self, own: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> None:
        rows, squares = _least(rows, squares)
        is_known = (rows[:, :, None] == self.rows[own, None]).any(2)
        both = np.hstack([self.rows[own], rows]), np.hstack([self.squares[own], np.where(is_known, np.inf, squares)])
        self.rows[own], self.squares[own] = _least(*both)


def _least(rows: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept = np.argpartition(squares, min(NEIGHBOURS, squares.shape[1] - 1))[:, :NEIGHBOURS]
    return np.take_along_axis(rows, kept, 1), np.take_along_axis(squares, kept, 1)


def _leaves(points: np.ndarray, rows: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """All are full: where the points do not divide evenly, the last two leaves overlap."""
    if len(rows) <= LEAF:
        yield rows
        return
    ends = points[rows[random.randint(len(rows), size=2)]]
    rows = rows[np.argsort(points[rows] @ (ends[0] - ends[1]))]
    half = max(1, len(rows) // LEAF // 2) * LEAF
    yield from _leaves(points, rows[:half], random)
    yield from _leaves(points, rows[min(half, len(rows) - LEAF) :], random)


def _squared_distances(leaves: np.ndarray) -> np.ndarray:
    """[leaves, size, size], with infinity between a point and itself."""
    leaves = leaves - leaves[:, :1]  # Small numbers keep the subtraction below precise.
    norms, ones = np.square(leaves).sum(2, keepdims=True), np.ones_like(leaves[..., :1])
    squares = np.dstack([leaves, norms, ones]) @ np.dstack([-2 * leaves, ones, norms]).swapaxes(1, 2)
    np.einsum("lii->li", squares)[:] = np.inf
    return squares
