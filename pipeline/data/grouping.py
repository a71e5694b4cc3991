"""Gives a source its groups: those that the user names, or else those that the library's rules find."""

from collections.abc import Collection, Sequence

import numpy as np

from capsmodels.common.names import plain_header
from capsmodels.data.splitting.assignment import TRAIN
from capsmodels.data.splitting.file_names import named_part
from capsmodels.data.splitting.groups import FEWEST_GROUPS, lie_within
from capsmodels.data.splitting.leaks import (
    FILE_NAMES,
    NONE,
    Grouping,
    can_be_kept_apart,
    groups_in_two_splits,
    guess_groups,
)
from capsmodels.errors import UserError, suggest
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, find_column, refuse

KEY = "data.columns.group"
HEADERS = [("group",), ("groupid", "patient", "patientid", "subject", "subjectid")]  # Each list wins over the next.


def set_groups(source: Source, settings: DataSettings) -> None:
    """Says what it chose. A choice that the user did not make goes into the report too."""
    if settings.columns.group == NONE:
        source.groups = None
        return
    grouping = _named(source, settings) if settings.columns.group else _found(source, settings)
    if grouping is None:
        if source.groups is None and (shown := ", ".join(source.columns | source.subfolders)):
            print(f"No groups. If images are related, name their column in {KEY}: {shown:.200}")
        return
    if not grouping.is_guess and grouping.name in source.columns and "" in grouping.cells:
        blank = (source.place_of(row) for row, cell in enumerate(grouping.cells) if not cell)
        problems = [*source.problems, *(f"{place}: no group in {grouping.name!r}" for place in blank)]
        refuse(settings.location, problems, f"Fill it in, or set {KEY}: {NONE}.")
    source.grouping, source.groups, choice = grouping, grouping.numbers, grouping.explanation(KEY)
    (source.warnings.append if grouping.is_guess else print)(choice)
    source.remedies.append(choice)
    if not (settings.folds or grouping.is_guess) and (
        divided := groups_in_two_splits(grouping, source.splits, source.place_of)
    ):
        refuse(settings.location, [*source.problems, *divided], choice)


def usual_column(columns: Collection[str], origin: object) -> str | None:
    """The one whose name alone makes it the group."""
    found = (find_column(columns, [*names, *(f"{name}s" for name in names)], "group", origin) for names in HEADERS)
    return next(filter(None, found), None)


def _named(source: Source, settings: DataSettings) -> Grouping | None:
    named, candidates = str(settings.columns.group), source.columns | source.subfolders
    if column := find_column(candidates, [plain_header(named)], "group", settings.location):
        return Grouping(column, candidates[column], False)
    if source.has_files and (cells := named_part(named, source.files, KEY)):
        return Grouping(FILE_NAMES, cells, False)
    if source.groups is not None and settings.is_plugin:  # A plugin may have read it.
        return None
    valid = [*candidates, *(["name part 1"] if source.has_files else [])]
    hint = suggest(named, [*valid, NONE]) if valid else "It has only images and labels, so remove it."
    raise UserError(f"{KEY}: {settings.name} has no column or subfolder {named!r}. {hint:.300}")


def _found(source: Source, settings: DataSettings) -> Grouping | None:
    """A column `group` may hold cohorts or batches, so it is weighed against the other candidates."""
    if source.groups is not None:
        return None
    columns, origin = dict(source.columns), settings.location
    splits = np.full(len(source.labels), TRAIN) if settings.folds else source.splits
    column, doubted = usual_column(columns, origin), None
    if column and plain_header(column).startswith("group"):
        doubted = Grouping(column, columns.pop(column), False)
        column = usual_column(columns, origin)
    if doubted and not 1 < len(_values(doubted.cells)) < FEWEST_GROUPS:
        return _wider_of(doubted, Grouping(column, columns[column], False), origin) if column else doubted
    found = Grouping(column, columns[column], False) if column else _guessed(source, columns, splits)
    if doubted is None:
        return found
    values = _values(doubted.cells)
    few = f"{doubted.name!r} has only the values {', '.join(map(repr, values)):.200}"
    are_words = not any(map(str.isdigit, "".join(values)))
    if found or (are_words and not can_be_kept_apart(doubted.numbers, splits, source.labels)):
        source.warnings.append(f"{few}, so it is not taken for the group. If it is, name it in {KEY}.")
        return found
    if are_words and (splits == TRAIN).all():
        raise UserError(
            f"{origin}: {few}. If each must stay in one split, set {KEY}: {doubted.name}. If they are cohorts, set it "
            f"to the column of the individuals, or to {NONE}."
        )
    return doubted


def _wider_of(first: Grouping, second: Grouping, origin: object) -> Grouping:
    for wider, other in ((first, second), (second, first)):
        if lie_within(other.numbers, wider.numbers):
            return wider
    raise UserError(
        f"{origin}: {first.name!r} and {second.name!r} could each be the group, and neither lies within the other. "
        f"Set {KEY} to one of them."
    )


def _values(cells: Sequence[str]) -> list[str]:
    return sorted({cell.casefold() for cell in cells})


def _guessed(source: Source, columns: dict[str, list[str]], splits: np.ndarray) -> Grouping | None:
    """The folders in a table's paths may be anything, so they are judged as its columns are."""
    files = source.files if source.has_files else []
    facts = columns, source.subfolders, files, source.labels, splits
    return guess_groups(*facts, KEY, source.warnings.append, folders_may_be_anything=bool(source.table))
