"""What file names say of related images: the patient in `person1_bacteria_1.jpeg`, or Roboflow's variants."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from capsmodels.common.names import clean_name
from capsmodels.data.splitting.groups import (
    CONDITIONS,
    FEWEST_A_CLASS,
    FEWEST_GROUPS,
    INDIVIDUALS,
    go_together,
    number_groups,
)
from capsmodels.errors import UserError

MOST_PARTS = 8
_FEWEST_REPEATS, _SHARE_OF_REPEATS = 3, 0.02
_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))*\.rf\.[0-9a-z]{16,}")
_GLUED = re.compile(r"^(?![0-9a-f]{6,}$)(\D{0,8}\d{2,})(\D{1,8}\d*)$")  # P017S03 or 017a, but no hash
_NOT_GROUPS = CONDITIONS | {"x", "y", "z"}
_PART = re.compile(r"name part (\d+)")


def variant_of(file: str) -> str:
    """The name of the picture that Roboflow made this file from, or nothing."""
    found = _ROBOFLOW.fullmatch(_stem(file)) if ".rf." in file else None
    return found[1] if found else ""


def parts_of(file: str) -> list[str]:
    """The words and numbers of its name, in a form that tells a patient 17 from a 17th slice."""
    words = [half for word in _words(file) for half in _GLUED.sub(r"\1 \2", word).split()]
    return [
        word if not word.isdigit() else f"{before}{word}" if before in INDIVIDUALS else f"part {position}: {word}"
        for position, (before, word) in enumerate(zip(["", *words], words[:MOST_PARTS], strict=False), start=1)
    ]


def part_with(cell: str, file: str) -> str:
    """The part of its name that a group was taken from, so that the group is known however it is found next time."""
    return next(
        (part for part in parts_of(file) if cell.casefold() in (part, re.sub(r"^(part .*: |\D+)", "", part))), ""
    )


def possible_groups(file: str) -> list[str]:
    """Its parts, but for a bare number at the end, which is more likely a counter."""
    parts = parts_of(file)
    return parts[:-1] if parts and parts[-1].startswith("part ") else parts


def named_part(setting: str, files: Sequence[str], key: str) -> list[str] | None:
    """Each file's value for `name part 2`, or for a regular expression with a group. None for any other setting."""
    if part := _PART.fullmatch(setting.casefold()):
        cells = ["".join(_words(file)[int(part[1]) - 1 : int(part[1])]) for file in files]
    elif "(" in setting:
        try:
            found = [re.search(setting, clean_name(os.path.basename(file))) for file in files]  # noqa: PTH119
        except re.error as error:
            raise UserError(f"{key}: {setting!r} is no regular expression ({error}). Correct it.") from None
        cells = ["_".join(filter(None, each.groups())) if each else "" for each in found]
    else:
        return None
    if not any(cells):
        raise UserError(f"{key}: {setting!r} matches no file name, such as {_stem(files[0])!r}. Correct it.")
    return cells


def likeliest_parts(
    files: Sequence[str], labels: np.ndarray, has_splits: bool = False, notify: Callable[[str], object] = print
) -> list[str] | None:
    """Each file's group, or nothing for a file that has none. None if no part of the names behaves as a group.

    One data set may name its files in several ways, so each way is judged alone: the files whose part at one position
    has one form, such as `person` and a number. A part that calls itself an individual wins, then one that goes with
    the class, and otherwise the first.
    """
    parts, cells, are_individuals = list(map(parts_of, files)), [""] * len(files), False
    forms: dict[tuple[int, str], list[int]] = defaultdict(list)
    for row, own in enumerate(parts):
        for position, part in enumerate(own):
            if form := _form_of(part):
                forms[position, form].append(row)

    def rank(position: int, form: str, rows: list[int]) -> int:
        return _strength([parts[row] for row in rows], position, labels[rows], form in INDIVIDUALS)

    for position, form in sorted(forms, key=lambda key: (-rank(key[0], key[1], forms[key]), key)):
        rows = [row for row in forms[position, form] if not cells[row]]
        if rank(position, form, rows):
            are_individuals |= form in INDIVIDUALS
            for row in rows:
                cells[row] = parts[row][position]
    found = set(cells)  # An original, `img7`, belongs with `aug_1_img7` and `aug_2_img7`.
    cells = [cell or next((part for part in own if part in found), "") for cell, own in zip(cells, parts, strict=True)]
    # Individuals that are too few to split are refused later, but never where the user has made the splits.
    for label in np.unique(labels) if any(cells) and (has_splits or not are_individuals) else ():
        rows = np.flatnonzero(labels == label).tolist()
        sizes = Counter(cells[row] or row for row in rows)
        if len(sizes) < FEWEST_A_CLASS or (not are_individuals and 2 * max(sizes.values()) > len(rows)):
            notify(f"Too many files of one class share a part of their name with {files[rows[0]]} to be split by it.")
            for row in rows:
                cells[row] = ""
    return cells if any(cells) else None


def _form_of(part: str) -> str | None:
    """Such as `person` for `person17`. None for slices and the like, and for mere words, which may be kinds."""
    if numbered := re.fullmatch(r"(\D+|part \d+: )\d+", part):
        return None if numbered[1] in _NOT_GROUPS else numbered[1]
    if part.isalpha():
        return next((part[:end] for end in range(4, len(part)) if part[:end] in INDIVIDUALS), None)
    return "a code"


def _strength(names: list[list[str]], position: int, labels: np.ndarray, is_individual: bool) -> int:
    """Of the evidence that the part at that position is a group. 0 is none."""
    # Variants of one picture have one name, and are no evidence.
    distinct = list({(label, *name): None for label, name in zip(labels.tolist(), names, strict=True)})
    values, classes = [each[1 + position] for each in distinct], np.array([each[0] for each in distinct])
    in_a_class, count = len({(each[0], each[1 + position]) for each in distinct}), len(set(values))
    enough = max(_FEWEST_REPEATS, _SHARE_OF_REPEATS * len(distinct))
    if count < (FEWEST_A_CLASS if is_individual else FEWEST_GROUPS):
        return 0
    if is_individual:
        return 3 if count < len(values) and in_a_class > len(np.unique(classes)) else 0
    if in_a_class < FEWEST_A_CLASS * len(np.unique(classes)) or len(distinct) - in_a_class < enough:
        return 0
    if len(np.unique(classes)) > 1 and go_together(number_groups(values), classes):
        return 2
    # A counter repeats too, as in `pug_7` and `beagle_7`. But it has nothing after it.
    return int(len(distinct) - len({each[: 2 + position] for each in distinct}) >= enough)


def _words(file: str) -> list[str]:
    return re.findall(r"[^\W_]+", variant_of(file) or _stem(file))


def _stem(file: str) -> str:
    return clean_name(os.path.splitext(os.path.basename(file))[0]).casefold()  # noqa: PTH119, PTH122  (they are faster)
