import numpy as np
import pytest

from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.related import put, scene, write_table


def shape(seed, white=255):
    rows, columns = np.mgrid[:64, :64]
    y, x, radius = np.random.default_rng(seed).uniform(16, 40, 3)
    return np.uint8(white) * (np.hypot(rows - y, columns - x) < radius / 2)


def write(root, pattern, draw):
    return [str(put(draw(n), root / pattern.format(n=n, label="ab"[n % 2]))) for n in range(12)]


def photo(seed):
    return scene(seed, 64)


def read(path, name="folder", **settings):
    return load_source(DataSettings(name=name, path=str(path), **settings))


@pytest.mark.parametrize(
    ("images", "masks", "draw"),
    [
        ("{label}/images/{n}.png", "{label}/masks/{n}.png", shape),
        ("{label}/case ({n}).png", "{label}/case ({n})_mask_1.png", shape),
        ("{label}/o{n}/o{n}-090.png", "{label}/o{n}/maps/o{n}-090-map.png", shape),
        ("{label}/ISIC_{n}.jpg", "{label}/ISIC_{n}_Segmentation.jpg", shape),
        ("{label}/{n}_image.png", "{label}/{n}_gt.png", lambda n: shape(n, 1) + shape(n + 1, 2)),
        ("{label}/{n}.png", "{label}/mask_{n}.png", lambda n: shape(n, 255 * (n % 2))),
        ("{label}/{n}.bmp", "{label}/{n}_lesion.bmp", shape),
        ("{label}/Bilder/{n}.png", "{label}/Umrisse/{n}.png", shape),
        ("{label}/{n}.jpg", "{label}/{n}.png", shape),
        ("{label}/{n}.png", "masks/{n}.png", shape),
    ],
)
def test_masks_are_left_out_and_counted(images, masks, draw, tmp_path):
    files = write(tmp_path, images, photo)
    write(tmp_path, masks, draw)
    source = read(tmp_path)
    assert (sorted(source.images), source.class_names) == (sorted(files), ["a", "b"])
    assert [source.class_names[label] for label in source.labels] == ["a"] * 6 + ["b"] * 6
    assert "Left out 12 segmentation masks" in source.warnings[0]
    assert len(read(tmp_path, keep_masks=True).images) == 24


def test_masks_that_a_table_lists(tmp_path):
    files, masks = write(tmp_path, "images/{n}.png", photo), write(tmp_path, "masks/{n}.png", shape)
    table = write_table(tmp_path / "t.csv", {"path": masks + files, "label": [0, 1] * 12, "site": range(24)})
    source = read(table, "csv")
    assert source.images == files and source.columns["site"] == [str(n) for n in range(12, 24)]


@pytest.mark.parametrize(
    "parts",
    [
        {"with_mask/{n}.png": photo, "without_mask/{n}.png": lambda n: photo(n + 20)},
        {"mask/{n}.png": photo, "no_mask/{n}.png": lambda n: photo(n + 20)},
        {"{label}/{n}.png": photo, "{label}/{n}_mask.png": lambda n: photo(n + 20)},
        {"{label}/{n}.png": shape, "{label}/{n}_other.png": lambda n: shape(n + 20)},
        {"{label}/masks/{n}.png": shape},
        {"photos/{n}.png": photo, "silhouettes/{n}.png": shape},
        {"train/{label}/{n}.png": shape, "test/{label}/{n}.png": photo},
    ],
    ids=["with_mask", "mask", "masked faces", "silhouettes", "masks alone", "a class of them", "a split of them"],
)
def test_what_is_no_mask_of_another_image_stays(parts, tmp_path):
    files = [file for pattern, draw in parts.items() for file in write(tmp_path, pattern, draw)]
    assert sorted(read(tmp_path).images) == sorted(files)
