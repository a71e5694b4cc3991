"""However the same images are held, `fit` learns the same and `evaluate` and `predict` give the same scores."""

import struct
import tracemalloc

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset
from torchvision import datasets, transforms

import capsmodels
from capsmodels.data.examples import open_examples
from capsmodels.data.layout import Axes
from capsmodels.data.seen_images import were_seen
from tests.support.bars import bar_splits
from tests.support.held import quick_fit, same_weights
from tests.support.pictures import picture, save
from tests.support.related import signatures_of

GREY = bar_splits()
GREY[0][0][:, 0, 0, 0] = 200  # Or all that is bright would be saturated, and say nothing of the scale.
COLOUR = tuple((np.concatenate([x, 255 - x, x[..., ::-1]], axis=1), y) for x, y in GREY)


def pictures(images):
    return [Image.fromarray(image.transpose(1, 2, 0).squeeze()) for image in images]


FORMS = {
    "tensors": lambda x, y: (torch.tensor(x), torch.tensor(y)),
    "channels last": lambda x, y: (x.transpose(0, 2, 3, 1), y),
    "no channel axis": lambda x, y: (x.squeeze(), y.tolist()),
    "fractions": lambda x, y: (torch.tensor(x).div(255).requires_grad_(), y[:, None].astype(np.uint8)),
    "doubles": lambda x, y: [x / 255, y.astype(float)],
    "floats to 255": lambda x, y: (x.astype(">f4"), np.eye(3)[y]),
    "wide integers": lambda x, y: (x.astype(np.int64), pandas.Series(y, index=y + 9)),
    "16 bits": lambda x, y: (x.astype(np.uint16) * 257, y),
    "PIL and names": lambda x, y: (pictures(x), pandas.Series(np.array(["class 2", "class 10", "Dog"])[y])),
    "a list of pairs": lambda x, y: list(zip(pictures(x), y, strict=True)),
    "dictionaries": lambda x, y: [{"image": image, "label": label} for image, label in zip(x, y, strict=True)],
    "TensorDataset": lambda x, y: TensorDataset(torch.tensor(x) / 255, torch.tensor(y)),
    "Subset": lambda x, y: Subset(TensorDataset(torch.tensor(x).flip(0), torch.tensor(y).flip(0)), range(len(y))[::-1]),
    "ConcatDataset": lambda x, y: ConcatDataset([FORMS["TensorDataset"](x[part], y[part]) for part in np.s_[:9, 9:]]),
}


@pytest.fixture(scope="module", params=[GREY, COLOUR], ids=["grey", "colour"])
def plain(request):
    train, val = request.param
    return train, val, quick_fit(train).model


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_weights_and_scores(plain, form):
    train, test, expected = plain
    model = quick_fit(FORMS[form](*train)).model
    assert same_weights(model, expected)
    found = capsmodels.evaluate(model, FORMS[form](*test))
    assert np.array_equal(found.labels, test[1])
    assert np.allclose(found.scores, expected(torch.tensor(test[0]) / 255).detach(), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Far ")
def test_predict_and_explain_take_images_in_memory_as_they_take_files(plain, tmp_path):
    _, (images, _), model = plain
    large = [each.resize((45, 45)) for each in pictures(images[:3])]
    for own in (pictures(images[:3]), large):
        files = [tmp_path / f"{number}.png" for number in range(3)]
        for each, file in zip(own, files, strict=True):
            each.save(file)
        expected, stacked = capsmodels.predict_scores(model, files, warn=str).scores, np.stack(own)
        tensors = torch.stack([transforms.ToTensor()(each) for each in own])
        for batch in (own, tensors, list(tensors), [own[0], tensors[1], stacked[2]]):
            assert np.allclose(capsmodels.predict_scores(model, batch, warn=str).scores, expected, atol=1e-6)
        for single in (own[0], stacked[0], tensors[0]):
            assert np.allclose(capsmodels.predict_scores(model, single, warn=str).scores, expected[:1], atol=1e-6)
    assert capsmodels.explain(model, large[0]).importance.equal(capsmodels.explain(model, files[0]).importance)


@pytest.mark.parametrize(
    "name, options", [("capsnet", {"conv_channels": 4, "primary_types": 2}), ("cnn", {"channels": [4]})]
)
def test_normalised_images_train_as_their_pixels_do_and_the_model_then_takes_them(name, options, tmp_path):
    normalise = transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.25])
    train, test = ((normalise(torch.tensor(x) / 255), y) for x, y in COLOUR)
    recipe = {"model": name, "options": options, "optimiser": "sgd", "copies": "identical"}
    model, expected = quick_fit(train, test, **recipe).model, quick_fit(*COLOUR, **recipe).model
    labels = torch.tensor(test[1])
    loss, scores = expected(torch.tensor(COLOUR[1][0]) / 255, labels)

    capsmodels.save_model(model, tmp_path / "model")
    rebuilt = capsmodels.create_model(name, (3, 28, 28), 3, **options).eval()
    rebuilt.load_state_dict(model.state_dict())
    for each in (model, capsmodels.load_model(tmp_path / "model"), rebuilt):
        torch.testing.assert_close(each(test[0], labels), (loss, scores), rtol=1e-4, atol=1e-5)
    assert np.allclose(capsmodels.predict_scores(model, test[0]).scores, scores.detach(), atol=1e-5)
    for images in (COLOUR[1][0], pictures(COLOUR[1][0])):
        with pytest.raises(capsmodels.UserError, match="cannot know how 8-bit pictures were normalised"):
            capsmodels.predict_scores(model, images)
    with pytest.raises(capsmodels.UserError, match="trained on normalised images"):
        capsmodels.evaluate(model, (COLOUR[1][0] / 255, labels))
    with pytest.raises(capsmodels.UserError, match=r"leave out transforms\.Normalize"):
        capsmodels.evaluate(expected, test)


def test_a_model_from_a_loop_on_other_values_is_given_them_as_they_are():
    model, images = capsmodels.create_model("cnn", num_classes=3, channels=[4]).eval(), torch.tensor(GREY[1][0]).float()
    model.input_range = (0, 255)
    assert np.allclose(capsmodels.evaluate(model, (images, GREY[1][1])).scores, model(images).detach())
    with pytest.raises(capsmodels.UserError, match=r"trained on values outside \[0, 1\]"):
        capsmodels.evaluate(model, GREY[1])


def test_scans_of_twelve_bits_keep_their_scale_when_a_dark_one_comes_alone():
    (images, labels), _ = GREY
    model, dark = quick_fit((images.astype(np.uint16) * 16, labels)).model, images[:1].astype(np.uint16)
    expected = model(torch.tensor(images[:1]) / 4095).detach()
    assert np.allclose(capsmodels.predict_scores(model, dark, warn=str).scores, expected)


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.Lambda(np.array)])
def test_torchvisions_own_set_is_read_directly_unless_a_transform_could_change_it(tmp_path, transform):
    (raw := tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for prefix, (images, labels) in zip(("train", "t10k"), GREY, strict=True):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, len(labels), 28, 28) + images.tobytes()
        )
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, len(labels)) + bytes((3 * labels).tolist())
        )
    data = datasets.FashionMNIST(tmp_path, transform=transform)
    assert open_examples(data, "train", Axes()).is_array != isinstance(transform, transforms.Lambda)
    one_by_one = quick_fit(type("Own", (datasets.FashionMNIST,), {"raw_folder": str(raw)})(tmp_path)).model
    model = quick_fit(data).model
    assert same_weights(model, one_by_one) and model.class_names == data.classes


def test_an_image_folder_is_sized_split_by_patient_and_matched_by_name(tmp_path, capsys):
    for number in range(90):
        patient = number // 3
        save(
            picture(number, (30 + number % 7, 40)),
            tmp_path / f"train/{'abc'[patient % 3]}/patient{patient}/{number}.png",
        )
    data = datasets.ImageFolder(tmp_path / "train")
    model = quick_fit(data).model
    assert "Images of other sizes are brought to" in (output := capsys.readouterr().out) and "3 whole groups" in output
    signatures = signatures_of(image.convert("L") for image, _ in data)
    validated = were_seen(model.metadata, signatures, "val").reshape(30, 3)
    assert validated.any() and (validated == validated[:, :1]).all()

    for number, name in enumerate("ac"):
        save(picture(100 + number, (33, 33)), tmp_path / f"test/{name}/1.png")
    assert capsmodels.evaluate(model, datasets.ImageFolder(tmp_path / "test")).labels.tolist() == [0, 2]
    save(picture(200, (33, 33)), tmp_path / "test/other/1.png")
    with pytest.raises(capsmodels.UserError, match="no class 'other'"):
        capsmodels.evaluate(model, datasets.ImageFolder(tmp_path / "test"))


def test_copies_and_groups_are_never_on_both_sides_of_the_split():
    images, labels = bar_splits(90, 21)[0]
    signatures = signatures_of(images)
    copied = np.concatenate([images, images[..., ::-1], images]), np.tile(labels, 3)
    for data, groups in ((copied, np.arange(90)), ((images, labels, np.arange(90) % 30), np.arange(90) % 30)):
        metadata, other_seed = (quick_fit(data, seed=seed).model.metadata for seed in (0, 1))
        trained, validated = (were_seen(metadata, signatures, role) for role in ("train", "val"))
        assert validated.sum() == 9 and set(groups[trained]).isdisjoint(groups[validated])
        assert other_seed["seen_images"] == metadata["seen_images"]


class Generated(Dataset):
    """25 MB in all."""

    def __len__(self):
        return 384

    def __getitem__(self, index):
        return np.random.default_rng(index).random((128, 128), np.float32), index % 2


def test_a_dataset_is_never_held_whole(monkeypatch):
    monkeypatch.setattr("capsmodels.data.layout.SAMPLED", 8)
    quick_fit(Subset(Generated(), range(20)))  # What it imports does not count.
    tracemalloc.start()
    try:
        quick_fit(Generated(), options={"channels": [2], "dense": [2], "strides": [8]})
        assert tracemalloc.get_traced_memory()[1] < 384 * 128 * 128 * 4 / 3
    finally:
        tracemalloc.stop()


def test_a_datasets_own_random_transforms_follow_the_seed():
    class Noisy(Generated):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            return torch.rand(8, 8) * np.random.rand(), index % 2

    assert same_weights(quick_fit(Noisy(), Noisy()).model, quick_fit(Noisy(), Noisy()).model)
