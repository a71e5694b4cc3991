from types import SimpleNamespace

import pytest
import torch
from pydantic import ValidationError

from capsmodels.data.description import Description
from capsmodels.errors import UserError
from capsmodels.training.images import count_correct
from pipeline.tasks import TaskSettings, build_task

NAMES = ["plain", "placed", "overlapping", "coloured"]
GREY = SimpleNamespace(input_shape=(1, 6, 5), mean=[0.1], std=[0.3], description=Description((1, 6, 5)))


def source_of(name, count=60, device="cpu", **settings):
    """Image i is flat at the grey level 100 + i, so it can be recognised wherever it ends up."""
    images = (100 + torch.arange(count, dtype=torch.uint8)).view(-1, 1, 1, 1).expand(-1, 1, 6, 5)
    task = build_task(TaskSettings(name=name, **settings), GREY)
    return task, task.bind(images.to(device), (torch.arange(count) ** 2 % 7).to(device))


def many(source, repeats=100):
    return source.batch(torch.arange(len(source)).repeat(repeats), torch.Generator().manual_seed(1))


def corners(images):
    lit = images[:, 0] > 0
    return set(zip(lit.any(2).int().argmax(1).tolist(), lit.any(1).int().argmax(1).tolist(), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_the_fixed_pass_does_not_depend_on_the_batch_size(name):
    task, source = source_of(name)
    small, large = (torch.cat([source.fixed_batch(i).images for i in torch.arange(60).split(size)]) for size in (7, 64))
    assert torch.equal(small, large)
    assert small.shape == (60, *task.input_shape)
    assert len(task.mean) == len(task.std) == task.input_shape[0]
    assert 0 <= small.min() < small.max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_needs_no_value_on_the_host(name):
    task, source = source_of(name, device="meta")
    assert source.batch(torch.arange(4, device="meta"), torch.Generator()).images.shape == (4, *task.input_shape)


def test_placed_images_stay_whole_and_reach_every_position():
    _, source = source_of("placed", canvas=9)
    images = many(source).images
    assert ((images > 0).sum((1, 2, 3)) == 30).all()
    assert corners(images) == {(row, column) for row in range(4) for column in range(5)}


def test_overlapping_follows_the_paper():
    _, source = source_of("overlapping")
    images, labels, alone = many(source)
    assert images.shape[1:] == (1, 14, 13)
    assert (labels[:, 0] != labels[:, 1]).all()
    assert torch.equal(images, (alone[:, 0] + alone[:, 1]).clamp(max=1))
    assert alone.sum(1).max() > 1
    assert corners(alone[:, 1]) == {(row, column) for row in range(9) for column in range(9)}
    used = (alone.amax((2, 3, 4)) * 255).round().long() - 100
    assert torch.equal(source.labels[used], labels)
    assert set(used[:, 1].tolist()) == set(range(60)), "partners are all the images of this split, and no others"


def test_two_hues_are_two_opposite_colours():
    _, source = source_of("coloured", hues=2)
    pixels = many(source).images[:, :, 0, 0]
    tints = (1.5 * pixels / pixels.sum(1, keepdim=True)).round(decimals=3).unique(dim=0)
    assert tints.tolist() == [[0, 0.75, 0.75], [1, 0.25, 0.25]]


def test_two_labels_are_right_only_together():
    scores = torch.tensor([[0.9, 0.8, 0.1]]).expand(3, -1)
    assert count_correct(scores, torch.tensor([[1, 0], [0, 1], [0, 2]])) == 2
    assert count_correct(scores, torch.tensor([0, 1, 2])) == 1


def test_refusals_name_the_key():
    with pytest.raises(UserError, match=r"task\.canvas.*at least 6"):
        source_of("placed", canvas=5)
    with pytest.raises(UserError, match=r"task\.name.*3 channels"):
        build_task(TaskSettings(name="coloured"), SimpleNamespace(**vars(GREY) | {"input_shape": (3, 8, 8)}))
    with pytest.raises(ValidationError, match="canvas belongs to the task 'placed'"):
        TaskSettings(canvas=50)
