"""Labels as people hold them, as the class numbers of a model. A class is its name, wherever there is one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsmodels.common.names import clean_name, natural_order, plain_number
from capsmodels.data.layout import as_array
from capsmodels.errors import UserError

_MOST_SHOWN = 300  # characters


class Labels(NamedTuple):
    values: np.ndarray  # [N]: whole numbers, or texts
    names: list[str] | None = None  # of the numbers
    occurring: int = 0  # how many of the names are known to have images, here or in the rest of their data set

    @property
    def are_named(self) -> bool:
        return self.names is not None or self.values.dtype.kind == "U"


def one_a_row(labels: Sequence[Any] | np.ndarray, role: str) -> np.ndarray:
    """[N] whole numbers or texts, from those, from a column of them, or from one-hot rows."""
    if not isinstance(labels, np.ndarray):
        labels = [as_array(label, role) for label in labels]
    values = as_array(labels, role)
    values = (as_array(values.tolist(), role) if values.dtype == object else values).reshape(len(values), -1)
    if values.shape[1] != 1:
        if values.dtype.kind not in "buif" or not np.isin(values, (0, 1)).all():
            raise UserError(f"{role}: an image has {values.shape[1]} labels. Give each one class, or a one-hot row.")
        if len(odd := np.flatnonzero((ones := values.sum(1)) != 1)):
            found = f"{int(ones[odd[0]])} classes are marked for image {odd[0]}, and {len(odd) - 1:,} more are alike"
            raise UserError(f"{role}: {found}. An image must have exactly one class.")
        return values.argmax(1)
    values = values[:, 0]
    if values.dtype.kind in "buif":
        if len(odd := np.flatnonzero(~np.isfinite(values) | (values != np.round(values.astype(float))))):
            found = f"the label of image {odd[0]} is {values[odd[0]]}"
            raise UserError(f"{role}: {found}. Give whole numbers, or class names.")
        return values.astype(np.int64)
    texts = ["" if label is None or label != label else cell_text(label) for label in values.tolist()]
    if unlabelled := [row for row, text in enumerate(texts) if text in ("", "nan")]:
        raise UserError(f"{role}: image {unlabelled[0]} has no label. Give it one, or leave it out.")
    return np.array(texts)


def cell_text(cell: object) -> str:
    return clean_name(cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell))


def classes_of(labels: Labels, role: str) -> list[str]:
    """The classes of a new model, in the order of the data's own numbers."""
    values, names, occurring = labels
    present = np.unique(values)
    if values.dtype.kind == "U":
        names = natural_order(present.tolist())
    elif names is None and len(missing := np.setdiff1d(np.arange(len(present)), present)):
        raise UserError(
            f"{role}: its labels run from {present[0]} to {present[-1]}, and no image has the label {missing[0]}. "
            "Number the classes from 0 with no gap, or give the labels as text, as in labels.astype(str)."
        )
    elif names and present.tolist() == list(range(len(present))) and occurring <= len(present) < len(names):
        # What is left when some classes are picked and numbered anew, and the list of names is not.
        print(f"{role}: it lists {len(names)} classes and has only the labels 0 to {present[-1]}, so no name is taken.")
        names = None
    if alike := spelled_twice(names or []):
        raise UserError(f"{role}: {alike[0]} look like one class. Spell them alike, or rename one.")
    return names or list(map(str, present))


def spelled_twice(names: Iterable[str]) -> list[str]:
    """`Cat` beside `cat`, or `7` beside `007`, would divide one class in two. Single letters may differ by case."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[_spelling(name) if name[1:] else name].append(repr(name))
    return [" and ".join(alike) for alike in spellings.values() if len(alike) > 1]


def class_numbers(
    labels: Labels, known: list[str], role: str, are_placeholders: bool = False, remedy: str = "Rename it."
) -> np.ndarray:
    """Each label's position among a model's classes. `are_placeholders` if no data has ever named those."""
    values, names, _ = labels
    if values.dtype.kind == "U":
        found, values = np.unique(values, return_inverse=True)
        return _by_name(values, found.tolist(), known, role, remedy)
    if names is None:
        return _of_bare_numbers(values, known, role)
    _refuse_out_of_range(values, len(names), role)
    if names == known:
        return values
    by_name = _positions(names, known)
    if are_placeholders and sorted(by_name) == list(range(len(known))) != by_name:
        raise UserError(
            f"{role}: its classes are {_listed(names)} in that order, and the model's have no names, so its output 2 "
            "could mean either the third or the one called 2. Set model.class_names as they were in training."
        )
    # Numbers are positions only where one side has nothing else. A side that lacks a class has renumbered the rest.
    only_the_model_counts = _only_count(known) and len(names) >= len(known) > values.max()
    only_the_data_counts = _only_count(names) and len(names) == len(known)
    if (only_the_model_counts or only_the_data_counts) and (are_placeholders or max(by_name) < 0):
        return values
    return _by_name(values, names, known, role, remedy)


def _by_name(values: np.ndarray, names: list[str], known: list[str], role: str, remedy: str) -> np.ndarray:
    numbers = np.array(_positions(names, known))[values]
    if len(unknown := np.unique(values[numbers < 0])):
        lacking = _listed(repr(names[each]) for each in unknown)
        raise UserError(f"{role}: the model has no class {lacking}. Its classes are {_listed(known)}. {remedy}")
    return numbers


def _positions(names: list[str], known: list[str]) -> list[int]:
    """Of each name among the known, or -1: as it is spelled, or else in the one other spelling that they have."""
    exact, alike = {name: position for position, name in enumerate(known)}, defaultdict(list)
    for position, spelling in enumerate(_spellings(known)):
        alike[spelling].append(position)
    others = (alike[spelling] for spelling in _spellings(names))
    return [exact.get(name, found[0] if len(found) == 1 else -1) for name, found in zip(names, others, strict=True)]


def _of_bare_numbers(values: np.ndarray, known: list[str], role: str) -> np.ndarray:
    """They are positions, unless the classes are called by numbers."""
    found, inverse = np.unique(values, return_inverse=True)
    are_numerals = all(re.fullmatch(r"-?\d+", spelling) for spelling in _spellings(known))
    by_name = np.array(_positions(list(map(str, found)), known))
    if not are_numerals or by_name.min() < 0:
        _refuse_out_of_range(values, len(known), role)
        return values
    if found.min() >= 0 and found.max() < len(known) and len(odd := found[by_name != found]):
        raise UserError(
            f"{role}: the label {odd[0]} could be the class called {odd[0]}, or the position of the class "
            f"{known[odd[0]]!r}. Give names: labels.astype(str) for the first, or np.take(model.class_names, labels)."
        )
    return by_name[inverse]


def _refuse_out_of_range(values: np.ndarray, count: int, role: str) -> None:
    if len(odd := np.flatnonzero((values < 0) | (values >= count))):
        remedy = f"There are {count} classes, so labels run from 0 to {count - 1}."
        raise UserError(f"{role}: the label of image {odd[0]} is {values[odd[0]]}, which is out of range. {remedy}")


def _only_count(names: list[str]) -> bool:
    """As `0`, `1` or MNIST's `0 - zero`, `1 - one` do."""
    return all(name.partition(" - ")[0] == str(position) for position, name in enumerate(names))


def _spellings(names: list[str]) -> list[str]:
    return list(map(str, range(len(names))) if _only_count(names) else map(_spelling, names))


def _spelling(name: str) -> str:
    return plain_number(" ".join(clean_name(name).casefold().split()))


def _listed(names: Iterable[str]) -> str:
    return f"{', '.join(names):.{_MOST_SHOWN}}"
