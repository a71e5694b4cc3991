"""Nothing that is validated or scored as new has been trained on, nor have its relatives."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, WeightedRandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

import capsmodels
from capsmodels import UserError
from capsmodels.data.seen_images import were_seen
from tests.support.held import TINY_CNN, Wrapper, interrupt_after, quick_fit, reloaded, same_weights
from tests.support.related import put, scene, signatures_of, view

IMAGES, LABELS = np.stack([scene(n) for n in range(60)]), np.arange(60) % 2
TRAIN, VAL = (IMAGES[:40], LABELS[:40]), (IMAGES[40:50], LABELS[40:50])
CROPS = transforms.Compose([transforms.RandomCrop(32, 3), transforms.RandomRotation(20), transforms.ToTensor()])


def counted(model, data, **arguments):
    with pytest.warns(UserWarning, match="Left out"):
        return np.flatnonzero(capsmodels.evaluate(model, data, **arguments).counted).tolist()


def folder(root, images=IMAGES, name_of=lambda n: f"{n % 2}/{n:02}.png", transform=None):
    for n, image in enumerate(images):
        put(image, root / name_of(n))
    return ImageFolder(root, transform)


def test_copies_of_validation_images_are_not_trained_on(capsys):
    leaking = np.concatenate([TRAIN[0], VAL[0][:2], VAL[0][2:4, ::-1], VAL[0][4:6] + 1]), LABELS[:46]
    assert same_weights(quick_fit(leaking, VAL).model, quick_fit(TRAIN, VAL).model)
    assert "Left out 6 training image(s) with a copy in `val`" in capsys.readouterr().out
    assert not same_weights(quick_fit(leaking, VAL, copies="ignore").model, quick_fit(TRAIN, VAL).model)
    with pytest.raises(UserError, match="val: it holds 40 of the 40 training images"):
        quick_fit(TRAIN, TRAIN)


def test_a_group_on_both_sides_is_refused():
    with pytest.raises(UserError, match=r"(?s)shares groups.*'9' is in train \(image 36\) and val \(image 0\)"):
        quick_fit((*TRAIN, np.arange(40) // 4), (*VAL, 9 + np.arange(10) // 4))


def test_the_advice_for_a_loader_keeps_its_split(tmp_path):
    data = folder(tmp_path, IMAGES[:8])
    with pytest.raises(UserError, match=r"pass Subset\(loader\.dataset, loader\.sampler\.indices\)"):
        quick_fit(DataLoader(data, 2, sampler=SubsetRandomSampler([0, 5])))
    with pytest.raises(UserError, match="indices that its sampler draws from"):
        quick_fit(DataLoader(data, 2, sampler=WeightedRandomSampler([1, 0] * 4, 4)))
    with pytest.raises(UserError, match="Pass its `dataset`"):
        quick_fit(DataLoader(data, 2, shuffle=True))


@pytest.mark.parametrize("where", ["transform", "wrapper"])
def test_images_are_known_by_what_lies_under_random_transforms(where, tmp_path):
    data = folder(
        tmp_path / "twice", np.tile(IMAGES[:40], (2, 1, 1)), transform=CROPS if where == "transform" else None
    )
    model = quick_fit(data if where == "transform" else Wrapper(data, lambda x, y: (CROPS(x), y))).model
    trained, validated = (were_seen(model.metadata, signatures_of(IMAGES[:40]), role) for role in ("train", "val"))
    assert validated.sum() == 4 and np.array_equal(trained, ~validated)
    everything = folder(tmp_path / "all", transform=CROPS)
    assert [everything.samples[row][0][-6:-4] >= "40" for row in counted(model, everything)] == [True] * 20


def test_where_that_cannot_be_seen_val_is_required_and_the_model_says_that_it_has_no_record():
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return IMAGES[index] / 255 * np.random.uniform(0.8, 1), LABELS[index]

    with pytest.raises(UserError, match=r"change at random.*Pass `val`"):
        quick_fit(Noisy())
    with pytest.warns(UserWarning, match="no record of its training images"):
        capsmodels.evaluate(reloaded(quick_fit(Noisy(), VAL).model), (IMAGES[50:], LABELS[50:]))


def test_other_images_of_the_training_patients_are_left_out():
    patients = np.array([f"P{n // 2}" for n in range(60)])
    model = reloaded(quick_fit((IMAGES[:40:2], np.arange(20) % 2, patients[:40:2])).model)
    later = IMAGES[1::2], LABELS[:30], np.char.lower(patients[1::2])
    assert counted(model, later) == list(range(20, 30))
    assert capsmodels.evaluate(model, later, group="none").counted.all()


@pytest.mark.parametrize("name", ["{1}/person{0}_{2}.png", "{1}/{0}_{2}.png", "{1}/case {0}/{2}.png"])
def test_groups_in_the_paths_stay_on_one_side_and_are_known_among_a_few_later_images(name, tmp_path, capsys):
    def people(root, owners, first):
        images = [view(owner, first + n) for n, owner in enumerate(owners)]
        return folder(tmp_path / root, images, lambda n: name.format(owners[n], owners[n] % 2, first + n))

    model = quick_fit(people("train", list(range(20)) * 3, 0)).model
    assert "in 2 whole groups" in (output := capsys.readouterr().out) and "To change that, set `group`" in output
    assert counted(model, people("test", [4, 5, 70, 71], 100)) == [1, 3]


def test_kinds_that_are_on_both_sides_do_not_undo_the_users_split(tmp_path, capsys):
    data = folder(tmp_path, name_of=lambda n: f"{n % 2}/kind {n % 20}/{n:02}.png")
    quick_fit(Subset(data, [n for n in range(60) if n % 3]), Subset(data, range(0, 60, 3)))
    assert "not taken for the group" in (output := capsys.readouterr().out) and "Left out" not in output


def test_a_model_knows_its_images_after_ctrl_c(monkeypatch):
    model = capsmodels.create_model("cnn", (1, 32, 32), 2, **TINY_CNN)
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        quick_fit((IMAGES[:50].astype(np.uint16) * 16, LABELS[:50]), model=model)
    assert counted(model, (IMAGES.astype(np.uint16) * 16, LABELS)) == list(range(50, 60))


def test_training_images_are_known_in_other_forms_and_after_fine_tuning(tmp_path):
    small = transforms.Compose([transforms.Resize(16), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    model = quick_fit(folder(tmp_path / "train", IMAGES[:50], transform=small)).model
    made_small = torch.stack([small(transforms.functional.to_pil_image(each).convert("RGB")) for each in IMAGES])
    capsmodels.save_model(model, tmp_path / "model")
    tuned = quick_fit(VAL, model=capsmodels.create_model("cnn", pretrained=tmp_path / "model", dropout=0.1)).model
    for own, images in ((model, IMAGES), (model, IMAGES[:, ::-1]), (model, made_small), (tuned, IMAGES)):
        assert counted(own, (images, LABELS)) == list(range(50, 60))


class Own(torch.utils.data.Dataset):
    """PyTorch's tutorial gives its transform the whole item, and others keep one transform for each split."""

    def __init__(self, images):
        self.images = images
        self.transforms = {"train": lambda item: item | {"image": np.roll(item["image"], np.random.randint(1, 4), 1)}}

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transforms["train"]({"image": self.images[index], "label": index % 2})


@pytest.mark.parametrize("images", [IMAGES, IMAGES / 127.5 - 1, IMAGES * 16.0], ids=["bytes", "normalised", "12 bits"])
def test_images_of_any_scale_are_known_under_a_random_transform_of_ones_own(images):
    assert counted(quick_fit(Own(images[:50])).model, (images, LABELS), resize="pad") == list(range(50, 60))


def test_a_group_is_known_whether_it_was_named_or_found(tmp_path):
    def people(root, owners, first):
        images = [view(owner, first + n) for n, owner in enumerate(owners)]
        return folder(tmp_path / root, images, lambda n: f"{owners[n] % 2}/{owners[n]}_{first + n}.png")

    train, test = people("train", list(range(20)) * 3, 0), people("test", [4, 5, 70, 71], 100)
    named = {"group": r"^(\d+)_"}
    assert counted(quick_fit(train, **named).model, test) == counted(quick_fit(train).model, test, **named) == [1, 3]


def test_missing_groups_are_not_one_group_and_whole_floats_are_their_numbers():
    groups = np.where(np.arange(60) % 3, np.arange(60) // 2, np.nan)
    model = quick_fit((*TRAIN, groups[:40])).model
    assert capsmodels.evaluate(model, (IMAGES[40:], LABELS[40:], groups[40:])).counted.all()
    with pytest.raises(UserError, match="shares groups"):
        quick_fit((*TRAIN, groups[:40]), (*VAL, np.arange(10)))
