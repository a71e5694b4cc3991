"""Charts as files: an SVG, which the page embeds too, and a PDF."""

import base64
import io
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox

from capsmodels.atomic import write_atomically
from pipeline.report.content import Chart

PIXELS_PER_INCH = 108  # of a figure on the page: 8 points become 12 pixels
MOST_HELPERS = 4  # By then the SVG files take as long as a share.
# Without dates, the same numbers give the same bytes.
METADATA: dict[str, Any] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


class Embedded(NamedTuple):
    address: str
    width: int
    height: int


def write_figures(folder: Path, charts: list[Chart]) -> dict[str, Embedded]:
    """The PDFs are most of the report's time, so on Linux a forked process a core draws a share of them."""
    count = min(len(os.sched_getaffinity(0)), MOST_HELPERS) if sys.platform == "linux" else 0
    shares = [charts[first::count] for first in range(count)]
    helpers = [
        multiprocessing.get_context("fork").Process(target=_help, args=(folder, each), daemon=True) for each in shares
    ]
    for helper in helpers:
        helper.start()
    embedded = {chart.name: write_svg(folder, chart) for chart in charts}
    for helper in helpers:
        helper.join()
    if {helper.exitcode for helper in helpers} != {0}:
        _write_pdfs(folder, charts)
    return embedded


def write_svg(folder: Path, chart: Chart) -> Embedded:
    content, bounds = _write(folder, chart, "svg")
    address = "data:image/svg+xml;base64," + base64.b64encode(content).decode()
    return Embedded(address, round(bounds.width * PIXELS_PER_INCH), round(bounds.height * PIXELS_PER_INCH))


def _help(folder: Path, charts: list[Chart]) -> None:
    """It ends without a word. A fault shows when the stage's own process tries again."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _write_pdfs(folder, charts)
    except Exception:
        sys.exit(1)


def _write_pdfs(folder: Path, charts: list[Chart]) -> None:
    for chart in charts:
        _write(folder, chart, "pdf")


def _write(folder: Path, chart: Chart, kind: str) -> tuple[bytes, Bbox]:
    bounds = chart.figure.get_tightbbox(FigureCanvasAgg(chart.figure).get_renderer()).padded(0.06)
    content = io.BytesIO()
    chart.figure.savefig(content, format=kind, bbox_inches=bounds, metadata=METADATA[kind])
    write_atomically(folder / f"{chart.name}.{kind}", content.getvalue())
    return content.getvalue(), bounds
