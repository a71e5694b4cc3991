"""Where each item of a torch `Dataset` comes from: its picture before any transform, its class and its file.

Wrappers may reorder, join and renumber data sets in any way, so their code is run and not read. Items are fetched
through shallow copies, whose inner data sets and transforms note what passes through them.
"""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from capsmodels.data.labels import Labels, class_numbers, one_a_row
from capsmodels.errors import UserError
from capsmodels.names import clean_name

IMAGE_KEYS = ("pixel_values", "image", "img")  # The first is made from one of the others, which may stay beside it.
_LABEL_KEYS = ("labels", "target", "y")


def image_of(item: Any, role: str) -> Any:
    """Of an item with or without a label."""
    if not isinstance(item, Mapping):
        return item[0] if isinstance(item, tuple | list) and item and not np.isscalar(item[0]) else item
    if found := [key for key in IMAGE_KEYS if key in item]:
        return item[found[0]]
    raise UserError(f"{role}: an item has the keys {_keys(item)}. Call its image {' or '.join(map(repr, IMAGE_KEYS))}.")


def label_of(item: Any, role: str) -> Any:
    if isinstance(item, tuple | list) and len(item) > 1:
        return item[1]
    if not isinstance(item, Mapping):
        raise UserError(f"{role}: each item must be (image, label), but one is a {type(item).__name__}.")
    if len(found := _label_keys(item)) != 1:
        raise UserError(f"{role}: an item has the keys {_keys(item)}. Rename the one that holds its class to 'label'.")
    return item[found[0]]


def _label_keys(keys: Mapping[str, Any]) -> list[str]:
    return ["label"] if "label" in keys else [key for key in keys if key in _LABEL_KEYS or str(key).endswith("_label")]


def _keys(item: Mapping[str, Any]) -> str:
    return f"{', '.join(map(repr, item)):.200}"


def class_names_of(dataset: Any) -> list[str] | None:
    """Where torchvision, Hugging Face and MedMNIST keep them."""
    features, info = getattr(dataset, "features", None), getattr(dataset, "info", None)
    if isinstance(features, Mapping) and len(keys := _label_keys(features)) == 1:
        names = getattr(features[keys[0]], "names", None)
    elif isinstance(info, dict) and isinstance(info.get("label"), dict):
        names = list(info["label"].values())
    else:
        names = next((getattr(dataset, key) for key in ("classes", "class_names") if hasattr(dataset, key)), None)
    if names is None and isinstance(numbers := getattr(dataset, "class_to_idx", None), dict):
        names = sorted(numbers, key=numbers.__getitem__)
    return list(map(str, names)) if isinstance(names, list | tuple | np.ndarray) and len(names) else None


@dataclass
class Origin:
    """What was noted while one item was fetched."""

    picture: Any = None  # as it was before the first transform
    transforms: list[Any] = field(default_factory=list)
    source: "_Source | None" = None  # the innermost data set
    label: int | None = None  # the position of its class among that data set's names
    file: str | None = None
    subfolder: str = ""  # below its class's folder
    reads: int = 0


class Traced:
    """`traced[row]` is the data set's item. `replace` may put another transform in the place of each."""

    def __init__(self, dataset: Any, replace: Callable[[Any], Any] = lambda transform: transform) -> None:
        self.dataset, self.origin, self._replace = dataset, Origin(), replace
        self._watched = self._watch(dataset, ())

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return self.with_origin(row)[0]

    def with_origin(self, row: int) -> tuple[Any, Origin]:
        self.origin = Origin()
        item = self._watched[row]
        return item, self.origin if self.origin.reads <= 1 else Origin(transforms=self.origin.transforms)

    def _watch(self, dataset: Any, outer: tuple[int, ...]) -> Any:
        def is_inner(value: Any) -> bool:
            return _is_a_data_set(value) and id(value) not in (*outer, id(dataset))

        inner, transforms = dict[str, Any](), {}
        for key, value in getattr(dataset, "__dict__", {}).items():
            if is_inner(value):
                inner[key] = self._watch(value, (*outer, id(dataset)))
            elif isinstance(value, list | tuple) and value and all(map(is_inner, value)):
                inner[key] = [self._watch(each, (*outer, id(dataset))) for each in value]
            elif _is_a_transform(key, value):
                transforms[key] = _Transform(value, self._replace(value), self)
        if inner or transforms:
            dataset = copy.copy(dataset)
            vars(dataset).update(inner | transforms)
        return dataset if inner else _Source(dataset, self)


def _is_a_data_set(value: Any) -> bool:
    return isinstance(value, Dataset) or (hasattr(type(value), "features") and hasattr(value, "__getitem__"))


def _is_a_transform(key: str, value: Any) -> bool:
    is_one = "transform" in key or type(value).__module__.startswith(("torchvision.transforms", "albumentations"))
    return is_one and callable(value) and "target" not in key and "label" not in key


class _StandIn:
    """All else that is asked of it goes to the object that it stands for."""

    def __init__(self, original: Any, traced: Traced) -> None:
        self._original, self._traced = original, traced

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _Transform(_StandIn):
    def __init__(self, original: Any, replacement: Any, traced: Traced) -> None:
        super().__init__(original, traced)
        self._replacement = replacement

    def __call__(self, *given: Any, **named: Any) -> Any:
        origin = self._traced.origin
        if origin.picture is None:
            origin.picture = given[0] if given else named.get("image")
        origin.transforms.append(self._replacement)
        return self._replacement(*given, **named)


class _Source(_StandIn):
    """A data set that wraps no other."""

    def __len__(self) -> int:
        return len(self._original)

    def __getitem__(self, index: Any) -> Any:
        item, origin = self._original[index], self._traced.origin
        origin.reads += 1
        if origin.picture is None and isinstance(item, Mapping):
            origin.picture = next((item[key] for key in reversed(IMAGE_KEYS) if key in item), None)
        elif origin.picture is None:
            origin.picture = image_of(item, "")
        if hasattr(index, "__index__"):
            origin.source = self
            self._note(origin, int(index), item)
        return item

    def _note(self, origin: Origin, row: int, item: Any) -> None:
        dataset, folder = self._original, None
        if self._is_a_folder:
            origin.file = os.fspath(dataset.samples[row][0])
            folder, *below = Path(os.path.relpath(origin.file, dataset.root)).parts
            origin.subfolder = "/".join(below[:-1])
        if folder in self._numbers:  # The folder stays right whatever has been done to the labels.
            origin.label = self._numbers[folder]
        elif self._targets is not None:
            origin.label = int(self._targets[row])
        elif self._names and not getattr(dataset, "target_transform", None):
            origin.label = _as_a_number(item)
        if origin.label not in range(len(self._names or ())):
            origin.label = None

    @cached_property
    def _names(self) -> list[str] | None:
        return class_names_of(self._original)

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self._names or ())}

    @cached_property
    def _is_a_folder(self) -> bool:
        has_all = all(hasattr(self._original, name) for name in ("samples", "root", "class_to_idx"))
        return has_all and len(self._original.samples) == len(self)

    @cached_property
    def _targets(self) -> np.ndarray | None:
        targets = getattr(self._original, "targets", None)
        found = np.asarray(targets) if hasattr(targets, "__len__") and not self._is_a_folder else np.zeros(0)
        return found if found.shape == (len(self),) and found.dtype.kind in "iu" else None

    @cached_property
    def _occurring(self) -> int:
        if self._is_a_folder:
            return len(self._names or ())
        return 0 if self._targets is None else int(self._targets.max()) + 1


def _as_a_number(item: Any) -> int | None:
    try:
        (label,) = one_a_row([label_of(item, "")], "").tolist()
    except UserError:  # A wrapper may yet make a label of it.
        return None
    return label if isinstance(label, int) else None


def named_labels(values: np.ndarray, origins: Sequence[Origin], dataset: Any, role: str) -> Labels:
    """The labels that a data set gave, with the names that its innermost data sets have for those images."""
    if values.dtype.kind == "U":
        return Labels(values)
    traced = [
        (row, origin.source, origin.label)
        for row, origin in enumerate(origins)
        if origin.source is not None and origin.label is not None
    ]
    sources = list({id(source): source for _, source, _ in traced}.values())
    name_of = {row: clean_name((source._names or [])[label]) for row, source, label in traced}
    own = None if getattr(dataset, "target_transform", None) else class_names_of(dataset)
    if not traced or not set(own or ()) <= {name for source in sources for name in source._names or ()}:
        return Labels(values, own, len(own or ()) if traced else 0)
    are_unchanged = all(values[row] == label for row, _, label in traced)
    if are_unchanged and all(source._names == sources[0]._names for source in sources):
        names = sources[0]._names or []
        if len(traced) < len(values):  # It is joined with a data set that has only numbers.
            bare, values = np.setdiff1d(np.arange(len(values)), list(name_of)), values.copy()
            values[bare] = class_numbers(Labels(values[bare]), names, role)
        return Labels(values, names, max(source._occurring for source in sources))
    pairs = {(int(values[row]), name) for row, name in name_of.items()}
    by_number = dict(pairs)
    if len(pairs) == len(by_number) == len(set(by_number.values())) and by_number.keys() == set(values.tolist()):
        if by_number.keys() == set(range(len(pairs))):
            return Labels(values, [by_number[number] for number in range(len(pairs))], len(pairs))
        return Labels(np.array([by_number[number] for number in values.tolist()]))
    if not are_unchanged:  # Its classes were merged, or its labels replaced.
        return Labels(values, own if len(own or ()) == values.max() + 1 else None)
    if len(traced) < len(values):
        raise UserError(
            f"{role}: it joins data sets that number their classes differently with one whose classes have no names. "
            "Give that one an attribute `classes`."
        )
    return Labels(np.array(list(name_of.values())))
