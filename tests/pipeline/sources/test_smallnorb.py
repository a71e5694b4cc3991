"""Small files in the binary matrix format of the data set's own page."""

import gzip
import struct

import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.garbling import garblings, truncations
from tests.support.preparing import prepared

INSTANCES = {"5x46789x9x18x6x2x96x96-training": [4, 6, 7, 8, 9], "5x01235x9x18x6x2x96x96-testing": [0, 1, 2, 3, 5]}


def write_files(root, packed):
    """The first three pixels of the top row hold the category, the instance and the camera."""
    for stem, instances in INSTANCES.items():
        toys = np.array([(category, instance) for instance in instances for category in range(5)] * 2, "<i4")
        count = len(toys)
        pairs = np.zeros((count, 2, 96, 96), np.uint8)
        pairs[:, :, 0, :2], pairs[:, 1, 0, 2], pairs[:, :, 1, 0] = toys[:, None], 1, np.arange(count)[:, None]
        info = np.array([(toy[1], n % 9, 2 * (n % 18), n % 6) for n, toy in enumerate(toys)], "<i4")
        for kind, content in {
            "dat": struct.pack("<6i", 0x1E3D4C55, 4, count, 2, 96, 96) + pairs.tobytes(),
            "cat": struct.pack("<5i", 0x1E3D4C54, 1, count, 1, 1) + toys[:, 0].tobytes(),
            "info": struct.pack("<5i", 0x1E3D4C54, 2, count, 4, 1) + info.tobytes(),
        }.items():
            name = f"smallnorb-{stem}-{kind}.mat"
            (root / (f"{name}.gz" if packed else name)).write_bytes(
                gzip.compress(content, mtime=0) if packed else content
            )


@pytest.mark.parametrize("packed", [False, True])
def test_validation_is_one_whole_toy_of_each_class(packed, tmp_path):
    write_files(tmp_path, packed)
    data = prepared(tmp_path / "out", "smallnorb", tmp_path)
    train, val, test = (
        {tuple(toy) for toy in s.images[:, 0, 0, :2].tolist()} for s in (data.train, data.val, data.test)
    )
    assert sorted(category for category, _ in val) == [0, 1, 2, 3, 4]
    assert (len(train), train & val, {instance for _, instance in test}) == (20, set(), {0, 1, 2, 3, 5})
    assert data.train.labels.tolist() == data.train.images[:, 0, 0, 0].tolist()
    assert np.bincount(data.test.images[:, 0, 0, 2]).tolist() == [50, 50]
    assert data.class_names == ["animal", "human", "plane", "truck", "car"]


def test_viewpoints_are_columns_in_degrees_and_can_be_held_out(tmp_path):
    write_files(tmp_path, packed=False)
    data = prepared(tmp_path / "out", "smallnorb", tmp_path, hold_out={"elevation": [65, 70]})
    pair, columns = data.test.images[:, 0, 1, 0].tolist(), data.test.details.columns
    assert columns["elevation"] == [str([30, 35, 40, 45, 50, 55, 60, 65, 70][n % 9]) for n in pair]
    assert columns["azimuth"] == [str(range(0, 360, 20)[n % 18]) for n in pair]
    assert columns["held_out"] == ["unseen" if n % 9 > 6 else "familiar" for n in pair]
    assert set(columns["instance"]) == set("01235") and (data.train.images[:, 0, 1, 0] % 9).max() == 6


def test_missing_files_are_all_named(tmp_path):
    with pytest.raises(UserError, match=rf"(?s)6 problems.*training-dat\.mat\.gz.*testing-info.*in {tmp_path}"):
        load_source(DataSettings(name="smallnorb", path=str(tmp_path)))


@pytest.mark.parametrize("packed", [False, True])
def test_damaged_files_load_or_are_refused_by_name(packed, tmp_path):
    write_files(tmp_path, packed)
    settings = DataSettings(name="smallnorb", path=str(tmp_path))
    clean = load_source(settings)
    for path in sorted(tmp_path.glob("*training*")):
        content = path.read_bytes()
        # Only gzip has a checksum, so only there must changed bytes be noticed.
        cases = [(cut, True) for cut in truncations(content, 8)] + [(bad, packed) for bad in garblings(content, 20)]
        for damaged, must_be_exact in cases:
            path.write_bytes(damaged)
            try:
                found = load_source(settings)
            except UserError as error:
                assert path.name in str(error)
                continue
            assert found.images.shape == clean.images.shape
            if must_be_exact:
                assert np.array_equal(found.images, clean.images) and np.array_equal(found.groups, clean.groups)
        path.write_bytes(content)
