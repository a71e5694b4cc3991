"""The splits that the user made, under whatever names: of folders, of tables, or in a column."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from capsmodels.common.names import as_flag, letters_of, plain_header, plain_value
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED, VAL
from capsmodels.data.splitting.leaks import NONE
from capsmodels.errors import UserError, suggest
from pipeline.data.settings import DataSettings
from pipeline.data.source import find_column, refuse

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
HEADERS = [("split",), ("subset", "partition", "set")]  # Each list wins over those after it.
_GLUED = re.compile(r"(?<=...)(val|sets?|data|images|imgs)$")  # trainval, testset
_FLAG_WORDS = {"is", "in", "for", "use", "set", "split"}  # `is_test` is a split, and `test_result` is not.
_MOST_NAMES = 12

Columns = Mapping[str, Sequence[str]]


def splits_in(name: str) -> set[int]:
    words = (word if word in SPLIT_NAMES else _GLUED.sub("", word) for word in letters_of(name))
    return {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}


def likely_split(name: str) -> int | None:
    """What `seg_train`, `PublicTest` or `val2017` suggests."""
    splits = splits_in(name)
    is_negated = not {"no", "non", "not"}.isdisjoint(letters_of(name))
    return min(splits) if splits and not splits >= {TRAIN, TEST} and not is_negated else None


def how_to_name(names: Iterable[str]) -> str:
    example = ", ".join(f'"{name}": SPLIT' for name in list(names)[:4])
    return (
        f"Say which is which in data.splits, as in {{{example}}}, where SPLIT is train, val, test or unused. "
        f"If these are no splits, set data.columns.split: {NONE}."
    )


class GivenSplits:
    """Reads names with the help of `data.splits`, and notes which of its entries have applied."""

    def __init__(self, settings: DataSettings) -> None:
        self.column, self.are_ignored = settings.columns.split, settings.columns.split == NONE
        self._meanings = {
            plain_value(name): UNUSED if split == "unused" else SPLITS.index(split)
            for name, split in settings.splits.items()
        }
        self.have_applied = False  # Whether a column has given splits.
        self._not_met = {plain_value(name): name for name in settings.splits}

    def is_certain(self, name: str) -> bool:
        return plain_value(name) in self._meanings.keys() | SPLIT_NAMES.keys()

    def of_names(self, names: Iterable[str]) -> dict[str, int]:
        """The split of each name that has one. A name that only suggests a split must be alone in doing so."""
        spellings = {name: plain_value(name) for name in names}
        unset = {plain: likely_split(name) for name, plain in spellings.items() if plain not in self._meanings}
        rivals, found = Counter(unset.values()), {}
        for name, plain in spellings.items():
            self._not_met.pop(plain, None)
            split = self._meanings.get(plain, unset.get(plain))
            if split is not None and (self.is_certain(name) or rivals[split] == 1):
                found[name] = split
        return found

    def in_columns(
        self, columns: Columns, origin: object, place_of: Callable[[int], str]
    ) -> tuple[list[str], np.ndarray] | None:
        """The columns that give the splits, and each row's split. They are known by their names or their values."""
        found = None if self.are_ignored else self._in_columns(columns, origin, place_of)
        self.have_applied |= found is not None
        return found

    def _in_columns(
        self, columns: Columns, origin: object, place_of: Callable[[int], str]
    ) -> tuple[list[str], np.ndarray] | None:
        column = self._named_column(columns, origin)
        flags = {name: columns[name] for name in ([column] if column else columns) if _is_flag(name, columns[name])}
        if flags and not self._is_meant(*flags.values()) and (splits := _from_flags(flags)) is not None:
            return list(flags), splits
        found = [column] if column else [name for name, cells in columns.items() if self._holds_splits(cells)]
        if not (found := found or list(flags)[:1]):
            return None
        readings = [self._read(columns[name], f"{origin}, {name!r}", place_of) for name in found]
        if any((reading != readings[0]).any() for reading in readings):
            both = " and ".join(map(repr, found))
            raise UserError(f"{origin}: {both} could each be the split. Name one in data.columns.split.")
        return found, readings[0]

    def refuse_entries_not_met(self, origin: object) -> None:
        if self._not_met:
            name = next(iter(self._not_met.values()))
            remedy = "Correct the name, or name its column in data.columns.split."
            raise UserError(f"data.splits: {origin} has no split called {name!r}. {remedy}")

    def _named_column(self, columns: Columns, origin: object) -> str | None:
        if self.column is None:
            return next(filter(None, (find_column(columns, names, "split", origin) for names in HEADERS)), None)
        if column := find_column(columns, [plain_header(self.column)], "split", origin):
            return column
        hint = suggest(self.column, columns) if columns else "It has only images and labels."
        raise UserError(f"data.columns.split: {origin} has no column {self.column!r}. {hint:.300}")

    def _is_meant(self, *columns: Sequence[str]) -> bool:
        """Whether `data.splits` is about the values of one of these columns."""
        return bool(self._meanings) and any(self._meanings.keys() <= set(map(plain_value, set(c))) for c in columns)

    def _holds_splits(self, cells: Sequence[str]) -> bool:
        counts = Counter(cells)
        if not 1 < len(counts) <= _MOST_NAMES:
            return False
        named = {name: split for name in counts if (split := likely_split(name)) is not None}
        if self._is_meant(cells) or (len(set(named.values())) > 1 and 2 * sum(counts[n] for n in named) > len(cells)):
            return True
        return any(SPLIT_NAMES.get(plain_value(name), TRAIN) != TRAIN for name in named) and len(counts) <= 3

    def _read(self, cells: Sequence[str], origin: str, place_of: Callable[[int], str]) -> np.ndarray:
        splits = self.of_names(dict.fromkeys(cells))
        unclear = [name for name in dict.fromkeys(cells) if name not in splits]
        causes = (f"the split {name!r} is not one of {', '.join(SPLITS)}" if name else "no split" for name in unclear)
        problems = [f"{place_of(cells.index(name))}: {cause}" for name, cause in zip(unclear, causes, strict=True)]
        refuse(origin, problems, how_to_name(unclear))
        return np.array([splits[cell] for cell in cells])


def _is_flag(name: str, cells: Sequence[str]) -> bool:
    """A column of true and false whose name is about a split and nothing else."""
    others = [word for word in letters_of(name) if word not in _FLAG_WORDS | {"image", "img", "data", "sample"}]
    return len(others) == 1 and likely_split(others[0]) is not None and set(map(as_flag, set(cells))) == {True, False}


def _from_flags(flags: Columns) -> np.ndarray | None:
    """None where they could mean something else: a bare `test` may be a result, and `is_valid` a check of the row."""
    marked = {min(splits_in(name)): np.array(list(map(as_flag, cells))) for name, cells in flags.items()}
    count = np.sum(list(marked.values()), axis=0)
    is_bare = len(flags) == 1 and _FLAG_WORDS.isdisjoint(letters_of(next(iter(flags))))
    if is_bare or len(marked) < len(flags) or count.max() > 1 or (VAL in marked and marked[VAL].mean() >= 0.5):
        return None
    rest = next((split for split in (TRAIN, TEST, VAL) if split not in marked), UNUSED)
    return np.select(list(marked.values()), list(marked), rest)
