"""Charts of numbers. Each is one small panel, so that it fits a phone and a column of a paper."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from pipeline.report.content import Chart, ComparisonTable, Look
from pipeline.report.verdicts import effect_texts
from pipeline.report.wording import counted, counted_range

INK, MUTED, RULE = "#1c2430", "#5b6675", "#e3e7ed"
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # a name such as $x$ is text
    "text.color": INK,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 8,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#aab2bd",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 2.5,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "capsmodels",
    "pdf.fonttype": 42,
}
WIDTH, HEIGHT = 2.65, 1.75  # of the plotting area, in inches
LONGEST_LABEL = 32


class Series(NamedTuple):
    label: str
    look: Look
    x: Sequence[float]
    seeds: Sequence[Sequence[float]] | np.ndarray  # one curve a seed


class Dots(NamedTuple):
    label: str
    look: Look
    seeds: Sequence[float] | np.ndarray
    interval: tuple[float, float] | None = None
    controls: Sequence[float] = ()


@contextmanager
def styled() -> Iterator[None]:
    """Charts are made and saved within it."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # The page and the SVG files keep such names as text, and the reader's fonts draw them.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        yield


def wrapped(label: str, width: int = LONGEST_LABEL) -> str:
    return "\n".join(textwrap.wrap(label, width, break_on_hyphens=False))


def panel(title: str, width: float = WIDTH, height: float = HEIGHT) -> tuple[Figure, Axes]:
    """The axes fill the figure. Labels hang outside, and the file is cut to fit them, however long they are.

    The title is only the figure's label, which the page prints. A paper gives the file a caption of its own.
    """
    figure = Figure(figsize=(width, height))
    figure.set_label(title)
    return figure, figure.add_axes((0, 0, 1, 1))


def _state_seeds(axes: Axes, counts: Sequence[int], more: str = "") -> None:
    """In the figure, so that it still says it when it is lifted into a paper."""
    words = counted_range([count for count in counts if count] or [0], "seed") + more
    axes.annotate(words, (0, 1), (0, 5), "axes fraction", "offset points", color=MUTED, fontsize=7)


def _legend(axes: Axes, handles: Sequence[Line2D], labels: Sequence[str]) -> None:
    below = -0.44 / axes.figure.bbox.height * axes.figure.dpi
    columns = min(3, max(1, 50 // (max(map(len, labels)) + 9)))
    options: dict[str, Any] = {"columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0, "borderpad": 0}
    options["handlelength"] = 3 if any(handle.is_dashed() for handle in handles) else 2
    labels = [wrapped(label, 48) for label in labels]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(0, below), ncols=columns, **options)


def lines(
    name: str, title: str, series: Sequence[Series], x: str, y: str, markers: bool = True, **limits: Any
) -> Chart:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    figure, axes = panel(title)
    handles = []
    for _, look, positions, seeds in series:
        curves = np.ma.masked_invalid(np.array(seeds, dtype=float))
        marker = look.marker if markers and len(positions) <= 25 else None
        handles += axes.plot(positions, curves.mean(0), color=look.colour, marker=marker, linestyle=look.line)
        axes.fill_between(positions, curves.min(0), curves.max(0), color=look.colour, alpha=0.13, linewidth=0)
    whole_numbers = all(float(position).is_integer() for one in series for position in one.x)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole_numbers, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.set(xlabel=x, ylabel=y, **limits)
    axes.grid(axis="y")
    _state_seeds(axes, [len(one.seeds) for one in series])
    _legend(axes, handles, [one.label for one in series])
    return Chart(name, f"{title}: {y} against {x}", figure)


def dots(name: str, title: str, rows: Sequence[Dots], x: str, legend: Sequence[str] = (), **limits: Any) -> Chart:
    """A row a model: a large mark for the mean and a small one for each seed.

    `legend` names the mean and then up to three controls, which are drawn as a ring, a cross and a triangle.
    """
    labels = [wrapped(row.label, 26) for row in rows]
    line_count = max(label.count("\n") for label in labels) + 1
    height = len(rows) * (0.13 + 0.11 * line_count) + 0.1
    figure, axes = panel(
        title,
        WIDTH + 0.35 - 0.05 * max(len(line) for label in labels for line in label.split("\n") or [""]),
        max(height, 0.8),
    )
    control_looks: list[dict[str, Any]] = [
        {"marker": "o", "markerfacecolor": "none", "markersize": 7},
        {"marker": "x", "markersize": 4.5},
        {"marker": "^", "markerfacecolor": "none", "markersize": 6},
    ]
    for place, (_, look, seeds, interval, controls) in enumerate(rows):
        if interval:
            axes.plot(interval, [place] * 2, color=look.colour, linewidth=5, alpha=0.2, solid_capstyle="butt")
        for value, style in zip(controls, control_looks, strict=False):
            axes.plot(value, place, color=MUTED, markeredgewidth=0.9, **style)
        if len(seeds) > 1:
            axes.plot(seeds, [place] * len(seeds), "|", color=look.colour, markersize=7, markeredgewidth=1)
        if len(seeds):
            axes.plot(np.mean(seeds), place, color=look.colour, marker=look.marker, markersize=5)
    axes.set_yticks(range(len(rows)), labels, color=INK)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.margins(x=0.1)
    axes.set(xlabel=x, ylim=(len(rows) - 0.4, -0.6), **limits)
    axes.grid(axis="y")
    axes.spines["left"].set_visible(False)
    _state_seeds(axes, [len(row.seeds) for row in rows])
    if legend:
        styles = [{"marker": "o", "markersize": 5}, *control_looks][: len(legend)]
        _legend(axes, [Line2D([], [], color=MUTED, linestyle="", **style) for style in styles], legend)
    return Chart(name, f"{title}: {x} of each model", figure)


def grouped(name: str, title: str, parts: dict[str, list[Dots]], x: str) -> Chart:
    """A row a part of the data, and in it each model's mean and interval."""
    models = next(iter(parts.values()))
    figure, axes = panel(title, WIDTH - 0.3, max(0.8, len(parts) * (0.18 + 0.08 * len(models))))
    for place, members in enumerate(parts.values()):
        for rank, (_, look, seeds, interval, _) in enumerate(members):
            level = place + 0.7 * ((rank + 0.5) / len(members) - 0.5)
            axes.plot(interval or [], [level] * len(interval or []), color=look.colour, linewidth=1)
            axes.plot(np.mean(seeds), level, color=look.colour, marker=look.marker)
    axes.set_yticks(range(len(parts)), [wrapped(label, 22) for label in parts], color=INK)
    axes.set_yticks(np.arange(len(parts) - 1) + 0.5, minor=True)
    axes.tick_params(axis="y", which="minor", length=0)
    axes.grid(axis="y", which="minor")
    axes.set(xlabel=x, ylim=(len(parts) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    _state_seeds(axes, [len(one.seeds) for one in models])
    handles = [Line2D([], [], color=one.look.colour, marker=one.look.marker) for one in models]
    _legend(axes, handles, [one.label for one in models])
    return Chart(name, f"{title}: {x} of each model", figure)


def _difference_axis(axes: Axes, ends: np.ndarray, margin: float, label: str) -> None:
    """Where one difference would squeeze the rest into the margin, the axis is logarithmic beyond it."""
    low, high = min(ends.min(), -margin), max(ends.max(), margin)
    if high - low > 16 * margin and np.abs(ends).max(1).min() < (high - low) / 8:
        axes.set_xscale("symlog", linthresh=margin, linscale=0.5)
        steps = (1, 5, 25) if max(-low, high) < 40 * margin else (1, 10, 100)
        ticks = sorted(sign * margin * step for sign in (-1, 1) for step in steps)
        axes.set_xticks(ticks, [f"{tick:+g}".replace("-", "−") for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlim=(1.4 * low, 1.4 * high), xlabel=f"{label}; logarithmic beyond the band")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set(xlim=(low - 0.06 * (high - low), high + 0.06 * (high - low)), xlabel=label)


def forest(compared: ComparisonTable) -> Chart:
    """Each difference with its interval, over the band of equivalence. A mark is filled if it has a verdict."""
    contrasts, points = compared.contrasts, compared.measure.points
    factor, labels = 100 if points else 1, [wrapped(contrast.setting, 20) for contrast in contrasts]
    row_height = max(0.3, 0.08 + 0.12 * max(label.count("\n") + 1 for label in labels))
    figure, axes = panel(compared.title, 1.9, row_height * len(contrasts) + 0.1)
    margin = factor * compared.measure.margin
    axes.axvspan(-margin, margin, color=RULE, linewidth=0)
    axes.axvline(0, color=MUTED, linewidth=0.7)
    endless = factor * max(10, *(2 * abs(one.found.difference) for one in contrasts))
    ends = factor * np.array([(one.found.low, one.found.high) for one in contrasts])
    ends = np.nan_to_num(ends, posinf=endless, neginf=-endless)
    for place, ((_, _, look, found, *_), interval) in enumerate(zip(contrasts, ends, strict=True)):
        decided = found.verdict != "undecided"
        if not math.isnan(found.difference):
            axes.plot(interval, [place] * 2, color=look.colour, solid_capstyle="butt")
        face = look.colour if decided else "white"
        axes.plot(factor * found.difference, place, color=look.colour, marker=look.marker, mfc=face, markersize=5)
        beside: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        weight = "bold" if found.verdict in ("higher", "lower") else "normal"
        axes.annotate(found.verdict, (1, place), (7, 1.5), weight=weight, color=INK if decided else MUTED, **beside)
        effect = "{} ({})".format(*effect_texts(found, points))
        axes.annotate(effect, (1, place), (7, -7), fontsize=7, color=MUTED, **beside)
    _difference_axis(axes, ends, margin, "Difference" + (" (points)" if points else ""))
    axes.set_yticks(range(len(contrasts)), labels, color=INK)
    axes.set_ylim(len(contrasts) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    seeds, images = zip(*(one.found.size for one in contrasts), strict=True)
    _state_seeds(axes, seeds, f", {counted(images[0], 'image')}")
    return Chart(compared.name, f"{compared.title}: differences with 95% intervals", figure)


def scatter(name: str, title: str, series: Sequence[Series], x: str, y: str) -> Chart:
    """One point a series, with a bar over its seeds, on a logarithmic x axis."""
    figure, axes = panel(title)
    handles = []
    for _, look, (position,), seeds in series:
        axes.plot([position] * 2, [np.min(seeds), np.max(seeds)], color=look.colour, linewidth=1)
        handles += axes.plot(
            position, np.mean(seeds), color=look.colour, marker=look.marker, markersize=6, linestyle=""
        )
    positions = [max(one.x[0], 1) for one in series]
    axes.set(xscale="log", xlabel=x, ylabel=y, xlim=(min(positions) / 2, max(positions) * 2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if max(positions) > 25 * min(positions) else (1, 2, 5)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.margins(y=0.12)
    axes.grid(axis="y")
    _state_seeds(axes, [len(one.seeds) for one in series])
    _legend(axes, handles, [one.label for one in series])
    return Chart(name, f"{title}: {y} against {x}", figure)
