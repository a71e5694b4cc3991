"""Charts as files: an SVG, which the page embeds too, and a PDF."""

import base64
import io
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg

from capsmodels.common.atomic import write_atomically
from pipeline.report.charts import styled
from pipeline.report.content import Chart

PIXELS_PER_INCH = 108  # of a figure on the page: 8 points become 12 pixels
MOST_PROCESSES = 4
# Without dates, the same numbers give the same bytes.
METADATA: dict[str, Any] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


class Embedded(NamedTuple):
    address: str
    width: int
    height: int


def write_figures(folder: Path, charts: list[Chart]) -> dict[str, Embedded]:
    """The PDFs are most of the report's time, so several processes draw them."""
    count = min(os.cpu_count() or 1, MOST_PROCESSES)
    with ProcessPoolExecutor(count, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL)) as pool:
        embedded = pool.map(partial(write_figure, folder, kinds=("pdf", "svg")), charts)
        return {chart.name: each for chart, each in zip(charts, embedded, strict=True)}


def write_figure(folder: Path, chart: Chart, kinds: tuple[str, ...] = ("svg",)) -> Embedded:
    with styled():
        bounds = chart.figure.get_tightbbox(FigureCanvasAgg(chart.figure).get_renderer()).padded(0.06)
        for kind in kinds:
            chart.figure.savefig(content := io.BytesIO(), format=kind, bbox_inches=bounds, metadata=METADATA[kind])
            write_atomically(folder / f"{chart.name}.{kind}", content.getvalue())
    address = "data:image/svg+xml;base64," + base64.b64encode((folder / f"{chart.name}.svg").read_bytes()).decode()
    return Embedded(address, round(bounds.width * PIXELS_PER_INCH), round(bounds.height * PIXELS_PER_INCH))
