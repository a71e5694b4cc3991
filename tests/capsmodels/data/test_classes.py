"""A class is its name, wherever the data keeps it. Each image is one grey under noise, which tells its class."""

from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import capsmodels
from capsmodels import UserError
from capsmodels.data.choices import Choices
from capsmodels.data.training_splits import training_splits
from tests.support.held import TINY_CNN, Wrapper, quick_fit
from tests.support.related import put

RANDOM = np.random.default_rng(0)
NUMERALS = list(map(str, range(12)))
LEVELS = {"ant": 40, "bee": 100, "cat": 160, "dog": 220} | {name: 15 + 20 * int(name) for name in NUMERALS}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def image_of(name):
    return (LEVELS[name] + RANDOM.integers(-8, 9, (8, 8))).astype(np.uint8)


@pytest.fixture
def folder(tmp_path_factory):
    def make(*names, **arguments):
        root = tmp_path_factory.mktemp("classes")
        for name in names:
            for number in range(4):
                put(image_of(name), root / name / f"{number}.png")
        return ImageFolder(root, **arguments)

    return make


def model_of(*names):
    return capsmodels.create_model("cnn", (3, 8, 8), class_names=names, **TINY_CNN).eval()


def trained_as(data):
    """The classes of a new model, after a check that each image would be trained as its own."""
    found = training_splits(data, None, None, Choices(), None)
    levels = 255 * found.train.reader.pixels(np.arange(len(found.train.labels))).mean((1, 2, 3))
    assert np.allclose([LEVELS[found.class_names[label]] for label in found.train.labels], levels, atol=4)
    return found.class_names


def scored_as(model, data):
    return list(dict.fromkeys(model.class_names[label] for label in capsmodels.evaluate(model, data).labels))


class Hub(list):
    """What a Hugging Face data set offers."""

    def __init__(self, names, image="image", label="label", **more):
        rows = [(Image.fromarray(image_of(name)), number) for number, name in enumerate(names) for _ in range(4)]
        super().__init__({image: picture, label: number, **more} for picture, number in rows)
        self.features = {image: None, label: SimpleNamespace(names=list(names))}


@pytest.mark.parametrize(
    "keys", [{}, {"image": "img", "label": "fine_label"}, {"image": "pixel_values", "label": "labels"}]
)
def test_a_hugging_face_set_has_its_names_in_its_features(keys):
    assert trained_as(Hub(["dog", "ant", "cat"], **keys)) == ["dog", "ant", "cat"]
    assert scored_as(model_of("ant", "cat", "dog"), Hub(["dog", "cat"], **keys)) == ["dog", "cat"]


def test_the_prepared_image_of_an_item_is_read_and_unclear_keys_are_named():
    data = Hub(["ant", "cat"], image="pixel_values")
    for item in data:
        item["image"] = image_of("dog")
    assert trained_as(data) == ["ant", "cat"]
    with pytest.raises(UserError, match=r"keys 'image', 'fine_label', 'coarse_label'. Rename the one"):
        quick_fit(Hub(["ant", "cat"], label="fine_label", coarse_label=0))
    with pytest.raises(UserError, match=r"keys 'scan', 'label'. Call its image"):
        quick_fit(Hub(["ant", "cat"], image="scan"))


def test_joined_wrapped_and_renumbered_sets_keep_their_names(folder):
    joined = folder("bee", "dog") + folder("ant", "bee", "cat")
    assert trained_as(joined) == trained_as(Wrapper(Subset(joined, range(19)))) == ["ant", "bee", "cat", "dog"]
    assert trained_as(folder("ant", "bee", "cat", target_transform=lambda y: 2 - y)) == ["cat", "bee", "ant"]
    last_two = Subset(folder("ant", "bee", "cat"), range(4, 12))
    assert trained_as(Wrapper(last_two, lambda image, label: (image, label - 1))) == ["bee", "cat"]
    edited = folder("ant", "bee", "cat")
    edited.samples = [(file, label - 1) for file, label in edited.samples[4:]]
    assert trained_as(edited) == ["bee", "cat"]
    assert scored_as(model_of("ant", "bee", "cat", "dog"), Wrapper(joined)) == ["bee", "dog", "ant", "cat"]


def test_merged_classes_and_a_list_of_names_that_may_be_stale_give_numbers(folder):
    merged = folder("ant", "bee", "cat", "dog", target_transform=lambda label: label // 2)
    picked = Hub(["cat", "dog"])
    picked.features["label"].names = ["ant", "bee", "cat", "dog"]
    for data in (merged, picked):
        model = quick_fit(data).model
        assert model.class_names == scored_as(model, data) == ["0", "1"]


def test_a_subclass_of_subset_is_asked_for_its_items(folder):
    class Backwards(Subset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, 1 - label

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    assert trained_as(Backwards(folder("ant", "bee"), range(8))) == ["bee", "ant"]


def test_numbers_are_names_where_the_classes_are_called_by_numbers(folder):
    data, images = folder(*NUMERALS), np.stack([image_of(name) for name in NUMERALS * 4])
    by_folder, by_number = (quick_fit(own).model for own in (data, (images, np.arange(48) % 12)))
    assert scored_as(by_number, data) == data.classes
    assert scored_as(by_folder, (images[:12], NUMERALS)) == NUMERALS
    with pytest.raises(UserError, match=r"label 2 could be the class called 2, or the position of the class '10'"):
        scored_as(by_folder, (images[:12], range(12)))
    assert scored_as(model_of("1", "2", "3"), (images[1:4], [1, 2, 3])) == ["1", "2", "3"]
    with pytest.raises(UserError, match=r"the model's have no names.*Set model\.class_names"):
        scored_as(model_of(*NUMERALS), data)


def test_numbers_are_positions_only_if_no_class_is_missing(folder):
    model = model_of("0", "1", "2")
    assert scored_as(model, folder("ant", "bee", "cat")) == ["0", "1", "2"]
    with pytest.raises(UserError, match="no class 'bee', 'cat'"):
        scored_as(model, folder("bee", "cat"))


def test_another_spelling_is_matched_and_two_in_training_are_refused():
    images = np.stack([image_of("cat") for _ in range(4)])
    assert scored_as(model_of("dog", "cat", "7"), (images, ["Cat", " DOG", "007", "7.0"])) == ["cat", "dog", "7"]
    with pytest.raises(UserError, match="'Cat' and 'cat' look like one class"):
        quick_fit((images, ["cat", "Cat", "dog", "dog"]))


def test_predict_takes_a_data_set_with_or_without_labels(folder):
    data, model = folder("ant", "bee"), model_of("ant", "bee")
    found = capsmodels.predict(model, data)
    assert found == capsmodels.predict(model, data.root)
    images = torch.from_numpy(np.stack([image for image, _ in data]))
    for own in (TensorDataset(images), Wrapper(data, lambda image, _: image), [{"image": each} for each in images]):
        assert [each.score for each in capsmodels.predict(model, own)] == pytest.approx([each.score for each in found])


class ReadsTwice(Wrapper):
    def __getitem__(self, index):
        return self.inner[index][0], self.inner[index][1]


class Keeps(Wrapper):
    def __init__(self, inner):
        self.inner, self.kept = inner, list(inner)

    def __getitem__(self, index):
        return self.kept[index]


class OpensTheFiles(Wrapper):
    def __len__(self):
        return len(self.inner) - 1

    def __getitem__(self, index):
        assert isinstance(self.inner, ImageFolder)
        file, label = self.inner.samples[index]
        return self.inner.loader(file), label


class Delegates(Wrapper):
    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize("wrapper", [ReadsTwice, Keeps, OpensTheFiles, Delegates])
def test_names_are_found_behind_any_wrapper_which_is_left_as_it_was(wrapper, folder):
    data = wrapper(inner := folder("bee", "cat"))
    assert scored_as(model_of("ant", "bee", "cat"), data) == trained_as(data) == ["bee", "cat"]
    assert vars(data)["inner"] is inner


def named(names, **attributes):
    data = TensorDataset(torch.tensor(np.stack([image_of(name) for name in names * 4])), torch.tensor([0, 1] * 4))
    vars(data).update(attributes or {"classes": names})
    return data


@pytest.mark.parametrize(
    "attributes",
    [
        {"classes": pandas.Series(["dog", "ant", "dog"]).unique()},
        {"classes": {"ant": 1, "dog": 0}},
        {"class_names": {0: "dog", 1: "ant"}},
        {"classes": ["ant", "dog"], "class_to_idx": {"ant": 1, "dog": 0}},
    ],
)
def test_names_in_any_usual_form_and_at_any_depth(attributes):
    data = named(["dog", "ant"], **attributes)
    assert trained_as(data) == ["dog", "ant"]
    (middle := Wrapper(TensorDataset(*named(["ant", "cat"]).tensors))).classes = ["ant", "cat"]
    assert trained_as(Wrapper(data + middle)) == ["ant", "cat", "dog"]


def test_the_distinct_labels_of_a_column_are_no_names():
    assert quick_fit(named(["dog", "ant"], classes=np.array([1, 0]))).model.class_names == ["0", "1"]
