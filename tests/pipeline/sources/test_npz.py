import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.garbling import garblings, truncations
from tests.support.preparing import prepared

COLOUR = np.random.default_rng(0).integers(0, 256, (20, 3, 6, 6), dtype=np.uint8)
GREY, LABELS = COLOUR[:, :1], np.arange(20) % 2


@pytest.fixture
def read(tmp_path):
    def load(settings=None, **arrays):
        np.savez_compressed(tmp_path / "a.npz", **arrays)
        return load_source(DataSettings(name="npz", path=str(tmp_path), **settings or {}))

    return load


def test_medmnists_layout_keeps_its_splits(tmp_path):
    parts = {"test": slice(16, 20), "val": slice(12, 16), "train": slice(12)}
    arrays = {f"{name}_images": GREY[part, 0] for name, part in parts.items()}
    np.savez(tmp_path / "a.npz", **arrays, **{f"{name}_labels": LABELS[part, None] for name, part in parts.items()})
    data = prepared(tmp_path / "out", "npz", tmp_path / "a.npz", image_size=6, class_names={0: "well", 1: "ill"})
    rows = [16 + int(file.removeprefix("test_images[")[:-1]) for file in data.test.details.files]
    assert np.array_equal(data.test.images, GREY[rows]) and np.array_equal(data.test.labels, LABELS[rows])
    assert (len(data.train), len(data.val), len(data.test), data.class_names) == (12, 4, 4, ["well", "ill"])
    assert prepared(tmp_path / "out", "npz", tmp_path / "a.npz").input_shape == (1, 28, 28)


@pytest.mark.parametrize("keys", ["x_train y_train x_test y_test", "trainX trainY testX testY"])
def test_kerass_layout(keys, read):
    last = COLOUR.transpose(0, 2, 3, 1)
    source = read(**dict(zip(keys.split(), [last[:15], LABELS[:15], last[15:], LABELS[15:]], strict=True)))
    assert np.array_equal(source.images, COLOUR) and source.splits.tolist() == [0] * 15 + [2] * 5


@pytest.mark.parametrize(
    "stored",
    [
        GREY,
        GREY[:, 0, ..., None],
        GREY.reshape(20, 36),
        GREY / 255,
        GREY.astype(float),
        GREY.astype(int),
        GREY * np.uint16(257),
        np.asfortranarray(GREY),
    ],
)
def test_forms_of_pixels(stored, read):
    assert np.array_equal(read(images=stored, labels=LABELS).images, GREY)


@pytest.mark.parametrize(
    "stored", [LABELS[:, None], LABELS * 1.0, np.eye(2)[LABELS], LABELS.astype("U"), LABELS.astype("S")]
)
def test_forms_of_labels(stored, read):
    source = read(x=GREY, y=stored)
    assert (source.class_names, source.labels.tolist()) == (["0", "1"], LABELS.tolist())


def test_other_arrays_are_columns_and_groups(read):
    source = read(x=GREY, y=LABELS, patient_ids=np.arange(20) // 4, site=["A", "B"] * 10, masks=GREY)
    assert source.groups.tolist() == [n // 4 for n in range(20)] and source.columns["site"] == ["A", "B"] * 10
    assert "masks" in source.warnings[0]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": GREY, "y": np.array([Trap()] * 20)}, "'y' holds Python objects"),
        ({"arr_0": GREY, "arr_1": LABELS}, "has the arrays arr_0, arr_1"),
        ({"x_train": GREY, "y_train": LABELS, "x_test": GREY}, "Expected train_images"),
        ({"x": GREY, "images": GREY, "y": LABELS}, "could each be"),
        ({"x": GREY, "y": LABELS[1:]}, "one label for each of 20"),
        ({"x": GREY, "y": np.ones((20, 3))}, "3 classes are marked for image 0, and 19 more"),
        ({"x": GREY, "y": LABELS / 2}, "is 0.5. Give whole numbers"),
        ({"x": np.zeros((20, 6, 6, 6)), "y": LABELS}, "could be NCHW .* or NHWC .*data.layout"),
        ({"x": GREY[:0], "y": LABELS[:0]}, "one image a row"),
    ],
)
def test_refusals_name_the_cause(arrays, message, read):
    with pytest.raises(UserError, match=message):
        read(**arrays)


def test_a_damaged_file_loads_whole_or_is_refused_by_name(read, tmp_path):
    read(x=GREY, y=LABELS)
    content = (tmp_path / "a.npz").read_bytes()
    for damaged in [*truncations(content), *garblings(content, 200)]:
        (tmp_path / "a.npz").write_bytes(damaged)
        try:
            assert np.array_equal(load_source(DataSettings(name="npz", path=str(tmp_path))).images, GREY)
        except UserError as error:
            assert "a.npz" in str(error)
