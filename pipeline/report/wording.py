"""Numbers as cells and as parts of sentences."""

import math
from collections.abc import Iterable, Sequence

from capsmodels.statistics import Spread
from pipeline.evaluation.results import Group
from pipeline.report.content import Number


def digits_of(value: float, places: int, signed: bool = False) -> str:
    rounded = round(value, places) + 0.0  # never "-0.0"
    return f"{rounded:{'+' if signed and rounded else ''},.{places}f}".replace("-", "−")


def number(found: Spread | float | None, places: int = 2, factor: float = 1) -> Number | None:
    """One seed shows no spread, and a spread too small to show is a bound, never 0.0."""
    mean, std = found[:2] if isinstance(found, Spread) else (found, None)
    if mean is None or not math.isfinite(mean):
        return None
    if std is None:
        return Number(mean * factor, digits_of(mean * factor, places))
    shown = digits_of(std * factor, places) if round(std * factor, places) else f"<{10**-places:.{places}f}"
    return Number(mean * factor, digits_of(mean * factor, places), std * factor, shown)


def percent(found: Spread | float | None, places: int = 1) -> Number | None:
    return number(found, places, factor=100)


def share_cell(share: float, interval: tuple[float, float], places: int = 1, factor: float = 100) -> Number:
    value, low, high = (factor * each for each in (share, *interval))
    return Number(value, f"{value:.{places}f} [{low:.{places}f} to {high:.{places}f}]", interval=(low, high))


def whole(found: Spread | float | None) -> Number | None:
    return number(found, 0)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def span(values: Sequence[float], places: int = 2, factor: float = 1) -> str:
    low, high = (digits_of(value * factor, places) for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def counted_range(counts: Sequence[int], noun: str) -> str:
    return f"{span(counts, 0)} {noun}{'' if max(counts) == 1 else 's'}"


def seeds_of(groups: Sequence[Group]) -> str:
    return counted_range([len(group.trials) for group in groups], "seed")
