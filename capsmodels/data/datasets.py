"""Where each item of a torch `Dataset` comes from: its picture before any transform, its class and its file.

Wrappers may reorder, join and renumber data sets in any way, so their code is run and not read. While an item is
fetched, stand-ins take the places of the inner data sets and the transforms, and note what passes through them.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from capsmodels.common.names import clean_name
from capsmodels.data.labels import Labels, class_numbers, one_a_row
from capsmodels.data.layout import sample_positions
from capsmodels.errors import UserError

IMAGE_KEYS = ("pixel_values", "image", "img")  # The first is made from one of the others, which may stay beside it.
_COMPARED_ROWS = 32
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
    """Where torchvision, Hugging Face, MedMNIST and most people keep them."""
    features, info = getattr(dataset, "features", None), getattr(dataset, "info", None)
    if isinstance(features, Mapping) and len(keys := _label_keys(features)) == 1:
        return _as_names(getattr(features[keys[0]], "names", None))
    if isinstance(info, dict) and isinstance(info.get("label"), dict):
        return _as_names(list(info["label"].values()))
    listed, other, numbered = (
        _as_names(getattr(dataset, key, None)) for key in ("classes", "class_names", "class_to_idx")
    )
    listed = listed or other
    return numbered if numbered and set(listed or numbered) == set(numbered) else listed


def _as_names(given: Any) -> list[str] | None:
    """In the order of their numbers. Numbers are no names, and nor is a column with one entry an image."""
    if isinstance(given, Mapping):
        pairs = [(key, value) if isinstance(value, str) else (value, key) for key, value in given.items()]
        by_number = {str(number): name for number, name in pairs}
        given = [by_number.get(str(number)) for number in range(len(pairs))]
    if isinstance(given, str) or not (hasattr(given, "__getitem__") and hasattr(given, "__len__")):
        return None
    names = list(given)
    if not names or not all(isinstance(name, str | tuple) for name in names) or 2 * len(set(names)) <= len(names):
        return None
    return list(map(str, names))


@dataclass
class Origin:
    """What was noted while one item was fetched."""

    picture: Any = None  # as it was before the first transform
    transforms: list[Any] = field(default_factory=list)
    source: "_Layer | None" = None  # the data set whose names hold for it
    label: int | None = None  # the position of its class among those
    file: str | None = None
    subfolder: str = ""  # below its class's folder
    reads: set[tuple[int, int]] = field(default_factory=set)  # which rows of which innermost data sets it was made from


class Traced:
    """`traced[row]` is the data set's item. `replace` may put another transform in the place of each."""

    def __init__(self, dataset: Any, replace: Callable[[Any], Any] = lambda transform: transform) -> None:
        self.dataset, self.origin, self.replace = dataset, Origin(), replace
        self._outermost = _Layer(dataset, self, ())

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return self.with_origin(row)[0]

    def with_origin(self, row: int) -> tuple[Any, Origin]:
        self.origin = Origin()
        item = self._outermost[row]
        origin = self.origin if len(self.origin.reads) <= 1 else Origin(transforms=self.origin.transforms)
        origin.reads = set()
        return item, origin

    @cached_property
    def listed_names(self) -> list[str] | None:
        """Those that it lists, or else the only ones that it wraps, for labels that cannot be followed inside."""
        inner = {tuple(names) for names in self._outermost._inner_names()}
        own = self._outermost._names or (list(inner.pop()) if len(inner) == 1 else None)
        return None if getattr(self.dataset, "target_transform", None) else own


def _is_a_data_set(value: Any) -> bool:
    return isinstance(value, Dataset) or (hasattr(type(value), "features") and hasattr(value, "__getitem__"))


def _is_a_transform(key: str, value: Any) -> bool:
    is_one = "transform" in key or type(value).__module__.startswith(("torchvision.transforms", "albumentations"))
    return is_one and callable(value) and "target" not in key and "label" not in key


class _StandIn:
    """It passes for the object that it stands for, so its own attributes all start with an underscore."""

    def __init__(self, original: Any, traced: Traced) -> None:
        self._original, self._traced = original, traced

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)


class _Transform(_StandIn):
    def __init__(self, original: Any, traced: Traced) -> None:
        super().__init__(original, traced)
        self._replacement = traced.replace(original)

    def __call__(self, *given: Any, **named: Any) -> Any:
        origin = self._traced.origin
        if origin.picture is None:
            origin.picture = _picture_in(given[0] if given else named)
        origin.transforms.append(self._replacement)
        return self._replacement(*given, **named)


def _picture_in(item: Any) -> Any:
    if isinstance(item, Mapping):
        return next((item[key] for key in reversed(IMAGE_KEYS) if key in item), None)
    return image_of(item, "")


class _Layer(_StandIn):
    """One data set, which may wrap others."""

    def __init__(self, original: Any, traced: Traced, outer: tuple[int, ...]) -> None:
        super().__init__(original, traced)
        self._inner, self._stand_ins, within = list[_Layer](), dict[str, Any](), (*outer, id(original))

        def is_inner(value: Any) -> bool:
            return _is_a_data_set(value) and id(value) not in within

        for key, value in getattr(original, "__dict__", {}).items():
            is_list = isinstance(value, list | tuple) and bool(value) and all(map(is_inner, value))
            if is_list or is_inner(value):
                self._inner += (layers := [_Layer(each, traced, within) for each in (value if is_list else [value])])
                self._stand_ins[key] = layers if is_list else layers[0]
            elif _is_a_transform(key, value):
                self._stand_ins[key] = _Transform(value, traced)
            elif isinstance(value, dict) and value and all(_is_a_transform(key, each) for each in value.values()):
                self._stand_ins[key] = {name: _Transform(each, traced) for name, each in value.items()}

    def __len__(self) -> int:
        return len(self._original)

    def __getitem__(self, index: Any) -> Any:
        item, origin = self._fetch(index), self._traced.origin
        if not hasattr(index, "__index__"):  # A column, or a slice.
            return item
        row = int(index)
        if not self._inner:
            origin.reads.add((id(self._original), row))
            origin.picture = _picture_in(item) if origin.picture is None else origin.picture
        elif not origin.reads and self._is_row_for_row:  # It has kept the item, or has read the file itself.
            self._inner[0][row]
        if not self._inner or self._has_new_names:
            self._note(origin, row, item)
        return item

    def _fetch(self, index: Any) -> Any:
        attributes = vars(self._original) if self._stand_ins else {}
        own = {key: attributes[key] for key in self._stand_ins}
        attributes.update(self._stand_ins)
        try:
            return self._original[index]
        finally:
            attributes.update(own)

    def _note(self, origin: Origin, row: int, item: Any) -> None:
        dataset, folder, label = self._original, None, None
        if self._is_a_folder:
            origin.file = os.fspath(dataset.samples[row][0])
            folder, *below = Path(os.path.relpath(origin.file, dataset.root)).parts
            origin.subfolder = "/".join(below[:-1])
        if folder in self._numbers:  # The folder stays right whatever has been done to the labels.
            label = self._numbers[folder]
        elif self._targets is not None:
            label = int(self._targets[row])
        elif self._names and not getattr(dataset, "target_transform", None):
            label = _as_a_number(item)
        origin.source, origin.label = self, label if label in range(len(self._names or ())) else None

    def _inner_names(self) -> Iterator[list[str]]:
        for layer in self._inner:
            yield from [layer._names] if layer._names else layer._inner_names()

    @cached_property
    def _names(self) -> list[str] | None:
        return class_names_of(self._original)

    @cached_property
    def _has_new_names(self) -> bool:
        """A wrapper's copy of the names within may be out of date."""
        return not set(self._names or ()) <= {name for names in self._inner_names() for name in names}

    @cached_property
    def _is_row_for_row(self) -> bool:
        """Whether it wraps one data set, and has that one's labels in their order."""
        if len(self._inner) > 1 or not hasattr(self._inner[0]._original, "__len__") or len(self._inner[0]) != len(self):
            return False
        both, rows = (self._original, self._inner[0]._original), sample_positions(len(self), _COMPARED_ROWS).tolist()
        ours, theirs = ([_as_a_number(dataset[row]) for row in rows] for dataset in both)
        return ours == theirs and None not in ours

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self._names or ())}

    @cached_property
    def _is_a_folder(self) -> bool:
        has_all = all(hasattr(self._original, name) for name in ("samples", "root", "class_to_idx"))
        return not self._inner and has_all and len(self._original.samples) == len(self)

    @cached_property
    def _targets(self) -> np.ndarray | None:
        with suppress(TypeError, ValueError):  # The name is also used for boxes and captions.
            found = np.asarray(None if self._inner or self._is_a_folder else getattr(self._original, "targets", None))
            return found if found.shape == (len(self),) and found.dtype.kind in "iu" else None
        return None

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


def named_labels(values: np.ndarray, origins: Sequence[Origin], listed: list[str] | None, role: str) -> Labels:
    """The labels that a data set gave, with the names that the data sets within it have for those images."""
    if values.dtype.kind == "U":
        return Labels(values)
    traced = [
        (row, origin.source, origin.label)
        for row, origin in enumerate(origins)
        if origin.source is not None and origin.label is not None
    ]
    sources = list({id(source): source for _, source, _ in traced}.values())
    name_of = {row: clean_name((source._names or [])[label]) for row, source, label in traced}
    if not traced:
        return Labels(values, listed)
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
        return Labels(values, listed if len(listed or ()) == values.max() + 1 else None)
    if len(traced) < len(values):
        raise UserError(
            f"{role}: it joins data sets that number their classes differently with one whose classes have no names. "
            "Give that one an attribute `classes`."
        )
    return Labels(np.array(list(name_of.values())))
