"""Progress of work that may take long: a bar where a line can be redrawn, and elsewhere a plain line now and then."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

SECONDS_BETWEEN_BARS, SECONDS_BETWEEN_LINES, QUIET_SECONDS, BAR = 0.2, 5, 1, 20
Item = TypeVar("Item")


class Line:
    """A carriage return redraws a line in a terminal and in a notebook alike, with no widget to install."""

    def __init__(self) -> None:
        self.redraws = (sys.stdout is not None and sys.stdout.isatty()) or "ipykernel" in sys.modules
        self._width, self._drawn_at = 0, time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._drawn_at > (SECONDS_BETWEEN_BARS if self.redraws else SECONDS_BETWEEN_LINES)

    def draw(self, text: str, end: str = "") -> None:
        """With no `end`, the next text replaces it."""
        print(("\r" if self._width else "") + text.ljust(self._width), end=end, flush=True)
        self._width, self._drawn_at = 0 if end else len(text), time.monotonic()

    def clear(self) -> None:
        if self._width:
            self.draw("", "\r")


def bar(share: float) -> str:
    return ("#" * math.floor(share * BAR)).ljust(BAR, ".")


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Work that ends within a moment prints nothing."""
    line, started = Line(), time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if line.is_due and time.monotonic() - started > QUIET_SECONDS:
            line.draw(f"{what}  {bar(done / total)}  {done / total:.0%}", "" if line.redraws else "\n")
    line.clear()
