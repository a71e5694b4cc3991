"""Finds the copies of a picture: identical, flipped, turned by quarters, or saved again as JPEG.

JPEG disturbs fine detail and leaves a picture's coarse layout almost as it was. So the candidates are near neighbours
in a few coarse measures that ignore orientation, and each is then checked on the thumbnails, in all eight orientations.
"""

import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from capsmodels.common.progress import with_progress
from capsmodels.data.images.thumbnails import BLANK, SIDE, orientations
from capsmodels.data.splitting.neighbours import near_pairs

# Thumbnails of copies differ by this many grey levels RMS. A cell of a larger picture averages more of JPEG's noise
# away, so the tolerance falls with the picture's side: from the most at 28 pixels to the least at 100.
LEAST_TOLERANCE, MOST_TOLERANCE, TOLERANCE_BY_SIDE = 1.0, 3.5, 100
COARSE_SHARE = 0.65  # of the tolerance, in the lowest frequencies alone
WORST_CELL = 5  # tolerances. One cell further off is a detail, such as a defect, that only one of the two has.
CONTRAST_SHARE = 0.2  # Faint pictures are all close to each other.
_FREQUENCIES, _CHUNK = 4, 512


def number_copies(signatures: np.ndarray, thumbnails: np.ndarray | None, sides: np.ndarray) -> np.ndarray:
    """A number for each picture, shared by its copies. With no `thumbnails`, only equal signatures are copies."""
    rows = np.arange(len(signatures))
    _, firsts, inverse = np.unique(signatures, return_index=True, return_inverse=True)
    numbers = np.where(signatures == BLANK, rows, firsts[inverse])
    if thumbnails is None:
        return numbers
    tolerances = (TOLERANCE_BY_SIDE / np.maximum(sides, 1)).clip(LEAST_TOLERANCE, MOST_TOLERANCE)
    # In the order of their signatures, so that the order of the files has no say.
    candidates = firsts[signatures[firsts] != BLANK]
    # A picture with more copies than neighbours may come out as several sets. One of each then goes round again.
    while len(candidates) > 1 and len(pairs := _similar_pairs(candidates, thumbnails, tolerances)):
        numbers = connected(len(rows), np.concatenate([pairs, np.stack([rows, numbers], axis=1)]))
        candidates = candidates[np.isin(candidates, pairs)]
        candidates = candidates[np.sort(np.unique(numbers[candidates], return_index=True)[1])]
    return numbers


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers that are equal wherever those of `first` or of `second` are, and along any chain of such rows."""
    rows, pairs = np.arange(len(first)), []
    for numbers in (first, second):
        _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
        pairs.append(np.stack([rows, firsts[inverse]], axis=1))
    return connected(len(rows), np.concatenate(pairs))


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that a chain of `pairs` leads to."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T.astype(np.int32))), shape=(count, count))
    parts = connected_components(graph, directed=False)[1]
    return np.unique(parts, return_index=True)[1][parts]


def _similar_pairs(candidates: np.ndarray, thumbnails: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    layouts = np.concatenate([_coarse_layout(thumbnails[chunk]) for chunk in _chunks(candidates)])
    near = near_pairs(layouts, COARSE_SHARE * tolerances[candidates].max(), "Looking for copies")
    found, chunks = [], _chunks(near)
    for chunk in with_progress(chunks, len(chunks), "Comparing pictures that look alike"):
        tolerance = tolerances[candidates[chunk]].max(1)
        close = np.linalg.norm(np.subtract(*layouts[chunk.T]), axis=1) <= COARSE_SHARE * tolerance
        pairs = candidates[chunk[close]]
        ours, theirs = thumbnails[pairs.T].astype(np.float32)
        found.append(pairs[_are_copies(ours, theirs, tolerance[close])])
    return np.concatenate(found)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _CHUNK + 1)


def _coarse_layout(thumbnails: np.ndarray) -> np.ndarray:
    """A flip changes only the signs of the cosine transform, and a turn also swaps its rows and columns."""
    sizes = (
        np.abs(dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]) / SIDE
    )
    swapped, lower = sizes.swapaxes(1, 2), np.tri(_FREQUENCIES, dtype=bool)
    return np.where(lower, np.maximum(sizes, swapped), np.minimum(sizes, swapped)).reshape(len(sizes), -1)


def _are_copies(first: np.ndarray, second: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    allowed = np.minimum(tolerance, CONTRAST_SHARE * np.minimum(first.std((1, 2)), second.std((1, 2))))
    found = np.zeros(len(first), bool)
    for turned in orientations(second):
        squares = np.square(first - turned)
        found |= (squares.mean((1, 2)) < allowed**2) & (squares.max((1, 2)) <= (WORST_CELL * tolerance) ** 2)
    return found
