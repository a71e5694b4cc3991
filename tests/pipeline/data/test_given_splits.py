"""The user's own splits are used, whatever they are called, or else refused with the setting that settles them."""

import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.related import put, scene, write_table

SPLIT = np.repeat([0, 1, 2], [12, 4, 4])
LABELS = ["cat", "dog"] * 10
PIXELS = np.stack([scene(n, 8) for n in range(20)])


def named(*names):
    return np.array(names)[SPLIT]


def splits_of(name, path, **settings):
    """Each image's split, by its number; -1 for one that is not used."""
    source = load_source(DataSettings(name=name, path=str(path), **settings))
    assert (source.problems, source.class_names) == ([], ["cat", "dog"])
    found = np.full(20, -1)
    for image, label, split in zip(source.images, source.labels, source.splits, strict=True):
        number = int(image[-6:-4]) if isinstance(image, str) else (image == PIXELS).all((1, 2)).argmax()
        found[number] = split
        assert source.class_names[label] == LABELS[number]
    return found.tolist()


@pytest.fixture(params=["csv", "npz"])
def from_columns(request, tmp_path):
    def read(others, /, **settings):
        pixels = [" ".join(map(str, each.ravel())) for each in PIXELS]
        write_table(tmp_path / "a.csv", {"label": LABELS, "pixels": pixels} | others)
        np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, **others)
        return splits_of(request.param, tmp_path / f"a.{request.param}", **settings)

    return read


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Usage": named("Training", "Validation", "PrivateTest")}, [0, 1, 2]),
        ({"Teil": named("trainset", "val2017", "test_set")}, [0, 1, 2]),
        ({"is_valid": SPLIT == 1}, [0, 1, 0]),
        ({"isTest": (SPLIT == 2).astype(int)}, [0, 0, 2]),
        ({"is_training_image": (SPLIT < 2).astype(int)}, [0, 0, 2]),
        ({"in_val": SPLIT == 1, "in_test": SPLIT == 2}, [0, 1, 2]),
        ({"test_result": SPLIT == 2, "vehicle": named("train", "car", "bus")}, [0, 0, 0]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_column_of_splits_is_known_by_its_values(columns, expected, from_columns):
    assert from_columns(columns) == named(*expected).tolist()


@pytest.mark.parametrize(
    ("columns", "splits", "expected"),
    [
        ({"usage": named("Training", "PublicTest", "PrivateTest")}, {"PublicTest": "val"}, [0, 1, 2]),
        ({"usage": named("train", "extra", "test")}, {"extra": "unused"}, [0, -1, 2]),
        ({"partition": SPLIT}, {0: "train", 1: "val", 2: "test"}, [0, 1, 2]),
        ({"usage": named("", "", "test")}, {"": "train"}, [0, 0, 2]),
        ({"test": SPLIT == 2}, {True: "test", False: "train"}, [0, 0, 2]),
        ({"is_valid": SPLIT != 1}, {True: "train", False: "unused"}, [0, -1, 0]),
    ],
)
def test_ambiguous_values_are_refused_until_they_are_named(columns, splits, expected, from_columns):
    with pytest.raises(UserError, match=rf"(?s)'{next(iter(columns))}'.*data\.splits.*data\.columns\.split: none"):
        from_columns(columns)
    assert from_columns(columns, splits=splits) == named(*expected).tolist()
    assert from_columns(columns, columns={"split": "none"}) == [0] * 20


def test_two_columns_of_splits_are_refused_until_one_is_named(from_columns):
    both = {"first": named("train", "val", "test"), "second": named("train", "test", "val")}
    with pytest.raises(UserError, match="'first' and 'second' could each be the split"):
        from_columns(both)
    assert from_columns(both, columns={"split": "second"}) == named(0, 2, 1).tolist()


def test_a_name_that_the_data_lacks_is_refused(from_columns):
    with pytest.raises(UserError, match=r"data\.splits: .* no split called 'holdout'"):
        from_columns({"split": named("train", "val", "test")}, splits={"holdout": "test"})


def write_folders(root, pattern, *names):
    return [put(PIXELS[n], root / pattern.format(names[SPLIT[n]], LABELS[n]) / f"{n:02}.png") for n in range(20)]


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        ("{0}/{0}/{1}", ("seg_train", "seg_train", "seg_test"), [0, 0, 2]),
        ("{0}/{1}", ("TrainingSet", "validation_data", "test1"), [0, 1, 2]),
        ("{0}/images/{1}", ("train", "val", "test"), [0, 1, 2]),
        ("{0}/{1}", ("train", "extra", "test"), [0, -1, 2]),
        ("{0}/{1}", ("train_images", "train_masks", "test_images"), [0, -1, 2]),
        ("{1}/{0}", ("train", "val", "test"), [0, 1, 2]),
    ],
)
def test_folders_of_splits(pattern, names, expected, tmp_path):
    write_folders(tmp_path, pattern, *names)
    assert splits_of("folder", tmp_path) == named(*expected).tolist()


def test_a_folder_of_unlabelled_images_is_no_class(tmp_path):
    write_folders(tmp_path, "{0}/{0}/{1}", "seg_train", "seg_train", "seg_test")
    put(scene(99), tmp_path / "seg_pred/seg_pred/99.png")
    assert splits_of("folder", tmp_path) == named(0, 0, 2).tolist()


@pytest.mark.parametrize(
    "names", [("train", "public_test", "private_test"), ("train", "val", "holdout"), ("learn", "dev", "test")]
)
def test_ambiguous_folders_tables_and_arrays_are_refused_until_they_are_named(names, tmp_path):
    files = write_folders(tmp_path / "folder", "{0}/{1}", *names)
    arrays = {}
    for split, name in enumerate(names):
        own = split == SPLIT
        write_table(tmp_path / f"csv/{name}.csv", {"path": np.array(files)[own], "label": np.array(LABELS)[own]})
        arrays |= {f"x_{name}": PIXELS[own], f"y_{name}": np.array(LABELS)[own]}
    (tmp_path / "npz").mkdir()
    np.savez(tmp_path / "npz/a.npz", **arrays)
    for kind in ("folder", "csv", "npz"):
        with pytest.raises(UserError, match=r"data\.splits"):
            splits_of(kind, tmp_path / kind)
        meanings = dict(zip(names, ("train", "val", "test"), strict=True))
        assert splits_of(kind, tmp_path / kind, splits=meanings) == SPLIT.tolist()


def test_classes_may_have_the_words_of_splits_in_their_names(tmp_path):
    for n, name in enumerate(["bullet_train/a", "bullet_train/b", "test_tube/c", "test_tube/d"]):
        put(scene(n), tmp_path / name / "0.png")
    assert load_source(DataSettings(name="folder", path=str(tmp_path))).class_names == ["bullet_train", "test_tube"]


def test_a_table_in_each_splits_folder(tmp_path):
    files = write_folders(tmp_path, "{0}", "train", "valid", "test")
    for folder in {file.parent for file in files}:
        own = [n for n, file in enumerate(files) if file.parent == folder]
        marks = {f" {name}": [f" {int(LABELS[n] == name)}" for n in own] for name in ("cat", "dog")}
        write_table(folder / "_classes.csv", {"filename": [files[n].name for n in own]} | marks)
    assert splits_of("csv", tmp_path) == SPLIT.tolist()
    with pytest.raises(UserError, match=r"_classes\.csv, set data\.name: csv"):
        splits_of("folder", tmp_path)


def test_a_tables_paths_give_the_splits_unless_told_not_to(tmp_path):
    files = write_folders(tmp_path, "{0}/{1}", "train", "val", "test")
    table = write_table(tmp_path / "t.csv", {"path": files, "label": LABELS})
    assert splits_of("csv", table) == SPLIT.tolist()
    for kind, path in (("csv", table), ("folder", tmp_path)):
        assert splits_of(kind, path, columns={"split": "none"}) == [0] * 20


def test_arrays_of_test_indices_are_not_passed_over(tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, test_idx=[1, 2, 3])
    with pytest.raises(UserError, match="'test_idx' seems to give a split"):
        splits_of("npz", tmp_path)
