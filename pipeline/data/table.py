"""Rows of a table as people save them: any usual encoding and delimiter, with a title or blank rows."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from capsmodels.common.names import plain_header
from capsmodels.errors import UserError
from pipeline.data.settings import Columns
from pipeline.settings.text import read_text

# A header is compared without its case, spaces and punctuation. Each list of names wins over those after it.
_PATHS = ("file", "filename", "filepath", "image", "imagepath", "imagefile", "imagename", "img", "imgpath")
_IDS = ("imageid", "imgid", "fileid", "idcode")
HEADERS = {
    "path": [("path",), _PATHS, ("pixels",), _IDS, ("id",)],
    "label": [("label",), ("class", "classname", "category", "target", "labels", "diagnosis")],
}
MAX_LINE = 1 << 20
FEWEST_PIXELS = 16
_PIXEL_HEADER = re.compile(r"(pixel|pix|px|p)?\d+(x\d+)?")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50


class CsvTable:
    def __init__(self, path: Path, named: Columns) -> None:
        csv.field_size_limit(MAX_LINE)  # One cell may hold a whole picture.
        self.path, self._text = path, read_text(path)
        self.delimiter, self._header_line, header = self._find_header(named)
        self.header = header[: max(position for position, cell in enumerate(header) if cell) + 1]
        self._plain = [plain_header(cell) for cell in self.header]
        listed = [self._column("label", name) for name in named.label] if isinstance(named.label, list) else []
        self.class_columns = [at for at in listed if at is not None]
        self.pixel_columns = _pixel_columns(self.header, named)
        settled = (["path"] if self.pixel_columns else []) + (["label"] if self.class_columns else [])
        found = {role: self._column(role, getattr(named, role)) for role in HEADERS if role not in settled}
        self.columns = {role: at for role, at in found.items() if at is not None}
        self.problems: list[str] = []

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and one cell a header. Every cell is text: `007` and `NA` stay as they are."""
        width = len(self.header)
        for line, cells in self._cells(self.delimiter, strict=True):
            if line <= self._header_line or not any(cells) or cells[:width] == self.header:
                continue
            if any(cells[width:]):
                self.problems.append(f"line {line}: more cells than headers. Quote cells with {self.delimiter!r}.")
            elif any("\n" in cells[at] or "\r" in cells[at] for at in self.columns.values() if at < len(cells)):
                self.problems.append(f"line {line}: a cell runs over several lines. Look for a stray quotation mark.")
            else:
                yield line, cells[:width] + [""] * (width - len(cells))

    def other_columns(self) -> dict[str, int]:
        """Those that hold neither the image nor its label. A repeated header gets its column's number."""
        taken = {*self.pixel_columns, *self.class_columns, *self.columns.values()}
        others: dict[str, int] = {}
        for at, name in enumerate(" ".join(cell.split()) for cell in self.header):
            if name and at not in taken:
                others[f"{name} ({at + 1})" if name in others else name] = at
        return others

    def no_label(self) -> UserError:
        return UserError(
            f"{self.path}: found no column of labels, nor one column of 0 and 1 for each class. Line "
            f"{self._header_line} has: {', '.join(self.header):.300}. Name the labels in data.columns.label."
        )

    def _cells(self, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows, each with the line on which it starts."""
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if strict and self._ended:
                    raise csv.Error("a quotation mark opens here and is never closed")
                yield line, [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise UserError(f"{self.path}, line {line}: {error}. Check the quotation marks.") from None

    def _lines(self) -> Iterator[str]:
        self._ended = False
        for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", self._text):
            if len(line[0]) > MAX_LINE:
                raise UserError(f"{self.path}: a line is longer than the limit of {MAX_LINE:,} characters.")
            yield line[0]
        self._ended = True

    def _find_header(self, named: Columns) -> tuple[str, int, list[str]]:
        """The first row, under any delimiter, that names images and labels; or else images and more."""
        images, labels = (
            {plain_header(name)} if isinstance(name := getattr(named, role), str) else set().union(*HEADERS[role])
            for role in ("path", "label")
        )
        usual_paths = images if named.path else {"path", *_PATHS}
        headers, likeliest = [], []
        for delimiter in _DELIMITERS:
            for line, cells in islice(self._cells(delimiter), _HEADER_WITHIN_ROWS):
                names = set(map(plain_header, cells))
                has_labels = not names.isdisjoint(labels)
                has_images = not names.isdisjoint(images) or (has_labels and bool(_pixel_columns(cells, named)))
                if has_images and (has_labels or len(names) > 1):
                    headers.append((not has_labels, names.isdisjoint(usual_paths), line, -len(cells), delimiter, cells))
                if any(cells):
                    likeliest.append((min(sum(map(bool, cells)), 2), -line, len(cells), ", ".join(cells[:100])))
        if not likeliest:
            raise UserError(f"{self.path}: the table is empty.")
        if headers:
            _, _, line, _, delimiter, cells = min(headers)
            return delimiter, line, cells
        _, line, _, shown = max(likeliest)
        raise UserError(
            f"{self.path}: found no header row with the columns {named.path or 'path'!r} and "
            f"{named.label or 'label'!r}. Line {-line} has: {shown:.300}. "
            "Add such a row, or name your columns in data.columns.path and data.columns.label."
        )

    def _column(self, role: str, named: str | None) -> int | None:
        for names in [(plain_header(named),)] if named else HEADERS[role]:
            found = [position for position, name in enumerate(self._plain) if name in names]
            if len(found) > 1:
                both = " and ".join(repr(self.header[position]) for position in found)
                raise UserError(f"{self.path}: {both} could each be the {role}. Rename one or set data.columns.{role}.")
            if found:
                return found[0]
        if named:
            raise UserError(f"data.columns.{role}: {self.path} has no column {named!r}: {', '.join(self.header):.300}.")
        return None


def _pixel_columns(header: list[str], named: Columns) -> list[int]:
    """`pixel0`, `1x1` or bare numbers, in the order of their numbers. Beside a column of paths they are no image."""
    names = list(map(plain_header, header))
    if named.path or not {"path", *_PATHS}.isdisjoint(names):
        return []
    found = [at for at, name in enumerate(names) if _PIXEL_HEADER.fullmatch(name)]
    has_labels = named.label or not set(names).isdisjoint(set().union(*HEADERS["label"]))
    if len(found) < FEWEST_PIXELS or (not has_labels and names[found[0]].isdigit()):
        return []  # Without labels, bare numbers head one column a class.
    return sorted(found, key=lambda at: [int(number) for number in re.findall(r"\d{1,18}", header[at])])
