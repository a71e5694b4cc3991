"""What tells one picture from another, whatever its size and whichever way it is flipped or turned."""

import functools
import hashlib

import numpy as np

SIDE = 16
BLANK = 0  # The signature of a picture that shows nothing, and so is no copy of anything.


def describe(greys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From uint8 [N, H, W]: their thumbnails, uint8 [N, SIDE, SIDE], and their signatures, uint64 [N].

    A signature is a hash that a picture shares with its flips and quarter turns, and with no other.
    """
    count, height, width = greys.shape
    # Whole numbers throughout, so that no rounding depends on the picture's orientation or on the processor.
    rows = _shares(height) @ greys.astype(np.float32 if height * 255 < 2**24 else np.float64)
    # A small product a picture. One large one would wake BLAS's threads, which then compete with torch's.
    sums = (rows.astype(np.float64) @ _shares(width).T.astype(np.float64)).astype("<i8")
    # The sums say which way up a picture is hashed, so that a large one is hashed once and not eight times.
    ways = np.ascontiguousarray(np.stack(orientations(sums), axis=1)).reshape(count, -1).view(f"S{sums[0].nbytes}")
    is_upright = ways == ways[np.arange(count), ways.argmin(1), None]
    is_upright &= (greys.min((1, 2)) < greys.max((1, 2)))[:, None]
    turned, signatures = orientations(greys), dict[int, int]()
    for row, way in np.argwhere(is_upright).tolist():
        own = hashed(b"%d " % len(picture := turned[way][row]) + picture.tobytes())
        signatures[row] = min(own, signatures.get(row, own))
    thumbnails = np.rint(sums / (height * width)).astype(np.uint8)
    return thumbnails, np.array([signatures.get(row, BLANK) for row in range(count)], np.uint64)


def hashed(content: bytes) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def orientations(pictures: np.ndarray) -> list[np.ndarray]:
    """The eight flips and quarter turns of [..., H, W]."""
    both = (pictures, pictures.swapaxes(-1, -2))
    return [each[..., ::down, ::across] for each in both for down in (1, -1) for across in (1, -1)]


@functools.lru_cache(maxsize=64)
def _shares(pixels: int) -> np.ndarray:
    """[SIDE, pixels]: how much of each pixel lies in each cell, in parts of 1 / SIDE."""
    cells, edges = np.arange(SIDE + 1)[:, None] * pixels, np.arange(pixels + 1) * SIDE
    return (np.minimum(cells[1:], edges[1:]) - np.maximum(cells[:-1], edges[:-1])).clip(min=0).astype(np.float32)
