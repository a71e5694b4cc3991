"""CSV cells that a spreadsheet shows rather than runs."""

import re

_FORMULA_START = ("=", "+", "-", "@")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: object) -> str:
    """The cell, with an apostrophe in front if a spreadsheet would take it for a formula. `None` is empty."""
    text = "" if cell is None else str(cell)
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_START)
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
