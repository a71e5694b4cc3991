"""Copies of a picture stay in one split, and different pictures are not taken for copies."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capsmodels.errors import UserError
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source
from tests.support.pictures import picture, save
from tests.support.preparing import prepared
from tests.support.related import files_by_split, in_two_splits, put, scene, write_table

COPIES = {
    "identical": lambda image, stem: save(image, stem.with_suffix(".bmp")),
    "flipped": lambda image, stem: save(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), stem.with_suffix(".png")),
    "turned": lambda image, stem: save(image.rotate(90, expand=True), stem.with_suffix(".png")),
    "JPEG": lambda image, stem: save(image, stem.with_suffix(".jpg"), quality=95),
    "turned, in poor JPEG": lambda image, stem: save(image.rotate(270, expand=True), stem.with_suffix(".jpg")),
}


def original_of(file):
    return Path(file).stem.partition("-")[0]


def write_originals(root, count=40, size=(45, 31)):
    return {save(picture(n, size), root / "ab"[n % 2] / f"{n}.png"): picture(n, size) for n in range(count)}


@pytest.mark.parametrize("design", [{}, {"folds": 4}], ids=["splits", "folds"])
@pytest.mark.parametrize("kind", COPIES)
def test_copies_stay_together(kind, design, tmp_path):
    for path, image in write_originals(tmp_path / "in").items():
        COPIES[kind](image, path.with_stem(f"{path.stem}-copy"))
    data = prepared(tmp_path / "out", "folder", tmp_path / "in", columns={"group": "none"}, **design)
    assert in_two_splits(data, original_of) == set() and "80 images are copies" in data.warnings[0]
    assert len(data.test) == (80 if design else 16) == 2 * len(set(data.test.details.groups))


def test_one_copy_moves_few_other_images(tmp_path):
    def places():
        splits = files_by_split(prepared(tmp_path / "out", "folder", tmp_path / "in"))
        return {(file, name) for name, files in splits.items() for file in files}

    path, image = next(iter(write_originals(tmp_path / "in", 100).items()))
    before = places()
    COPIES["JPEG"](image, path.with_stem("0-copy"))
    assert len(before - places()) <= 3


def test_a_copy_joins_two_patients_and_a_blank_picture_joins_none(tmp_path):
    pixels = [np.zeros((32, 32), np.uint8) if n % 3 == 2 else scene(0 if n == 4 else n) for n in range(60)]
    files = [put(each, tmp_path / f"{n}.png") for n, each in enumerate(pixels)]
    table = write_table(tmp_path / "t.csv", {"path": files, "label": [0, 1] * 30, "patient": np.arange(60) // 3})
    details = prepared(tmp_path / "out", "csv", table, folds=2).test.details
    group_of = {int(Path(file).stem) // 3: group for file, group in zip(details.files, details.groups, strict=True)}
    assert group_of[0] == group_of[1] and len(set(group_of.values())) == 19


def test_copies_of_given_test_and_validation_images_are_left_out_and_counted(tmp_path):
    write_originals(tmp_path / "in/train")
    for split, numbers in (("test", [0, 1, 2, 3, 50, 51]), ("val", [3, 4, 5, 60, 61])):
        for n in numbers:
            COPIES["turned, in poor JPEG"](picture(n, (45, 31)), tmp_path / "in" / split / "ab"[n % 2] / str(n))
    data = prepared(tmp_path / "out", "folder", tmp_path / "in")
    found = {name: sorted(int(original_of(file)) for file in files) for name, files in files_by_split(data).items()}
    assert found == {"train": list(range(6, 40)), "val": [4, 5, 60, 61], "test": [0, 1, 2, 3, 50, 51]}
    warnings = "\n".join(data.warnings)
    assert "5 image(s) with a copy in the test split" in warnings and "2 image(s) with a copy in the val" in warnings
    ignoring = prepared(tmp_path / "out", "folder", tmp_path / "in", copies="ignore")
    assert (len(ignoring.train), len(ignoring.val)) == (40, 5)


def test_a_standard_set_keeps_its_official_splits(tmp_path):
    images, labels = np.stack([scene(n)[None] for n in range(40)]), np.arange(40) % 2
    source = Source.with_official_test((images, labels), (images[:4], labels[:4]), "ab")
    data = prepare(source, DataSettings(), tmp_path)
    assert (len(data.train) + len(data.val), len(data.test)) == (40, 4)
    assert "4 duplicates across splits" in data.warnings[0]


def test_the_default_study_has_the_splits_of_the_last_release(tmp_path):
    data = prepared(tmp_path, "mnist-5k")
    assert (data.hash, data.warnings, data.test.details.groups) == ("8a863c7a90536488", [], None)


def test_pictures_that_differ_by_one_small_defect_are_no_copies(tmp_path):
    for n in range(40):
        pixels = scene(0, 64)
        pixels[3 + n : 6 + n, 20 + 9 * (n % 2) : 23 + 9 * (n % 2)] = 255
        put(pixels, tmp_path / "in" / "ab"[n % 2] / f"{n}.png")
    assert prepared(tmp_path / "out", "folder", tmp_path / "in").test.details.groups is None


def test_a_class_of_nothing_but_copies_is_refused_with_the_way_out(tmp_path):
    write_originals(tmp_path / "in")
    for quality in range(90, 100):
        put(scene(0), tmp_path / f"in/c/{quality}.jpg", quality=quality)
    with pytest.raises(UserError, match=r"(?s)'c' is too small to split.*set data.copies to identical"):
        prepared(tmp_path / "out", "folder", tmp_path / "in")
    assert len(prepared(tmp_path / "out", "folder", tmp_path / "in", copies="identical").test) == 10


def test_roboflows_variants_of_a_test_picture_are_not_trained_on(tmp_path):
    for n in range(40):
        for angle, split in ((-11, "train"), (14, "test" if n < 10 else "train")):
            name = f"scan{n}_jpg.rf.{hashlib.md5(bytes([n, angle + 11])).hexdigest()}.jpg"
            save(picture(n).rotate(angle), tmp_path / "in" / split / "ab"[n % 2] / name)
    data = prepared(tmp_path / "out", "folder", tmp_path / "in")
    assert in_two_splits(data, lambda file: Path(file).name.partition("_")[0]) == set()
    assert (len(data.train) + len(data.val), len(data.test)) == (60, 10)
