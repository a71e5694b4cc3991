"""One scale for all splits, from the training images. Each form must give back the bytes that it was made from."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import capsmodels
from capsmodels.data.images.scale import Scale
from capsmodels.errors import UserError
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from tests.support.held import quick_fit, scores_of
from tests.support.preparing import prepared
from tests.support.related import put, scene, write_table
from tests.support.trials import scores_on, trained_on

BYTES = np.stack([scene(n, 28) for n in range(30)])
LABELS, TRAIN = np.arange(30) % 2, np.arange(30) < 24
FRACTIONS, TWELVE_BITS = (BYTES / 255).astype(np.float32), BYTES.astype(np.uint16) << 4


def with_pixels(values, stray, rows):
    values = values.copy()
    values[rows, 0, 0] = stray
    return values


def write(kind, values, root):
    root.mkdir(exist_ok=True)
    if kind == "npz":
        np.savez(root / "a.npz", x_train=values[:24], y_train=LABELS[:24], x_test=values[24:], y_test=LABELS[24:])
    elif kind == "csv":
        pixels = [" ".join(map(str, each.ravel())) for each in values]
        write_table(root / "t.csv", {"label": LABELS, "pixels": pixels, "split": np.where(TRAIN, "train", "test")})
    else:
        for n, each in enumerate(values):
            put(each, root / ("train" if TRAIN[n] else "test") / str(LABELS[n]) / f"{n:02}.tif")
    return root


@pytest.fixture(params=["npz", "csv", "folder"])
def run(request, tmp_path):
    kind = request.param
    return lambda values, **more: prepared(tmp_path / "out", kind, write(kind, values, tmp_path / "in"), **more)


def sorted_pixels(*parts):
    """All but the first row of each image, where the stray pixels are."""
    return sorted(image[1:].tobytes() for part in parts for image in part.reshape(-1, 28, 28))


FORMS = {
    "one test pixel over 1": with_pixels(FRACTIONS, 1.001, 27),
    "one training pixel far over 1": with_pixels(FRACTIONS, 40, 3),
    "every image a little over and under": with_pixels(with_pixels(FRACTIONS, 1.1, TRAIN), -0.05, ~TRAIN),
    "floats to 255": BYTES.astype(np.float32),
    "8 bits in 16": BYTES.astype(np.uint16),
    "10 bits": TWELVE_BITS >> 2,
    "12 bits": TWELVE_BITS,
    "12 bits with hot pixels": with_pixels(with_pixels(TWELVE_BITS, 65535, TRAIN), 30000, [2, 28]),
    "16 bits": TWELVE_BITS << 4,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_split_comes_out_as_the_bytes_that_it_was_made_from(form, run):
    data = run(FORMS[form])
    assert sorted_pixels(data.train.images, data.val.images) == sorted_pixels(BYTES[:24])
    assert sorted_pixels(data.test.images) == sorted_pixels(BYTES[24:])


def test_a_darker_test_split_stays_darker(run):
    values = np.where(TRAIN[:, None, None], TWELVE_BITS, TWELVE_BITS // 4)
    assert sorted_pixels(run(values).test.images) == sorted_pixels(BYTES[24:] // 4)


def test_the_bit_depth_is_saved_and_the_setting_wins(run):
    assert run(TWELVE_BITS).description.scale == Scale.up_to(4095)
    data = run(TWELVE_BITS, bit_depth=14)
    assert data.description.scale == Scale.up_to(16383) and sorted_pixels(data.test.images) == sorted_pixels(
        BYTES[24:] >> 2
    )


def test_values_that_fit_no_usual_scale_get_their_own(run):
    data = run(FRACTIONS * 4)
    assert data.description.scale == Scale.up_to(4) and sorted_pixels(data.test.images) == sorted_pixels(BYTES[24:])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.where(TRAIN[:, None, None], FRACTIONS, FRACTIONS * 255), "the test split is on another scale"),
        (np.where(TRAIN[:, None, None], FRACTIONS * 255, FRACTIONS), "the test split is on another scale"),
        (np.where(TRAIN[:, None, None], TWELVE_BITS << 4, TWELVE_BITS), "the test split is on another scale"),
        (FRACTIONS * np.float32([1] * 5 + [255] + [1] * 24)[:, None, None], "on different scales"),
        (FRACTIONS * np.float32([1] * 29 + [255])[:, None, None], "outside 0 to 1"),
    ],
    ids=["brighter", "darker", "12 bits beside 16", "one training image", "one test image"],
)
def test_other_scales_are_refused(values, message, run):
    with pytest.raises(UserError, match=message):
        run(values)


def test_twelve_bit_colour_files(tmp_path):
    for n, each in enumerate(TWELVE_BITS):
        (folder := tmp_path / "in" / str(n % 2)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{n}.tif", np.dstack([each, each // 2, each // 4]), photometric="rgb")
    data = prepared(tmp_path / "out", "folder", tmp_path / "in")
    assert sorted_pixels(*(split.images[:, 0] for split in (data.train, data.val, data.test))) == sorted_pixels(BYTES)


def test_a_model_reads_new_files_on_the_scale_of_its_training(tmp_path):
    model = capsmodels.create_model("cnn", num_classes=2, channels=[4]).eval()
    plain, scan = put(BYTES[0] // 4, tmp_path / "a.png"), put(TWELVE_BITS[0] // 4, tmp_path / "b.png")

    def scores(file, **more):
        return capsmodels.predict_scores(model, file, warn=lambda _: None, **more).scores.tolist()

    with pytest.raises(UserError, match=r"nearly black.*--bit-depth"):
        scores(scan)
    assert scores(scan, bit_depth=12) == scores(plain)
    data = prepared(tmp_path / "out", "folder", write("folder", TWELVE_BITS, tmp_path / "in"))
    model.metadata["preparation"] = data.description.to_json()
    assert scores(scan) == scores(plain)


@pytest.mark.parametrize(("dtype", "offset"), [(np.uint16, 32768), (np.int32, 0)], ids=["plus 32,768", "signed"])
def test_hounsfield_units_fill_the_range_that_they_occupy(dtype, offset, run):
    levels = with_pixels(with_pixels(BYTES, 0, slice(0, None, 2)), 255, slice(1, None, 2))
    data = run((4 * levels.astype(int) - 1001 + offset).astype(dtype))
    assert (data.description.scale.low, data.description.scale.high) == (offset - 1001, offset + 19)
    assert sorted_pixels(data.train.images, data.val.images, data.test.images) == sorted_pixels(levels)


def test_a_model_reads_new_scans_in_the_range_of_its_training_and_refuses_bytes(tmp_path):
    data = prepared(tmp_path / "out", "folder", write("folder", BYTES.astype(np.uint16) * 4 + 32000, tmp_path / "in"))
    model = trained_on(data)
    assert np.allclose(scores_of(model, data.test.details.files), scores_on(model, data.test), atol=1e-6)
    with pytest.raises(UserError, match=r"a\.png: the model was trained on values from 3\d+ to 3\d+"):
        scores_of(model, put(BYTES[0], tmp_path / "a.png"))


def test_photographs_keep_the_size_that_a_backbone_wants_here_and_in_fit(tmp_path):
    files = [put(scene(n, 100 + 4 * (n % 3)), tmp_path / f"in/{n % 2}/{n}.png") for n in range(12)]
    settings = DataSettings(name="folder", path=str(tmp_path / "in"))
    sizes = [prepare(load_source(settings), settings, tmp_path / "out", side).input_shape for side in (None, 96, 224)]
    assert sizes == [(1, 64, 64), (1, 96, 96), (1, 104, 104)]
    options = {"backbone": "test_resnet", "backbone_weights": "random", "backbone_size": 96}
    assert quick_fit((list(map(Image.open, files)), LABELS[:12]), options=options).model.input_shape == sizes[1]
