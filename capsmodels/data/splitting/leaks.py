"""Which images are related, and what happens where the user's own splits part them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED, VAL
from capsmodels.data.splitting.file_names import likeliest_parts, part_with, variant_of
from capsmodels.data.splitting.groups import MISSING, Columns, likeliest_columns, likeliest_subfolders, number_groups
from capsmodels.errors import UserError

NONE = "none"  # For a column or a group: there is none, so none is looked for.
FILE_NAMES = "a part of the file name"

Copies = Literal["similar", "identical", "ignore"]


class Grouping(NamedTuple):
    name: str  # of a column, or of a level of subfolders, or FILE_NAMES
    cells: Sequence[str]  # An image with an empty one is a group of its own.
    is_guess: bool

    @property
    def numbers(self) -> np.ndarray:
        return number_groups(self.cells)

    def explanation(self, key: str, effect: str = "stay in one split") -> str:
        shared = self.name if self.name == FILE_NAMES else repr(self.name)
        return (
            f"Images that share {shared}, such as {next(filter(None, self.cells), '')!r}, {effect}. To change "
            f"that, set {key} to another column, subfolder or part of the name, or to {NONE}."
        )


def guess_groups(
    columns: Columns,
    folders: Columns,
    files: Sequence[str],
    labels: np.ndarray,
    splits: np.ndarray,
    key: str,
    notify: Callable[[str], object],
    folders_may_be_anything: bool = False,
) -> Grouping | None:
    """The likeliest column, or else level of folders, or else part of the file names, that `splits` do not refute."""

    def is_refuted(name: str, cells: Sequence[str]) -> bool:
        if can_be_kept_apart(number_groups(cells, MISSING), splits, labels):
            return False
        shared = name if name == FILE_NAMES else repr(name)
        notify(
            f"Most images share {shared} with images of another of your splits, so it is not taken for the group. If "
            f"it marks patients or objects, your splits leak and the scores are too high: name it in {key}."
        )
        return True

    left = {**columns, **folders}
    while True:
        own, levels = ({name: left[name] for name in each if name in left} for each in (columns, folders))
        names = likeliest_columns(own, labels, levels if folders_may_be_anything else {})
        names = names or ([] if folders_may_be_anything else likeliest_subfolders(levels, labels))
        if not (refuted := [name for name in names if is_refuted(name, left[name])]):
            break
        left = {name: cells for name, cells in left.items() if name not in refuted}
    if len(names) > 1:
        raise UserError(
            f"{' and '.join(map(repr, names))} could each be the group, whose images must stay in one split. "
            f"Set {key} to one of them, or to {NONE}."
        )
    if names:
        return Grouping(names[0], ["" if cell.casefold() in MISSING else cell for cell in left[names[0]]], True)
    parts = likeliest_parts(files, labels, len(np.unique(splits)) > 1, notify) if len(files) else None
    return Grouping(FILE_NAMES, parts, True) if parts and not is_refuted(FILE_NAMES, parts) else None


def can_be_kept_apart(groups: np.ndarray, splits: np.ndarray, labels: np.ndarray) -> bool:
    """Whether half of each class's training images, and half of the validation images, have no relative later on."""
    kept = _latest(splits, groups) == splits
    parts = [splits == VAL, *((splits == TRAIN) & (labels == label) for label in np.unique(labels))]
    return kept.all().item() or all(2 * kept[part].sum() >= part.sum() for part in parts)


def leaking(splits: np.ndarray, related: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """For the test split and then the validation split, which stay whole: the earlier images with a relative in it."""
    latest = _latest(splits, related)
    for later in (TEST, VAL):
        if (found := (latest == later) & (splits != UNUSED) & (splits < later)).any():
            yield SPLITS[later], found


def groups_in_two_splits(grouping: Grouping, splits: np.ndarray, place_of: Callable[[int], str]) -> list[str]:
    firsts: dict[int, dict[int, int]] = defaultdict(dict)
    for row, (group, split) in enumerate(zip(grouping.numbers.tolist(), splits.tolist(), strict=True)):
        firsts[group].setdefault(split, row)
    return [
        f"group {grouping.cells[min(own.values())].casefold()!r} is in "
        + " and ".join(f"{SPLITS[split]} ({place_of(row)})" for split, row in own.items())
        + ". A group must stay in one split."
        for own in firsts.values()
        if len(own) > 1
    ]


def variant_names(files: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Equal for the variants that Roboflow made of one picture. Two classes may each have had a picture of one name."""
    return [f"{name}/{own}" if (own := variant_of(file)) else "" for file, name in zip(files, classes, strict=True)]


def names_of_relatives(grouping: Grouping | None, files: Sequence[str], classes: Sequence[str]) -> list[Sequence[str]]:
    """Columns of the names by which a model remembers its groups, and the pictures that it has seen variants of."""
    columns = [variant_names(files, classes), *([grouping.cells] if grouping else [])]
    if grouping and grouping.name == FILE_NAMES and not grouping.is_guess:
        columns.append(list(map(part_with, grouping.cells, files)))
    return columns


def find_copies(
    copies: Copies, signatures: np.ndarray, thumbnails: np.ndarray | None, sides: np.ndarray, variants: Sequence[str]
) -> np.ndarray:
    """A number for each image, shared by its copies. Only pictures have `thumbnails`."""
    from capsmodels.data.splitting.copies import joined, number_copies  # It takes SciPy, which is slow to import.

    numbers = number_copies(signatures, thumbnails if copies == "similar" else None, sides)
    return joined(numbers, number_groups(variants)) if copies == "similar" and any(variants) else numbers


def _latest(splits: np.ndarray, related: np.ndarray) -> np.ndarray:
    latest = np.full(related.max() + 1, UNUSED)
    np.maximum.at(latest, related, splits)
    return latest[related]
