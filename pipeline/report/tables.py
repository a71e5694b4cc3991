"""A table as CSV, as LaTeX and on the terminal."""

import re
from pathlib import Path

from pylatexenc.latexencode import UnicodeToLatexEncoder
from rich.box import Box
from rich.table import Table as TerminalTable
from rich.text import Text

from capsmodels.common.atomic import write_atomically
from pipeline.evaluation.exports import write_csv
from pipeline.report.content import Cell, NotApplicableCell, Number, Table

_ENCODER = UnicodeToLatexEncoder(unknown_char_policy="keep", unknown_char_warning=False)
# In LaTeX's default font encoding these would print as other characters.
_LITERAL = {"|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "−": "$-$", "²": "$^2$"}


def latex_text(text: str) -> str:
    parts = re.split(f"([{''.join(_LITERAL)}])", " ".join(text.split()))
    escaped = "".join(_LITERAL.get(part) or _ENCODER.unicode_to_latex(part) for part in parts)
    escaped = re.sub(r"-(?=-)", "-{}", escaped)
    # After the \\ that ends a row, a bracket or a star would be read as its argument.
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped


def _latex_row(cells: list[Cell], width: int) -> str:
    texts = [
        rf"\multicolumn{{{width - place}}}{{l}}{{\emph{{{latex_text(str(cell))}}}}}"
        if isinstance(cell, NotApplicableCell)
        else "--"
        if cell is None
        else latex_text(str(cell))
        for place, cell in enumerate(cells)
    ]
    return " & ".join(texts) + r" \\"


def as_latex(table: Table) -> str:
    width = len(table.columns)
    alignment = "".join("r" if table.is_numeric(column) else "l" for column in range(width))
    lines = [
        f"% {' '.join(table.caption.split())}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(list(table.columns), width),
        r"\midrule",
        *(_latex_row(row, width) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def csv_rows(table: Table) -> list[list[object]]:
    padded = [row + [None] * (len(table.columns) - len(row)) for row in table.rows]
    columns: list[list[object]] = []
    for place, heading in enumerate(table.columns):
        cells = [row[place] for row in padded]
        columns.append([heading, *(cell.value if isinstance(cell, Number) else cell for cell in cells)])
        spreads = [cell.std if isinstance(cell, Number) else None for cell in cells]
        if any(std is not None for std in spreads):
            columns.append([f"{heading}, std", *spreads])
        intervals = [cell.interval if isinstance(cell, Number) else None for cell in cells]
        if any(intervals):
            for end, word in enumerate(("low", "high")):
                columns.append([f"{heading}, {word}", *(interval and interval[end] for interval in intervals)])
    return [list(row) for row in zip(*columns, strict=True)]


def write_table(folder: Path, table: Table) -> None:
    write_csv(folder / f"{table.name}.csv", csv_rows(table))
    write_atomically(folder / f"{table.name}.tex", as_latex(table).encode())


def for_terminal(table: Table, box: Box | None = None) -> TerminalTable:
    shown = TerminalTable(box=box)
    for place, heading in enumerate(table.columns):
        shown.add_column(Text(heading), justify="right" if table.is_numeric(place) else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    return shown
