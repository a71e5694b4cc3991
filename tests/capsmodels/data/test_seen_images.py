import json

import numpy as np
import pytest

from capsmodels.data.images.thumbnails import describe
from capsmodels.data.seen_images import Marks, were_seen, with_seen_images
from capsmodels.errors import UserError
from tests.support.related import signatures_of

SIGNATURES = np.random.default_rng(0).integers(1, 2**64, (150_000, 1), dtype=np.uint64)


def marks(signatures):
    return Marks(signatures, signatures[:, :0])


def test_the_record_is_small_and_tells_seen_images_from_new_ones():
    text = json.dumps(with_seen_images({}, marks(SIGNATURES[:50_000]), marks(SIGNATURES[50_000:50_001])))
    assert len(text) < 5.4 * 50_000
    assert np.flatnonzero(were_seen(json.loads(text), SIGNATURES, "train")).tolist() == list(range(50_000))
    assert np.flatnonzero(were_seen(json.loads(text), SIGNATURES, "val")).tolist() == [50_000]


@pytest.mark.parametrize("shape", [(28, 28), (7, 45), (333, 100)])
def test_a_signature_survives_flips_and_turns_and_no_change_of_a_pixel(shape):
    picture = np.random.default_rng(0).integers(1, 255, shape, dtype=np.uint8)
    turned = [np.rot90(each, turns) for each in (picture, picture[::-1]) for turns in range(4)]
    changed = picture.copy()
    changed[3, 4:6] += np.uint8([1, 255])  # Their sum stays as it was.
    assert len(np.unique(signatures_of(turned))) == 1 and signatures_of([changed]) != signatures_of([picture])


def test_a_thumbnail_is_the_mean_of_its_cell():
    picture = np.random.default_rng(0).integers(0, 256, (48, 80), dtype=np.uint8)
    assert np.array_equal(describe(picture[None])[0][0], picture.reshape(16, 3, 16, 5).mean((1, 3)).round())


def test_a_blank_picture_is_never_recognised():
    blank = signatures_of([np.full((9, 9), 7, np.uint8)])
    assert not were_seen(with_seen_images({}, marks(blank), marks(blank)), blank, "train").any()


@pytest.mark.parametrize(
    ("record", "message"), [({"format_version": 3}, "Upgrade"), ({"format_version": 1, "train": ["?"]}, "damaged")]
)
def test_a_newer_or_damaged_record_is_refused(record, message):
    with pytest.raises(UserError, match=message):
        were_seen({"seen_images": record}, SIGNATURES, "train")
