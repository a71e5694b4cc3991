"""A table of images and labels, or one for each split. An image is a path, a bare id, or pixels in the table."""

import math
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsmodels.common.names import as_flag, clean_name, letters_of, plain_header
from capsmodels.data.layout import Axes
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED
from capsmodels.data.splitting.groups import subfolder_columns
from capsmodels.errors import UserError
from pipeline.data.arrays import as_images
from pipeline.data.given_splits import HEADERS, GivenSplits, how_to_name, likely_split
from pipeline.data.grouping import usual_column
from pipeline.data.locating import locate
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, number_classes, refuse
from pipeline.data.table import FEWEST_PIXELS, CsvTable

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_OF_PICTURES = re.compile(r"pix|im(a?g)|\dx\d", re.IGNORECASE)  # A header such as `0` may be a signal's too.
_PIXEL_CELL = re.compile(rf"\[?(?:-?\d[\d.e+-]*[ ,;]+){{{FEWEST_PIXELS - 1}}}-?\d")


class ListedImage(NamedTuple):
    place: str  # "line 7", after the table's name if there are several.
    image: str | np.ndarray  # A file, or pixels [C, H, W].
    label: str
    split: int
    others: dict[str, str]


def load(settings: DataSettings) -> Source:
    location, given = settings.location, GivenSplits(settings)
    tables, warnings = _find_tables(location, given)
    rows: list[ListedImage] = []
    problems: list[str] = []
    for path, split in tables.items():
        table, prefix = CsvTable(path, settings.columns), f"{path.relative_to(location)}, " if len(tables) > 1 else ""
        rows += _read_rows(table, split, prefix, given, settings)
        problems += [prefix + problem for problem in table.problems]
    if len({np.shape(row.image) for row in rows}) > 1:
        raise UserError(f"{location}: the tables must agree on the form of an image.")
    are_files = isinstance(rows[0].image, str)
    if are_files:
        rows = _without_repeats(rows, problems, warnings, settings)
    numbers = number_classes((row.label for row in rows), location)
    source = Source(
        images=[str(row.image) for row in rows] if are_files else np.stack([row.image for row in rows]),
        labels=np.array([numbers[row.label] for row in rows]),
        class_names=list(numbers),
        splits=np.array([row.split for row in rows]),
        folder=location if location.is_dir() else None,
        table=next(iter(tables)),
        problems=problems,
        warnings=warnings,
        columns=_columns(rows),
        names=None if are_files else [row.place for row in rows],
        lines=[row.place for row in rows],
        keep_size=False,
        layout=None if are_files else "NCHW",
    )
    if are_files:
        _read_folders(source, given)
    given.refuse_entries_not_met(location)
    return source.subset(source.splits != UNUSED) if UNUSED in source.splits else source


def _columns(rows: list[ListedImage]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for row in rows for name in row.others)
    return {name: [row.others.get(name, "") for row in rows] for name in names}


def _read_folders(source: Source, given: GivenSplits) -> None:
    """The folders in the paths may be groups, or the splits of a table that gives none."""
    folders = [sys.intern(file.rpartition(os.sep)[0]) for file in source.images]
    whole = {folder: os.path.abspath(folder) for folder in set(folders)}  # noqa: PTH100  (it follows no link)
    shared = os.path.commonpath(list(whole.values()))
    source.subfolders = subfolder_columns([whole[folder][len(shared) :].lstrip(os.sep) for folder in folders])
    has_none = (source.splits == TRAIN).all() and not given.have_applied
    if has_none and (found := given.in_columns(source.subfolders, source.table, source.place_of)):
        names, source.splits = found
        print(f"{source.table}: split from the paths' {names[0]}")


def _find_tables(location: Path, given: GivenSplits) -> tuple[dict[Path, int], list[str]]:
    """Each table with the split of its rows, and a warning of those that are not used."""
    if not location.exists():
        raise UserError(f"data.path: {location.absolute()} does not exist. Give a table, or the folder that holds one.")
    if location.suffix.lower() in _WORKBOOKS:
        raise UserError(f"data.path: {location} is a workbook. Save its sheet as CSV.")
    if not location.is_dir():
        return {location: TRAIN}, []
    names = {path: path.stem for path in _tables_in(location, "")}
    if len(names) == 1:
        return dict.fromkeys(names, TRAIN), []
    names = names or {path: path.parent.name for path in _tables_in(location, "[!.]*/")}
    splits = given.of_names(names.values())
    unclear = [name for name in names.values() if name not in splits]
    tables = {path: splits[name] for path, name in names.items() if splits.get(name, UNUSED) != UNUSED}
    held = f"several tables ({', '.join(str(path.relative_to(location)) for path in names)})"
    is_one_a_folder = len({path.parent / names[path] for path in tables}) == len(tables)
    if any(likely_split(name) is not None for name in unclear) or (
        unclear and tables and not {TRAIN, TEST} <= set(tables.values())
    ):
        raise UserError(
            f"data.path: {location} holds {held}. Set data.path to the table itself. Or: {how_to_name(unclear)}"
        )
    if TRAIN not in tables.values() or not is_one_a_folder:
        raise UserError(
            f"data.path: {location} holds {held if names else 'no .csv or .tsv file'}. Set data.path to the table "
            "itself, or keep one table for each split: train.csv, val.csv, test.csv."
        )
    warnings = [f"Passed over {path}: its name gives no split." for path, name in names.items() if name in unclear]
    ordered = sorted(tables, key=tables.__getitem__)
    return {path: TRAIN if given.are_ignored else tables[path] for path in ordered}, warnings


def _tables_in(folder: Path, below: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"{below}[!.~]*") if path.suffix.lower() in (".csv", ".tsv"))


def _read_rows(
    table: CsvTable, table_split: int, prefix: str, given: GivenSplits, settings: DataSettings
) -> list[ListedImage]:
    """The sound rows. The faults of the others go to `table.problems`."""
    if "label" not in table.columns and not table.class_columns:
        table.class_columns = _class_columns(table, table_split, settings)
    rows, others = [], table.other_columns()
    in_cell = None  # Whether the images' column holds pixels. The first row tells.
    for line, cells in table.rows():
        own = {role: cells[at] for role, at in table.columns.items()}
        try:
            if blank := ["image" if role == "path" else role for role, cell in own.items() if not cell]:
                raise ValueError(f"no {' and no '.join(blank)}")
            if in_cell is None:
                in_cell = bool(_PIXEL_CELL.match(own.get("path", "")))
            image = _pixels(table, cells) if in_cell or table.pixel_columns else own["path"]
            label = sys.intern(clean_name(own.get("label") or _marked_class(table, cells)))
        except ValueError as problem:
            table.problems.append(f"line {line}: {problem}")
            continue
        kept = {name: sys.intern(clean_name(cells[at])) for name, at in others.items()}
        rows.append(ListedImage(f"{prefix}line {line}", image, label, table_split, kept))
    if not rows:
        refuse(table.path, table.problems or ["the table has a header and no rows."])
    split_columns: list[str] = []
    if found := given.in_columns(_columns(rows), table.path, [row.place for row in rows].__getitem__):
        split_columns = found[0]
        rows = _with_splits(rows, *found, table)
    if table.pixel_columns or in_cell:
        rows = _shaped(rows, table, settings)
    else:
        rows = _located(rows, table, bool(prefix or split_columns) and not given.are_ignored, settings)
    print(f"{table.path}: {'; '.join(_how_read(table, rows[0], split_columns, is_one_of_several=bool(prefix)))}")
    return rows


def _with_splits(rows: list[ListedImage], columns: list[str], splits: np.ndarray, table: CsvTable) -> list[ListedImage]:
    kept = []
    for row, split in zip(rows, splits.tolist(), strict=True):
        cells = [row.others.pop(name) for name in columns]
        if row.split not in (TRAIN, split) and split != UNUSED:
            refuse(table.path, [f"{row.place}: the split {cells[0]!r} contradicts the table's name"])
        if split != UNUSED:
            kept.append(row._replace(split=split))
    if not kept:
        raise UserError(f"data.splits: it leaves every row of {table.path} unused.")
    return kept


def _how_read(table: CsvTable, first: ListedImage, split_columns: list[str], is_one_of_several: bool) -> Iterator[str]:
    origins = {role: f"column {table.header[at]!r}" for role, at in table.columns.items()}
    images = origins.pop("path", f"{len(table.pixel_columns):,} columns")
    if isinstance(first.image, str):
        yield f"path from {images}, such as {first.image}"
    else:
        yield f"pixels of {'×'.join(map(str, first.image.shape))} from {images}"
    if table.class_columns:
        yield f"label from one column a class ({', '.join(table.header[at] for at in table.class_columns):.200})"
    yield from (f"{role} from {origin}" for role, origin in origins.items())
    if split_columns:
        yield f"split from column {' and '.join(map(repr, split_columns))}"
    elif is_one_of_several:
        yield f"all {SPLITS[first.split]}"


def _class_columns(table: CsvTable, table_split: int, settings: DataSettings) -> list[int]:
    """The columns of 0 and 1, in a table that has no column of labels."""
    others, named = table.other_columns(), (settings.columns.group, settings.columns.split)
    taken = {plain_header(name) for name in (*named, usual_column(others, table.path)) if name}.union(*HEADERS)
    counts = {
        at: Counter[bool | None]()
        for name, at in others.items()
        if plain_header(name) not in taken and not (letters_of(name)[:1] == ["is"] and likely_split(name) is not None)
    }
    rows = 0
    for _, cells in table.rows():
        rows += 1
        for at, marks in counts.items():
            marks[as_flag(cells[at])] += 1
    table.problems.clear()  # The rows are read again.
    found = [at for at, marks in counts.items() if not marks[None]]
    if sum(counts[at][True] for at in found) < rows:  # Take in a column with a few bad cells, to name their rows.
        found = [at for at, marks in counts.items() if at in found or marks[True] > marks[None]]
    if settings.columns.label or len(found) < 2 or not any(counts[at][True] for at in found):
        hint = "" if table_split == TRAIN else " If it has no labels, set data.path to the training table."
        raise UserError(f"{table.no_label()}{hint}")
    return found


def _marked_class(table: CsvTable, cells: list[str]) -> str:
    marks = {table.header[at]: as_flag(cells[at]) for at in table.class_columns}
    if unclear := [name for name, mark in marks.items() if mark is None]:
        raise ValueError(f"the column {unclear[0]!r} holds neither 0 nor 1")
    marked = [name for name, mark in marks.items() if mark]
    if len(marked) != 1:
        raise ValueError(
            f"{' and '.join(map(repr, marked)) or 'none of the classes'} {'are' if marked else 'is'} marked, and an "
            "image needs exactly one. If other columns hold the classes, list them in data.columns.label."
        )
    return marked[0]


def _pixels(table: CsvTable, cells: list[str]) -> np.ndarray:
    if table.pixel_columns:
        numbers = [cells[at] for at in table.pixel_columns]
        if table.delimiter != ",":
            numbers = [number.replace(",", ".") for number in numbers]
    else:
        numbers = re.sub(r"[,;\[\]]", " ", cells[table.columns["path"]]).split()
    try:
        return np.array(numbers, np.float32)
    except ValueError:
        raise ValueError("a pixel is blank or not a number") from None


def _shaped(rows: list[ListedImage], table: CsvTable, settings: DataSettings) -> list[ListedImage]:
    ((usual, _),) = Counter(len(row.image) for row in rows).most_common(1)
    odd = [
        f"{row.place}: {len(row.image)} pixels, where most rows have {usual}" for row in rows if len(row.image) != usual
    ]
    refuse(table.path, odd, "A spreadsheet cuts a cell short at 32,767 characters.")
    header = table.header[table.pixel_columns[0] if table.pixel_columns else table.columns["path"]]
    are_squares = math.isqrt(usual) ** 2 == usual and _OF_PICTURES.search(header)
    axes = Axes("NHW" if are_squares else None)
    images, _ = as_images(np.stack([row.image for row in rows]), settings, str(table.path), axes)
    return [row._replace(image=image) for row, image in zip(rows, images, strict=True)]


def _located(rows: list[ListedImage], table: CsvTable, has_splits: bool, settings: DataSettings) -> list[ListedImage]:
    base = table.path.parent / Path((settings.image_folder or "").replace("\\", "/")).expanduser()
    if not base.is_dir():
        raise UserError(f"data.image_folder: {base.absolute()} is not a folder.")
    splits = [row.split if has_splits else None for row in rows]
    found = list(zip(rows, locate([str(row.image) for row in rows], splits, base), strict=True))
    refuse(
        table.path,
        [
            f"{row.place}: {row.image!r} could be {' or '.join(map(repr, files[:3]))}"
            for row, files in found
            if files[1:]
        ],
        "Give whole paths, or set data.image_folder to the folder that has only the images.",
    )
    cells: dict[str, set[str]] = defaultdict(set)
    for row, (file,) in found:
        if re.match(r"[/\\]|\w+:", str(row.image)):  # Perhaps another machine's path, found by its end.
            cells[file].add(str(row.image))
    shared = [f"{' and '.join(sorted(own)[:3])}: each could be {file}" for file, own in cells.items() if len(own) > 1]
    refuse(table.path, shared, "Copy the images with their folders, or give paths from the table's folder.")
    return [row._replace(image=file) for row, (file,) in found]


def _without_repeats(
    rows: list[ListedImage], problems: list[str], warnings: list[str], settings: DataSettings
) -> list[ListedImage]:
    group = settings.columns.group or usual_column(rows[0].others, settings.location) or ""

    def meaning(row: ListedImage) -> tuple[str, int, str]:
        return row.label, row.split, row.others.get(group, "").casefold()

    firsts: dict[str, ListedImage] = {}
    repeats = []
    for row in rows:
        first = firsts.setdefault(str(row.image), row)
        if meaning(first) != meaning(row):
            problems.append(f"{row.place}: {row.image!r} has another label, split or group on {first.place}")
        elif first is not row:
            repeats.append(row.place)
    if repeats:
        warnings.append(f"{len(repeats):,} rows repeat an earlier one and count once, such as {repeats[0]}.")
    return list(firsts.values())
