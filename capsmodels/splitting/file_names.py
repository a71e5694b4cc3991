"""What file names say of related images: the patient in `person1_bacteria_1.jpeg`, or Roboflow's variants."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from capsmodels.errors import UserError
from capsmodels.names import clean_name
from capsmodels.splitting.groups import FEWEST_A_CLASS, FEWEST_GROUPS, INDIVIDUALS, go_together, number_groups

MOST_PARTS = 8
_FEWEST_REPEATS, _SHARE_OF_REPEATS = 3, 0.02
_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))*\.rf\.[0-9a-z]{16,}")
_PART = re.compile(r"name part (\d+)")


def variant_of(file: str) -> str:
    """The name of the picture that Roboflow made this file from, or nothing."""
    found = _ROBOFLOW.fullmatch(_stem(file)) if ".rf." in file else None
    return found[1] if found else ""


def parts_of(file: str) -> list[str]:
    """The words and numbers of its name, in a form that tells a patient 17 from a 17th slice."""
    words = re.findall(r"[^\W_]+", variant_of(file) or _stem(file))[:MOST_PARTS]
    return [
        word if not word.isdigit() else f"{before}{word}" if before in INDIVIDUALS else f"part {position}: {word}"
        for position, (before, word) in enumerate(zip(["", *words], words, strict=False), start=1)
    ]


def possible_groups(file: str) -> list[str]:
    """Its parts, but for a bare number at the end, which is more likely a counter."""
    parts = parts_of(file)
    return parts[:-1] if parts and parts[-1].startswith("part ") else parts


def named_part(setting: str, files: Sequence[str], key: str) -> list[str] | None:
    """Each file's value for `name part 2`, or for a regular expression with a group. None for any other setting."""
    if part := _PART.fullmatch(setting.casefold()):
        cells = ["".join(parts_of(file)[int(part[1]) - 1 : int(part[1])]) for file in files]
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


def likeliest_parts(files: Sequence[str], labels: np.ndarray) -> list[str] | None:
    """Each file's group, or nothing for a file that has none. None if no part of the names behaves as a group.

    One data set may name its files in several ways, so each way is judged alone: the files whose part at one position
    has one form, such as `person` and a number. A part that calls itself an individual wins, and otherwise the first.
    """
    parts, cells = list(map(parts_of, files)), [""] * len(files)
    forms: dict[tuple[int, str], list[int]] = defaultdict(list)
    for row, own in enumerate(parts):
        for position, part in enumerate(own):
            if numbered := re.fullmatch(r"(\D*|part \d+: )\d+", part):
                forms[position, numbered[1]].append(row)
            elif not part.isalpha():  # A code of letters and digits. Mere words are more likely kinds.
                forms[position, "?"].append(row)
    for (position, form), rows in sorted(forms.items(), key=lambda item: (item[0][1] not in INDIVIDUALS, item[0])):
        rows = [row for row in rows if not cells[row]]
        if _is_a_group([parts[row] for row in rows], position, labels[rows], form in INDIVIDUALS):
            for row in rows:
                cells[row] = parts[row][position]
    groups = number_groups(cells)
    for label in np.unique(labels) if any(cells) else ():
        sizes = Counter(groups[labels == label].tolist())
        if len(sizes) < FEWEST_A_CLASS or 2 * max(sizes.values()) > sizes.total():  # It could not be split by them.
            return None
    return cells if any(cells) else None


def _is_a_group(names: list[list[str]], position: int, labels: np.ndarray, is_individual: bool) -> bool:
    # Variants of one picture have one name, and are no evidence.
    distinct = list({(label, *name): None for label, name in zip(labels.tolist(), names, strict=True)})
    values = [each[1 + position] for each in distinct]
    in_a_class = len({(each[0], each[1 + position]) for each in distinct})
    fewest = FEWEST_A_CLASS if is_individual else FEWEST_GROUPS
    enough = max(_FEWEST_REPEATS, _SHARE_OF_REPEATS * len(distinct))
    if len(set(values)) < fewest or in_a_class < FEWEST_A_CLASS * len(np.unique(labels)):
        return False
    if is_individual:
        return len(set(values)) < len(values)
    # A counter repeats too, as in `pug_7` and `beagle_7`. But it has nothing after it, and says nothing of the class.
    if len(distinct) - len({each[: 2 + position] for each in distinct}) >= enough:
        return True
    classes = np.array([each[0] for each in distinct])
    is_evidence = len(distinct) - in_a_class >= enough and len(np.unique(classes)) > 1
    return is_evidence and go_together(number_groups(values), classes)


def _stem(file: str) -> str:
    return clean_name(os.path.splitext(os.path.basename(file))[0]).casefold()  # noqa: PTH119, PTH122  (they are faster)
