import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capsmodels.errors import UserError
from pipeline.data.prepared import load_prepared
from tests.support.pictures import write_classes
from tests.support.preparing import prepared

RELEASED = Path(__file__).parents[2] / "fixtures/prepared-041e877"  # From the table that `write_table` writes.
RELEASED_2 = RELEASED.with_name("prepared-67557ff")  # From the same table, in two folds.


@pytest.fixture
def output(tmp_path):
    write_classes(tmp_path / "in", {"=cat": 3, "[b]$x$": 3})
    prepared(tmp_path / "out", "folder", tmp_path / "in")
    return tmp_path / "out"


def test_a_second_run_writes_the_same_bytes(output, tmp_path):
    prepared(tmp_path / "again", "folder", tmp_path / "in")
    first, second = ({path.name: path.read_bytes() for path in f.iterdir()} for f in (output, tmp_path / "again"))
    assert first == second and b",'=cat," in first["files.csv"] and "contact-sheet.png" in first


def test_a_newer_format_is_refused(output):
    manifest = output / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 5}))
    with pytest.raises(UserError, match="format version 5"):
        load_prepared(output)


@pytest.mark.parametrize("name", ["manifest.json", "train-images.npy", "test-labels.npy"])
def test_a_cut_file_is_refused(name, output):
    (output / name).write_bytes((output / name).read_bytes()[:-9])
    with pytest.raises(UserError, match="dvc repro prepare"):
        load_prepared(output)


def test_the_pixels_are_never_all_in_memory(tmp_path):
    write_classes(tmp_path / "in", {"a": 500, "b": 500}, size=(8, 8))
    peaks = []
    for _ in range(2):  # Python's table of interned names may happen to grow by 15 MB in one of them.
        tracemalloc.start()
        try:
            data = prepared(tmp_path / "out", "folder", tmp_path / "in", image_size=96)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert min(peaks) < data.train.images.nbytes / 2


def write_table(root):
    files = write_classes(root, {"a": 8, "b": 8}, size=(4, 4))
    rows = [
        f"{file.relative_to(root).as_posix()},{file.parent.name},P{n // 2},site {n % 3}" for n, file in enumerate(files)
    ]
    (root / "table.csv").write_text("\n".join(["path,label,Patient,site", *rows]))
    return [row.split(",") for row in rows]


def test_the_releases_data_opens_and_the_same_table_keeps_its_hashes(tmp_path, monkeypatch):
    write_table(tmp_path)
    monkeypatch.chdir(tmp_path)
    old, new = load_prepared(RELEASED), prepared(tmp_path / "out", "csv", "table.csv", image_size=4)
    for name in ("hash", "training_hash", "mean", "std", "class_names", "input_shape"):
        assert getattr(old, name) == getattr(new, name)
    assert np.array_equal(old.test.images, new.test.images) and old.test.details.files == new.test.details.files
    assert (old.columns, old.folds, old.test.details.groups) == ([], [], None)


def test_cross_validated_data_of_version_2_opens_and_keeps_its_folds(tmp_path, monkeypatch):
    write_table(tmp_path)
    monkeypatch.chdir(tmp_path)
    old, new = load_prepared(RELEASED_2), prepared(tmp_path / "out", "csv", "table.csv", image_size=4, folds=2)
    assert (old.hash, old.columns, old.fold(2).training_hash) == (new.hash, new.columns, new.fold(2).training_hash)
    assert np.array_equal(old.test.details.groups, new.test.details.groups)
    assert np.array_equal(old.fold(2).train.marks.signatures, new.fold(2).train.marks.signatures[:, :1])


def test_each_image_keeps_its_file_group_and_columns(tmp_path):
    rows = {str(tmp_path / file): rest for file, *rest in write_table(tmp_path)}
    data = prepared(tmp_path / "out", "csv", tmp_path / "table.csv", image_size=4)
    assert data.columns == ["Patient", "site"]
    for split in (data.train, data.val, data.test):
        details = split.details
        for row, file in enumerate(details.files):
            assert np.array_equal(np.asarray(Image.open(file)).transpose(2, 0, 1), split.images[row])
            assert rows[file] == ["ab"[split.labels[row]], *(cells[row] for cells in details.columns.values())]
            assert f"P{details.groups[row]}" == details.columns["Patient"][row]


def test_a_model_is_told_how_to_resize_only_if_the_data_or_the_settings_say_it(tmp_path):
    write_classes(tmp_path / "in", {"a": 4, "b": 4})
    unsaid, said = (prepared(tmp_path / "out", "folder", tmp_path / "in", **own) for own in ({}, {"fit": "pad"}))
    assert (unsaid.description.fit, said.description.fit, unsaid.hash) == (None, "pad", said.hash)
    write_classes(tmp_path / "in", {"c": 4}, first_seed=8, size=(32, 20))
    assert prepared(tmp_path / "out", "folder", tmp_path / "in").description.fit == "pad"
