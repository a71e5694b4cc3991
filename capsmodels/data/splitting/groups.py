"""Which column or subfolder says that images are related, so that they stay in one split.

A group, such as a patient, is one of many, and its images tend to share their label and their other columns. Age, sex
and site also repeat, so a column is judged by its values and by its name together.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsmodels.common.names import clean_name, letters_of

FEWEST_GROUPS, FEWEST_A_CLASS = 8, 3  # Fewer cannot be split by.
AGREEMENT = 0.7  # Cohen's kappa, between two rows with one value.
CHANCE = 1e-3
MISSING = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-", "-1"}
_ID_WORDS = {"id", "ids", "uid", "uuid", "identifier", "no", "nr", "num", "number"}
INDIVIDUALS = {"patient", "subject", "person", "participant", "individual", "animal", "plant", "object", "writer"}
INDIVIDUALS |= {"case", "lesion", "slide", "specimen", "study", "series", "exam", "video", "group", "user", "donor"}
CONDITIONS = {"age", "sex", "gender", "site", "location", "localization", "region", "country", "city", "hospital"}
CONDITIONS |= {"centre", "center", "clinic", "method", "scanner", "device", "camera", "annotator", "rater", "reader"}
CONDITIONS |= {"width", "height", "size", "weight", "year", "angle", "view", "frame", "slice", "fold", "score"}
CONDITIONS |= {"type", "subtype", "class", "subclass", "category", "label", "diagnosis", "species", "breed"}

Columns = Mapping[str, Sequence[str]]


def number_groups(cells: Sequence[str], missing: Collection[str] = ("",)) -> np.ndarray:
    """A row with no value is a group of its own."""
    numbers: dict[str | int, int] = {}
    keys = (row if cell.casefold() in missing else cell.casefold() for row, cell in enumerate(cells))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


@dataclass(frozen=True)
class _Candidate:
    name: str
    groups: np.ndarray
    is_individual: bool  # Its name, or the start of its values, is a word such as `lesion`.
    is_identifier: bool  # That, or its name ends in `id`, or its values are codes.
    shares_label: bool

    def lies_within(self, other: "_Candidate") -> bool:
        return lie_within(self.groups, other.groups)


def lie_within(groups: np.ndarray, wider: np.ndarray) -> bool:
    return bool(np.unique(np.stack([groups, wider]), axis=1).shape[1] == groups.max() + 1)


def likeliest_columns(columns: Columns, labels: np.ndarray, folders: Columns) -> list[str]:
    """The column or level of `folders` that is the group. Of nested ones it is the widest; several are a tie."""
    judged = [_judge(name, cells, labels, columns, name in folders) for name, cells in {**columns, **folders}.items()]
    found = [each for each in judged if each]
    found = [each for each in found if each.is_identifier] or found
    widest: list[_Candidate] = []
    for each in found:
        if not any(map(each.lies_within, widest)):
            widest = [other for other in widest if not other.lies_within(each)] + [each]
    best = max(((each.is_individual, each.shares_label) for each in widest), default=None)
    return [each.name for each in widest if (each.is_individual, each.shares_label) == best]


def _judge(name: str, cells: Sequence[str], labels: np.ndarray, columns: Columns, is_folder: bool) -> _Candidate | None:
    known = np.array([cell.casefold() not in MISSING for cell in cells])
    values = {cell.casefold() for cell in cells} - MISSING
    if not FEWEST_A_CLASS <= len(values) < known.sum():
        return None
    shape, count = Counter(re.sub(r"\d+", "0", value) for value in values).most_common(1)[0]
    prefix = letters_of(shape) if count >= 0.9 * len(values) else []
    words = [] if is_folder else letters_of(name)
    subject = [word.removesuffix("id") if word[:-2] in INDIVIDUALS else word for word in words if word not in _ID_WORDS]
    is_named_id = not _ID_WORDS.isdisjoint(words[:1] + words[-1:])
    is_individual = not INDIVIDUALS.isdisjoint(subject[-1:] + prefix[:1])
    if not CONDITIONS.isdisjoint(subject[-1:] if is_named_id or is_individual else subject + prefix[:1]):
        return None
    are_codes = (bool(prefix) and shape[0].isalpha()) or all(re.fullmatch(r"(?=.*\d)\S{12,}", each) for each in values)
    is_identifier = is_individual or is_named_id or (are_codes and not is_folder)

    groups = number_groups(cells, MISSING)
    shares_label = go_together(groups[known], labels[known])
    a_class, are_many = _values_a_class(groups[known], labels[known]), len(values) >= FEWEST_GROUPS
    if is_identifier:
        is_group = a_class >= FEWEST_A_CLASS and (are_many or shares_label or is_individual)
    else:
        # A few words for each class are more likely its kinds than its individuals.
        fewest = FEWEST_A_CLASS if any(map(str.isdigit, shape)) else FEWEST_GROUPS
        others = (number_groups(own, set())[known] for other, own in columns.items() if other != name)
        is_group = a_class >= fewest and are_many and not _are_fractions(values)
        is_group = is_group and (shares_label or sum(go_together(groups[known], own) for own in others) >= 2)
    return _Candidate(name, groups, is_individual, is_identifier, shares_label) if is_group else None


def _are_fractions(values: set[str]) -> bool:
    """Measurements, that is. A spreadsheet may write a whole number as `1,037`, `1.037`, `7.0` or `1.037e3`."""
    if all(re.fullmatch(r"\d{1,3}|[1-9]\d{0,2}([.,]\d{3})+", value) for value in values):
        return False
    try:
        return any(float(value.replace(",", ".")) % 1 > 0 for value in values)
    except ValueError:
        return False


def _values_a_class(groups: np.ndarray, labels: np.ndarray) -> float:
    return np.unique(np.stack([groups, labels]), axis=1).shape[1] / len(np.unique(labels))


def go_together(groups: np.ndarray, values: np.ndarray) -> bool:
    """Whether two rows of one group nearly always have the same value, more often than chance would have it."""
    (group_of_pair, _), counts = np.unique(np.stack([groups, values]), axis=1, return_counts=True)
    repeats = len(groups) - len(np.unique(groups))
    # Each group counts once for each of its rows after the first.
    agreement = (counts * (counts - 1) / np.bincount(groups)[group_of_pair]).sum() / repeats
    by_chance = np.square(np.bincount(values) / len(values)).sum()
    return bool(by_chance**repeats < CHANCE and agreement - by_chance >= AGREEMENT * (1 - by_chance))


def subfolder_columns(folders: Sequence[str]) -> dict[str, list[str]]:
    """From each image's folder, given as a relative path: `subfolder 1`, `subfolder 2` and so on."""
    parts = {folder: [clean_name(part) for part in Path(folder).parts] for folder in set(folders)}
    return {
        f"subfolder {level + 1}": ["".join(parts[folder][level : level + 1]) for folder in folders]
        for level in range(max(map(len, parts.values()), default=0))
    }


def likeliest_subfolders(folders: Columns, labels: np.ndarray) -> list[str]:
    """The first level below the classes that has enough folders to split by. One name is one group in any class."""
    levels = []
    for name, cells in folders.items():
        if not (inside := np.array(list(map(bool, cells)))).any():
            break
        groups, own = number_groups(cells)[inside], labels[inside]
        names = set(cells) - {""}
        classes = np.unique(np.stack([groups, own]), axis=1)[1]
        a_class = np.bincount(classes, minlength=labels.max() + 1)
        # `40X/` and `2024/` recur in every class. A few slides do not, and a few patients say what they are.
        are_own = len(classes) < 1.5 * len(names) or not INDIVIDUALS.isdisjoint(letters_of(min(names)))
        are_enough = len(names) >= FEWEST_GROUPS or (are_own and a_class.min() >= FEWEST_A_CLASS)
        if are_enough and len(names) < inside.sum() and _values_a_class(groups, own) >= FEWEST_A_CLASS:
            levels.append(name)
            # A few words for each class may be its kinds, with the individuals below them.
            if levels[1:] or a_class.max() >= FEWEST_GROUPS or any(map(str.isdigit, "".join(names))):
                break
    return levels
