"""A model takes what it was trained on: it prepares other forms as in training, or refuses them."""

import json
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import capsmodels
from capsmodels import UserError
from capsmodels.data.description import Description, description_of
from capsmodels.data.images.preparation import Step
from capsmodels.data.images.scale import Scale
from tests.support.held import TINY_CNN, Wrapper, direct_scores, quick_fit, reloaded, scores_of
from tests.support.pictures import ORIENTATION, picture, save
from tests.support.related import put, scene

RANDOM = np.random.default_rng(0)
GREYS, LABELS = np.stack([scene(n, 16)[None] for n in range(40)]), np.arange(40) % 2
NORMALISE = v1.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.25])


def test_the_stored_form_and_those_of_earlier_releases():
    own = Description((3, 20, 30), layout="NHWC", scale=Scale.of_bits(12), steps=(Step("resize", (20, 30)),))
    stored = json.loads(json.dumps(own.to_json()))
    assert Description.from_json(stored) == own
    first = {"format_version": 1, "channels": 3, "height": 20, "width": 30, "fit": "crop", "bit_depth": 12}
    assert Description.from_json(first) == Description((3, 20, 30), scale=Scale.up_to(4095), fit="crop")
    assert Description.from_json(first | {"format_version": 2, "white": 4}).scale == Scale.up_to(4)
    with pytest.raises(UserError, match="format version 4"):
        Description.from_json(stored | {"format_version": 4})
    flat = {"black": [1], "white": [1], "kind": "measured"}
    changes = ({"fit": "zoom"}, {"shape": [3, 0, 3]}, {"extra": 1}, {"scale": flat}, {"steps": [{"name": "eval"}]})
    for damaged in (*(stored | change for change in changes), first | {"white": 0}, first | {"extra": 1}, [1]):
        with pytest.raises(UserError, match="damaged"):
            Description.from_json(damaged)


@pytest.mark.parametrize("bands", [2, 4, 13])
def test_twelve_bits_have_one_scale_for_any_number_of_bands(bands):
    values = GREYS.repeat(bands, 1).astype(np.uint16) * 16
    model = reloaded(quick_fit((values[:30], LABELS[:30])).model)
    for images in (values[30:], values[30:] // 20):
        assert np.allclose(scores_of(model, images), direct_scores(model, images / 4095), atol=1e-6)


@pytest.mark.parametrize("given", [False, True], ids=["by name", "as a model"])
def test_signals_keep_their_values_and_are_standardised_by_channel(given, capsys):
    signals = RANDOM.normal([[-500], [0.001]], [[100], [1e-4]], (40, 2, 90)).astype(np.float32)
    own = {"model": capsmodels.create_model("cnn", (2, 1, 90), 2, **TINY_CNN)} if given else {}
    model = quick_fit((signals[:30], LABELS[:30]), (signals[30:], LABELS[30:]), **own).model
    standardised = model.normalise(torch.from_numpy(signals[:30, :, None]))
    assert np.allclose(torch.std_mean(standardised, (0, 2, 3)), [[1, 1], [0, 0]], atol=1e-3)
    assert model.metadata["recipe"]["augment"]["shift"] == 2 and "moves them in time" in capsys.readouterr().out
    assert np.allclose(scores_of(model, 50 * signals), direct_scores(model, 50 * signals[:, :, None]), atol=1e-5)
    with pytest.raises(UserError, match=r"augment\.flip: it is for pictures"):
        quick_fit((signals, LABELS), augment={"flip": True})
    with pytest.raises(UserError, match="2×1×80, and the model takes 2×1×90"):
        scores_of(model, signals[..., :80])


def test_only_identical_signals_are_copies(capsys):
    signals = np.sin(np.arange(150) / 20) + RANDOM.normal(0, 0.001, (30, 150))
    quick_fit((signals, LABELS[:30]), (np.stack([signals[0], signals[1, ::-1], signals[2] + 1e-3]), [0, 1, 0]))
    assert "Left out 1 training image(s)" in capsys.readouterr().out


def test_a_ct_scan_is_read_in_the_range_that_it_occupies():
    scans = GREYS.astype(np.uint16) * 4 + 31768
    model = quick_fit((scans, LABELS)).model
    assert np.allclose(model.input_scale.flatten(), [scans.min(), scans.max()])
    assert np.allclose(scores_of(model, scans), direct_scores(model, scans.astype(float)), atol=1e-5)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    for n in range(24):
        save(picture(n, (50 + n % 3, 31)), folder / "ab"[n % 2] / f"{n}.png")
    return folder


KNOWN = {
    "stretched": [v1.Resize((20, 24)), v1.ToTensor()],
    "cropped and normalised": [
        v1.Resize(23, v1.InterpolationMode.BICUBIC),
        v1.CenterCrop(20),
        v1.ToTensor(),
        NORMALISE,
    ],
    "grey and padded": [v1.Grayscale(), v1.CenterCrop((35, 20)), v1.Pad(2), v1.ToTensor(), v1.Normalize(0.5, 0.5)],
    "with a harmless lambda": [v1.Lambda(lambda image: image.convert("RGB")), v1.Resize((9, 9)), v1.PILToTensor()],
    "version 2": [v2.Resize((20, 24)), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.5])],
}


@pytest.mark.parametrize("name", KNOWN)
def test_files_pictures_and_bytes_go_through_the_transforms_of_training(name, root):
    data = ImageFolder(root, v1.Compose(KNOWN[name]))
    model, files = reloaded(quick_fit(data).model), [file for file, _ in data.samples]
    outputs = torch.stack([image for image, _ in data])
    expected = direct_scores(model, outputs / 255 if outputs.dtype == torch.uint8 else outputs)
    pictures = list(map(Image.open, files))
    for images in (files, pictures, list(map(np.asarray, pictures)), data, ImageFolder(root)):
        assert np.allclose(scores_of(model, images), expected, atol=1e-6)


def test_random_transforms_are_left_out_of_validation_and_of_what_new_pictures_go_through(root):
    random = [v1.RandomResizedCrop(20), v1.RandomHorizontalFlip(), v1.ColorJitter(0.5), v1.ToTensor(), NORMALISE]
    result = quick_fit(ImageFolder(root, v1.Compose(random)))
    steady = ImageFolder(root, v1.Compose([v1.Resize(20), v1.CenterCrop(20), v1.ToTensor(), NORMALISE]))
    images, labels = torch.utils.data.default_collate(list(steady))
    assert np.allclose(scores_of(result.model, root), direct_scores(result.model, images), atol=1e-6)
    losses = [result.model(images[[a, b]], labels[[a, b]])[0].item() for a in range(12) for b in range(12, 24)]
    assert pytest.approx(result.history[0]["val_loss"], abs=1e-6) in losses


def test_the_transform_of_the_validation_images_is_the_one_for_new_pictures(root):
    noisy = v1.Compose([v1.Resize((20, 20)), v1.ToTensor(), lambda x: x * (0.9 + torch.rand(1) / 10), NORMALISE])
    plain = ImageFolder(root, v1.Compose([v1.Resize(24), v1.CenterCrop(20), v1.ToTensor(), NORMALISE]))
    model = quick_fit(Subset(ImageFolder(root, noisy), range(3, 21)), Subset(plain, [0, 1, 22, 23])).model
    assert np.allclose(scores_of(model, root), direct_scores(model, torch.stack([x for x, _ in plain])), atol=1e-6)
    with pytest.raises(UserError, match="val: its `Normalize` has other numbers"):
        quick_fit(plain, ImageFolder(root, v1.Compose(KNOWN["version 2"])))


@pytest.mark.parametrize("where", ["transform", "wrapper"])
def test_a_transform_that_cannot_be_repeated_is_asked_for(where, root):
    def unknown(image):
        return 1 - v1.ToTensor()(image.resize((20, 20)))

    data = ImageFolder(root, unknown)
    data = data if where == "transform" else Wrapper(ImageFolder(root), lambda image, label: (unknown(image), label))
    model = quick_fit(data).model
    for images in (root, picture(0, (20, 20)), ImageFolder(root)):
        with pytest.raises(UserError, match=r"cannot be repeated here. Apply that transform"):
            scores_of(model, images)
    assert np.allclose(scores_of(model, data), direct_scores(model, torch.stack([x for x, _ in data])), atol=1e-6)


def test_other_proportions_are_refused_until_the_way_to_resize_is_given():
    model, wide = quick_fit((GREYS, LABELS)).model, picture(0, (40, 20), grey=True)
    with pytest.raises(UserError, match=r"20×40, and the model takes 16×16.*`resize`"):
        scores_of(model, wide)
    stretched = np.asarray(wide.resize((16, 16), Image.Resampling.BICUBIC))[None, None] / 255
    assert np.allclose(scores_of(model, wide, resize="stretch"), direct_scores(model, stretched), atol=1e-6)
    told = quick_fit((GREYS, LABELS), resize="stretch").model
    assert np.allclose(scores_of(told, wide), direct_scores(told, stretched), atol=1e-6)


def test_files_are_read_as_torchvision_read_them(tmp_path):
    (exif := Image.Exif())[ORIENTATION] = 6
    for n in range(12):
        (image := picture(n, (12, 12))).putalpha(100)
        save(image, tmp_path / "ab"[n % 2] / f"{n}.png", exif=exif)
    data = ImageFolder(tmp_path, v1.ToTensor())
    model = quick_fit(data).model
    assert np.allclose(scores_of(model, tmp_path), direct_scores(model, torch.stack([x for x, _ in data])), atol=1e-6)


def test_scans_that_torchvisions_loader_would_clip_are_refused(tmp_path):
    for n in range(12):
        put(GREYS[n, 0].astype(np.uint16) * 16, tmp_path / "ab"[n % 2] / f"{n}.png")
    with pytest.raises(UserError, match=r"\.png: torchvision's loader clips"):
        quick_fit(ImageFolder(tmp_path, v1.ToTensor()))
    assert description_of(quick_fit(ImageFolder(tmp_path, loader=Image.open)).model).scale == Scale.of_bits(12)


def test_thin_lines_on_white_train_when_normalised():
    pages = np.full((40, 1, 32, 32), 255)
    for n, page in enumerate(pages):
        page[0, n % 32, : 2 + n // 2] = 0 if n % 8 else 200
    model = quick_fit((pages[:30] / 127.5 - 1, LABELS[:30]), (pages[30:] / 127.5 - 1, LABELS[30:])).model
    assert model.input_scale.flatten().tolist() == [-1, 1]


COLOURS = (np.concatenate([GREYS, GREYS[::-1], GREYS[..., ::-1]], 1) * np.reshape([1, 0.7, 0.3], (3, 1, 1))).round()


@pytest.mark.parametrize(
    ("train", "test", "cause"),
    [
        (COLOURS.astype(np.uint8), COLOURS.astype(np.uint8)[:, ::-1], "BGR"),
        ((COLOURS / 255 - 0.45) / 0.225, COLOURS / 127.5 - 1, "another normalisation"),
        (RANDOM.normal(size=(40, 150)), RANDOM.normal(size=(40, 150)) / 1000, "another normalisation or scale"),
    ],
)
def test_evaluate_and_predict_name_the_likely_cause_in_one_warning(train, test, cause):
    model, heard = quick_fit((train[:20], LABELS[:20])).model, []
    capsmodels.predict(model, test[20:], warn=heard.append)
    with pytest.warns(UserWarning, match=cause):
        found = capsmodels.evaluate(model, (test[20:], LABELS[20:]))
    assert found.notes[1:] == heard and len(heard) == 1
    with warnings.catch_warnings(action="error"):
        capsmodels.evaluate(model, (train[20:], LABELS[20:]))


def test_new_images_are_compared_with_those_of_training_as_they_are_without_random_transforms(tmp_path):
    for n in range(60):
        put(scene(n, 16) // 8 + 200, tmp_path / "ab"[n % 2] / f"{n}.png")
    padded = v1.Compose([v1.RandomCrop(16, padding=16), v1.ToTensor()])
    model, heard = quick_fit(ImageFolder(tmp_path, padded)).model, []
    capsmodels.predict(model, tmp_path, warn=heard.append)
    assert heard == [] and model.metadata["appearance"]["mean"] == pytest.approx([215 / 255] * 3, abs=0.01)


def test_a_model_of_normalised_pictures_knows_wide_bytes_and_refuses_other_values_in_its_own_terms(root):
    model, pixels = quick_fit(ImageFolder(root, v1.Compose(KNOWN["version 2"]))).model, np.array(picture(0, (24, 20)))
    assert np.array_equal(scores_of(model, pixels.astype(int)), scores_of(model, pixels))
    with pytest.raises(UserError, match="trained on values from -1 to 1, but these run from"):
        scores_of(model, pixels - 100.5)


@pytest.mark.parametrize("transform", [None, lambda image: 1 - v1.ToTensor()(image)], ids=["raw", "transformed"])
def test_a_model_that_is_passed_takes_training_and_validation_pictures_of_many_sizes(transform, root):
    data, model = ImageFolder(root, transform), capsmodels.create_model("cnn", (3, 20, 20), 2, **TINY_CNN)
    result = quick_fit(Subset(data, range(3, 21)), val := Subset(data, [0, 1, 22, 23]), model=model)
    losses = -np.log(scores_of(model, val)[range(4), [0, 0, 1, 1]])
    assert description_of(model).fit == "pad" and losses.mean() == pytest.approx(result.history[0]["val_loss"])
    quick_fit(([picture(n, (20, 20)) for n in range(40)], LABELS), model=model)
    assert description_of(model).fit is None


@pytest.mark.parametrize("side", [32, 24])
def test_a_larger_picture_is_scaled_to_the_size_that_a_crop_was_given_in_training(side, tmp_path):
    for n in range(24):
        save(picture(n), tmp_path / "ab"[n % 2] / f"{n}.png")
    model = reloaded(quick_fit(ImageFolder(tmp_path, v1.Compose([v1.RandomCrop(side, 4), v1.ToTensor()]))).model)
    large = picture(99, (128, 128))
    expected = v1.CenterCrop(side)(v1.ToTensor()(large.resize((32, 32), Image.Resampling.BICUBIC)))
    assert np.allclose(scores_of(model, large), direct_scores(model, expected[None]), atol=1e-6)
    with pytest.raises(UserError, match="`resize`"):
        scores_of(model, picture(99, (128, 64)))


@pytest.mark.parametrize(("low", "width"), [(285, 23), (200, 1), (1.05, 0.15), (0.99, 0.01)])
def test_floats_that_only_lie_near_a_usual_white_keep_their_values(low, width):
    model = quick_fit((low + width * RANDOM.random((40, 8, 8)), LABELS)).model
    assert np.allclose(model.input_scale.flatten(), [low, low + width], atol=width / 100)


def test_the_padding_of_a_ct_scan_has_no_say_in_its_range():
    scans = GREYS.astype(np.int16) * 4 - 1001
    ends = [scans[:, :, 3:].min(), scans[:, :, 3:].max()]
    scans[:, :, :3] = -32768
    model = quick_fit((scans, LABELS)).model
    assert np.allclose(model.input_scale.flatten(), ends)
    assert np.allclose(scores_of(model, scans), direct_scores(model, scans.clip(ends[0])), atol=1e-5)
