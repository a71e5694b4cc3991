import itertools
import unicodedata

import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.data import source
from tests.support.pictures import COLOUR_FORMS, GREY_FORMS, picture, save, scatter_litter, write_classes
from tests.support.preparing import file_list, prepared


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def run(tmp_path, root):
    return lambda **settings: prepared(tmp_path / "out", "folder", root, **settings)


@pytest.mark.parametrize("grey", [False, True])
def test_a_messy_folder_gives_the_arrays_of_a_clean_one(grey, tmp_path, root, run):
    forms, sizes = itertools.cycle((GREY_FORMS if grey else COLOUR_FORMS).values()), [(32, 32), (32, 32), (80, 40)]
    for seed, name in enumerate(["café", "猫 2", "猫 10"] * 10):
        image = picture(seed, sizes[seed // 3 % 3], grey)
        save(image, tmp_path / "clean" / name / f"{seed}.png")
        next(forms)(image, root / unicodedata.normalize("NFD", name) / f"day {seed % 2}" / f"Фото {99 - seed}")
    scatter_litter(root)
    scatter_litter(root / "猫 2")
    messy, clean = run(), prepared(tmp_path / "clean-out", "folder", tmp_path / "clean")
    assert (messy.hash, messy.warnings) == (clean.hash, [])
    assert (messy.class_names, messy.input_shape) == (["café", "猫 2", "猫 10"], (1 if grey else 3, 32, 32))
    assert np.array_equal(messy.test.images, clean.test.images)


def test_arrays_labels_and_statistics_are_those_of_the_files(tmp_path, root, run):
    write_classes(root, {"a": 10, "b": 10})
    data = run()
    rows = [row for row in file_list(tmp_path / "out") if row["split"] == "train"]
    seeds = [int(row["file"][-5]) + 10 * (row["label"] == "b") for row in rows]
    assert np.array_equal(data.train.images.transpose(0, 2, 3, 1), [picture(seed) for seed in seeds])
    assert data.train.labels.tolist() == [seed // 10 for seed in seeds]
    assert data.mean == pytest.approx(data.train.images.mean(axis=(0, 2, 3)) / 255, abs=1e-6)
    assert data.std == pytest.approx(data.train.images.std(axis=(0, 2, 3)) / 255, abs=1e-6)
    assert not data.train.images.flags.writeable


@pytest.mark.parametrize(
    ("size", "expected"), [((8, 8), (28, 28)), ((40, 30), (30, 40)), ((640, 480), (48, 64)), ((900, 30), (28, 64))]
)
def test_the_size_follows_from_the_data(size, expected, root, run):
    write_classes(root, {"a": 3, "b": 3}, size=size)
    assert run().input_shape == (3, *expected)


def test_overrides_change_the_arrays_and_not_the_splits(tmp_path, root, run):
    write_classes(root, {"a": 10, "b": 10})
    run()
    before = file_list(tmp_path / "out")
    assert run(image_size=[20, 24], channels=1).train.images.shape == (14, 1, 20, 24)
    assert file_list(tmp_path / "out") == before


def test_given_splits_are_kept_and_a_missing_one_comes_from_train(tmp_path, root, run):
    write_classes(root / "Training", {"a": 10, "b": 10})
    write_classes(root / "TEST", {"a": 2, "b": 3}, first_seed=100)
    data = run()
    assert (len(data.train), len(data.val), len(data.test)) == (18, 2, 5)
    assert all(("/TEST/" in row["file"]) == (row["split"] == "test") for row in file_list(tmp_path / "out"))


def test_the_test_split_changes_nothing_that_training_sees(root, run):
    write_classes(root / "train", {"a": 5, "b": 5}, grey=True)
    write_classes(root / "test", {"a": 1, "b": 1}, first_seed=100, grey=True)
    before = run()
    write_classes(root / "test", {"a": 30, "b": 1}, first_seed=200, size=(60, 60))
    after = run()
    assert (after.training_hash == before.training_hash, after.hash == before.hash) == (True, False)


def test_a_class_may_be_called_train(root, run):
    write_classes(root, {"car": 3, "train": 3})
    assert run().class_names == ["car", "train"]


def test_other_files_are_counted_aloud(root, run):
    write_classes(root, {"a": 3, "b": 3})
    for name in ("a/notes.txt", "b/more.TXT", "loose.png"):
        (root / name).write_text("x")
    (root / "a/loop").symlink_to(root / "a")
    assert [warning.split(", such as")[0] for warning in run().warnings] == [
        "Passed over 1 file (in no class folder)",
        "Passed over 2 files (.txt is not a supported image type)",
    ]


def test_copies_under_two_labels_and_imbalance_are_warned_of(root, run):
    write_classes(root / "train", {"a": 12, "b": 3})
    COLOUR_FORMS["BMP"](picture(0), root / "train/b/copy")
    write_classes(root / "test", {"b": 1}, first_seed=100)
    data = run()
    warnings = "\n".join(data.warnings)
    assert data.imbalanced and "'a' has 12 images and 'b' has 5" in warnings
    assert "1 duplicate with different labels" in warnings and "The test split has no image of 'a'" in warnings


def test_every_fault_is_named_at_once(root, run):
    files = write_classes(root, {"a": 6, "b": 5, "tiny": 2})
    (root / "empty").mkdir()
    files[0].write_bytes(files[0].read_bytes()[:100])
    files[1].write_bytes(b"")
    files[6].write_text("<html>")
    (root / "b/gone.png").symlink_to(root / "nowhere")
    with pytest.raises(UserError) as refusal:
        run()
    for part in (
        f"{files[0]}: truncated",
        f"{files[1]}: the file is empty",
        f"{files[6]}: not a PNG",
        "gone.png: no such file",
        "'empty' is empty",
        "'tiny' is too small to split",
        "data.skip_bad_files",
    ):
        assert part in str(refusal.value)


def test_skipping_equals_removing_and_says_so(root, run):
    write_classes(root, {"a": 5, "b": 5})
    clean_hash = run().hash
    (root / "a/broken.jpg").write_text("x")
    data = run(skip_bad_files=True)
    assert data.hash == clean_hash and data.warnings[0].startswith(f"Skipped {root}/a/broken.jpg")


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "does not exist"),
        ({".": 3}, "no class folders"),
        ({"only": 5}, "single class, 'only'"),
        ({"unzipped/a": 3, "unzipped/b": 3}, "set data.path to it"),
        ({"train": 3, "test": 3}, "no class folders under train/"),
        ({"train/a": 3, "train/b": 3, "test/B": 1}, "'B' has no training images"),
        ({"a": 3, "b": 3, "c": 3, "d": 3}, "past the limit of 3"),
    ],
)
def test_layouts_that_cannot_be_used(counts, message, root, run, monkeypatch):
    monkeypatch.setattr(source, "MAX_CLASSES", 3)
    write_classes(root, counts)
    with pytest.raises(UserError, match=message):
        run()


@pytest.fixture
def tiny_imagenet(root):
    write_classes(root, {"train/n01/images": 5, "train/n02/images": 5, "val/images": 4, "test/images": 2})
    (root / "val/val_annotations.txt").write_text("".join(f"{n}.png\tn0{2 - n % 2}\t0\t0\t9\t9\n" for n in range(4)))


def test_labels_may_be_in_a_file_beside_a_splits_images(tiny_imagenet, run):
    data = run()
    found = {
        file[-5]: data.class_names[label] for file, label in zip(data.val.details.files, data.val.labels, strict=True)
    }
    assert found == {"0": "n02", "1": "n01", "2": "n02", "3": "n01"}
    assert any("2 files (no class folder or file gives a label)" in warning for warning in data.warnings)


def test_an_image_that_the_file_does_not_label_is_named(tiny_imagenet, root, run):
    write_classes(root, {"val/images": 5}, first_seed=50)
    with pytest.raises(UserError, match=r"(?s)val_annotations.txt.*4\.png: has no labels"):
        run()


def test_a_table_of_labels_is_pointed_out(root, run):
    write_classes(root, {"images": 5})
    (root / "labels.csv").touch()
    with pytest.raises(UserError, match=r"set data\.name: csv"):
        run()
