"""Results that show as a table: as text in a terminal, and as HTML in a notebook."""

from html import escape
from textwrap import fill
from typing import NamedTuple

NOTE_WIDTH = 100


class Cells(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]
    text_columns: int = 1  # These come first, and are aligned left.


class ShownAsTable:
    def cells(self) -> Cells:
        raise NotImplementedError

    def __repr__(self) -> str:
        headings, rows, notes, text_columns = self.cells()
        widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(widths[at]) if at < text_columns else cell.rjust(widths[at]) for at, cell in enumerate(row)
            )
            for row in (headings, *rows)
        ]
        return "\n".join([*map(str.rstrip, lines), *(fill(note, NOTE_WIDTH) for note in notes)])

    def _repr_html_(self) -> str:
        headings, rows, notes, text_columns = self.cells()

        def line(tag: str, cells: list[str]) -> str:
            sides = ("left" if at < text_columns else "right" for at in range(len(cells)))
            return "".join(f'<{tag} style="text-align: {next(sides)}">{escape(cell)}</{tag}>' for cell in cells)

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
        table = f"<table><thead><tr>{line('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
        # The classes keep a notebook from reading the dollar signs of a name as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{table}{"".join(f"<p>{escape(n)}</p>" for n in notes)}</div>'
        )
