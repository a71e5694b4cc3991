"""One interface to the forms in which people hold a data set. Nothing is read until it is asked for."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, SequentialSampler, Subset, TensorDataset

from capsmodels.data.datasets import Origin, Traced, class_names_of, image_of, label_of
from capsmodels.data.labels import Labels, cell_text, one_a_row
from capsmodels.data.layout import Axes, Layout, as_array, one_image, sample_positions
from capsmodels.data.transforms import picture_under
from capsmodels.errors import UserError

ITEMS_AT_ONCE = 32  # An item may be far larger than the model's input.
_FORMS = "Give (images, labels), or a torch Dataset of (image, label)"
# Their `__getitem__` only wraps a row of `data` as a picture, so the rows are read directly.
_PLAIN_SETS = ("MNIST", "FashionMNIST", "KMNIST", "EMNIST", "CIFAR10", "CIFAR100")

Images = np.ndarray | list[np.ndarray]  # each [C, H, W], with its values as stored


@dataclass(frozen=True)
class Examples:
    """`rows` of `items`, which is an array [N, C, H, W], a list of images, or a data set."""

    role: str  # the argument's name, for messages
    items: Any
    rows: np.ndarray
    axes: Axes
    all_labels: Labels | None = None  # of all items, unless each brings its own
    all_groups: np.ndarray | None = None  # their names
    traced: Traced | None = None  # a data set, to be read with the origins of its items
    as_stored: bool = False  # as for `one_image`

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_array(self) -> bool:
        return isinstance(self.items, np.ndarray)

    @property
    def labels(self) -> Labels | None:
        return self.all_labels and self.all_labels._replace(values=self.all_labels.values[self.rows])

    @property
    def groups(self) -> list[str] | None:
        return None if self.all_groups is None else self.all_groups[self.rows].tolist()

    def subset(self, positions: Any) -> "Examples":
        return replace(self, rows=self.rows[positions])

    def images(self, positions: np.ndarray) -> Images:
        if self.is_array:
            return self.items[self.rows[positions]]
        return [self._array_of(self.items[row]) for row in self.rows[positions].tolist()]

    def entries(self, positions: np.ndarray, labelled: bool) -> tuple[Images, list[Any], list[Origin]]:
        """The images, and for a data set their labels and origins too."""
        if self.traced is None:
            return self.images(positions), [], []
        items, origins = zip(*map(self.traced.with_origin, self.rows[positions].tolist()), strict=True)
        labels = [label_of(item, self.role) for item in items] if labelled else []
        return list(map(self._array_of, items)), labels, list(origins)

    def __iter__(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), ITEMS_AT_ONCE):
            yield from self.images(np.arange(start, min(start + ITEMS_AT_ONCE, len(self))))

    @cached_property
    def sample(self) -> list[np.ndarray]:
        return list(self.images(sample_positions(len(self))))

    @cached_property
    def are_untouched(self) -> bool:
        """False if a data set has changed its pictures on the way, by a transform or otherwise."""
        images, _, origins = self.entries(sample_positions(len(self), ITEMS_AT_ONCE), labelled=False)
        under = (picture_under(origin, self.axes) for origin in origins)
        return all(own is not None and np.array_equal(own, image) for own, image in zip(under, images, strict=False))

    @property
    def layout(self) -> Layout | None:
        """None for PIL images."""
        if self.is_array:
            return self.axes.given
        first = image_of(self.items[int(self.rows[0])], self.role)
        return None if isinstance(first, Image.Image) else self.axes.layout_of(as_array(first, "")[None], self.role)

    def _array_of(self, item: Any) -> np.ndarray:
        return one_image(image_of(item, self.role) if self.traced else item, self.axes, self.role, self.as_stored)


def open_examples(data: Any, role: str, axes: Axes) -> Examples:
    return _checked(_open(data, role, axes))


def open_images(images: Any, role: str, axes: Axes) -> Examples:
    """Where no labels are needed: one image, an array or a list of them, or a data set."""
    if isinstance(images, Image.Image) or (hasattr(images, "ndim") and _is_one_image(images, axes)):
        images = [images]
    is_plain = hasattr(images, "ndim") or (isinstance(images, list | tuple) and not _holds_items(images))
    if isinstance(images, Iterable) and not (hasattr(images, "__getitem__") or isinstance(images, DataLoader)):
        return open_images(list(images), role, axes)
    if type(images) is TensorDataset:
        images, is_plain = images.tensors[0], True
    return _checked(_of_images(images, role, axes) if is_plain else _open(images, role, axes))


def _is_one_image(images: Any, axes: Axes) -> bool:
    return not holds_objects(images) and axes.is_one_image(tuple(images.shape))


def holds_objects(values: Any) -> bool:
    """Such as a pandas column of PIL images or of paths."""
    return getattr(getattr(values, "dtype", None), "kind", None) in ("O", "U")


def _holds_items(data: Sequence[Any]) -> bool:
    return bool(data) and isinstance(data[0], tuple | dict)


def _checked(examples: Examples) -> Examples:
    if not len(examples):
        raise UserError(f"{examples.role}: it is empty. Give at least one image.")
    if examples.is_array:
        return examples

    def item(row: int) -> Any:
        return image_of(examples.items[row], examples.role) if examples.traced else examples.items[row]

    if getattr(item(int(examples.rows[0])), "ndim", None) != 1:
        return examples
    # One row does not show whether it is a signal or a flat picture.
    rows = [as_array(item(row), examples.role) for row in examples.rows[sample_positions(len(examples))].tolist()]
    return replace(examples, axes=examples.axes.settled_by(as_array(rows, examples.role), examples.role))


def _open(data: Any, role: str, axes: Axes) -> Examples:
    if isinstance(data, DataLoader):
        raise UserError(f"{role}: it is a DataLoader, and batches are made here. {_in_place_of(data)}")
    if isinstance(data, Subset) and type(data).__getitem__ is Subset.__getitem__ and not class_names_of(data):
        return _open(data.dataset, role, axes).subset(as_array(data.indices, role).astype(int).ravel())
    if type(data) is TensorDataset and not class_names_of(data):
        data = data.tensors[:2]
    elif _is_plain_torchvision(data):
        examples = _of_arrays(role, replace(axes, given=None), data.data, data.targets)
        values = one_a_row(data.targets, role)
        return replace(examples, all_labels=Labels(values, list(data.classes), int(values.max()) + 1))
    if isinstance(data, tuple | list) and len(data) in (2, 3) and not _holds_items(data):
        return _of_arrays(role, axes, *data)
    is_no_set = isinstance(data, str | os.PathLike | np.ndarray | torch.Tensor | dict | IterableDataset)
    if is_no_set or not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
        raise UserError(f"{role}: a {type(data).__name__} cannot be used. {_FORMS} that has a length and an index.")
    return Examples(role, data, np.arange(len(data)), axes, traced=Traced(data))


def _in_place_of(loader: DataLoader[Any]) -> str:
    sampler = "batch_sampler.sampler" if hasattr(loader.batch_sampler, "sampler") else "sampler"
    own = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    sampler = "sampler" if own is loader.sampler else sampler
    if isinstance(own, SequentialSampler | RandomSampler) and own.data_source is loader.dataset:
        return "Pass its `dataset`."
    if hasattr(own, "indices"):
        return f"Its sampler takes a part of the data, so pass Subset(loader.dataset, loader.{sampler}.indices)."
    return "Pass Subset(loader.dataset, indices), with the indices that its sampler draws from."


def _of_images(images: Any, role: str, axes: Axes) -> Examples:
    if holds_objects(images):
        images = list(images)
    if not isinstance(images, list | tuple):
        images = as_array(images, role)
        if images.shape[:1] != (0,):
            axes = axes.settled_by(images, role)
            images = axes.arranged(images, role)
    elif any(isinstance(image, str | os.PathLike) for image in images[:1]):
        remedy = "Open image files with PIL, or use torchvision's ImageFolder. Text is not supported."
        raise UserError(f"{role}: it holds paths or text. {remedy}")
    return Examples(role, images, np.arange(len(images)), axes)


def _of_arrays(role: str, axes: Axes, images: Any, labels: Any, groups: Any = None) -> Examples:
    if isinstance(images, Image.Image):
        raise UserError(f"{role}: it holds one image. {_FORMS}.")
    examples, given = _of_images(images, role, axes), {"labels": labels, "groups": groups}
    columns = {key: np.atleast_1d(as_array(values, role)) for key, values in given.items() if values is not None}
    if "labels" not in columns:
        raise UserError(f"{role}: its labels are None. {_FORMS}.")
    for key, values in columns.items():
        if len(values) != len(examples):
            raise UserError(f"{role}: it has {len(examples):,} images and {len(values):,} {key}. Give one an image.")
    if not len(examples):
        return examples
    names = None if groups is None else np.array(list(map(_name_of_group, columns["groups"].ravel().tolist())))
    return replace(examples, all_labels=Labels(one_a_row(columns["labels"], role)), all_groups=names)


def _name_of_group(value: object) -> str:
    """Nothing for a missing one. pandas makes floats of a column of numbers that has some."""
    name = cell_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    return "" if name.casefold() in ("nan", "none", "<na>") else name


def _is_plain_torchvision(data: Any) -> bool:
    def is_torchvisions(thing: Any, *names: str) -> bool:
        return type(thing).__module__.startswith("torchvision.") and type(thing).__name__ in names

    if not is_torchvisions(data, *_PLAIN_SETS) or data.target_transform:
        return False
    steps = data.transform.transforms if is_torchvisions(data.transform, "Compose") else [data.transform]
    return all(step is None or is_torchvisions(step, "ToTensor", "PILToTensor", "ToImage") for step in steps)
