import numpy as np

from capsmodels.data.images.thumbnails import describe
from capsmodels.data.splitting.copies import number_copies
from tests.support.related import scene


def test_a_picture_with_many_copies_is_one_set():
    """Two crowds, each too large for a search of the nearest few to reach the other."""
    pictures = np.stack([scene(0) + 2 * (number % 2) for number in range(60)] + [scene(1)])
    pictures[np.arange(60), np.arange(60) // 2, 5] += 4
    thumbnails, signatures = describe(pictures)
    numbers = number_copies(signatures, thumbnails, np.full(61, 32))
    assert len(set(signatures)) == 61 and numbers.tolist() == [0] * 60 + [60]
