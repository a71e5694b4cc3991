"""Names as people write them: in any case, with any punctuation, on any system."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable

_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # How Python holds such a byte of a file's name.


def clean_name(name: str) -> str:
    """One spelling of a name, whether macOS, Windows or Linux wrote it."""
    text = _NOT_UTF_8.sub(lambda byte: os.fsencode(byte[0]).decode("cp1252", "replace"), name)
    return unicodedata.normalize("NFC", text).strip()


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with `2` before `10`, whatever the case."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name.casefold()), name))


def printable(text: str, length: int) -> str:
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def plain_header(header: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def plain_number(text: str) -> str:
    """`007`, `7.0` and `7,0` as `7`, which is what a spreadsheet may make of them. Other text stays as it is."""
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", text)


def plain_value(cell: str) -> str:
    """For comparing a cell with a value in the settings."""
    return plain_number(clean_name(cell).casefold())


def words_of(name: str) -> list[str]:
    """`trainLabels`, `x_train` and `Training set`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def letters_of(name: str) -> list[str]:
    """The words without their digits: `train2017` gives `train`."""
    return words_of(re.sub(r"\d", " ", name))


@functools.lru_cache
def as_flag(cell: str) -> bool | None:
    """0 and 1 in any spelling, or false and true. A blank is false, and anything else is None."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return {"true": True, "false": False, "": False}.get(cell.lower())
