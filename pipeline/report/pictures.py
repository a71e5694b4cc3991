"""Figures made of pixels: sheets of images, and matrices."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from capsmodels.common.sheets import are_signals, draw_sheet, draw_tile
from pipeline.report.charts import INK, panel, wrapped
from pipeline.report.content import Chart

SHEET_WIDTH, TILE_WIDTH, SIGNAL_WIDTH = 2.8, 0.52, 1.0  # inches
SIGNAL_SHAPE = 0.5  # its height, as a share of its width
NAMED_CLASSES = 25  # more names than this cannot be read along the side of a matrix


def in_two_colours(pairs: np.ndarray) -> np.ndarray:
    """[N, 2, C, H, W] -> [N, 3, H, W]: the first orange, the second blue, and white where they overlap."""
    tints = np.array([[1.0, 0.55, 0.0], [0.0, 0.45, 1.0]])
    return np.einsum("nohw,oc->nchw", pairs.mean(2), tints).round().clip(0, 255).astype(np.uint8)


def png_address(pixels: np.ndarray) -> str:
    content = io.BytesIO()
    grey = (pixels == pixels[..., :1]).all()
    Image.fromarray(pixels[..., 0] if grey else pixels).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _bare(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set(xticks=[], yticks=[])


def image_grid(
    name: str, title: str, grid: np.ndarray, rows: Sequence[str], columns: Sequence[str], x: str = "", y: str = ""
) -> Chart:
    tall = 1.5 * SIGNAL_SHAPE if are_signals(grid) else grid.shape[-2] / grid.shape[-1]
    width = min(SHEET_WIDTH, 0.5 * grid.shape[1]) * (1.5 if are_signals(grid) else 1)
    figure, axes = panel(title, width, width * tall * grid.shape[0] / grid.shape[1])
    draw_sheet(axes, grid)
    _bare(axes)
    axes.set_yticks(range(len(rows)), [wrapped(label, 26) for label in rows])
    axes.set_xticks(range(len(columns)), columns, rotation=90 if max(map(len, columns), default=0) > 5 else 0)
    axes.set(xlabel=x, ylabel=y)
    return Chart(name, title, figure)


def captioned_images(name: str, title: str, images: np.ndarray, captions: Sequence[Sequence[str]]) -> Chart:
    """Images in rows, each above its lines of caption. Longer captions make fewer, wider columns."""
    texts = ["\n".join(wrapped(line, 28) for line in caption) for caption in captions]
    longest = max(len(line) for text in texts for line in text.split("\n"))
    inches_a_pixel = min(TILE_WIDTH / images.shape[-1], 2 * TILE_WIDTH / images.shape[-2])
    tile_height, tile_width = (inches_a_pixel * side for side in images.shape[-2:])
    if are_signals(images):
        tile_height, tile_width = SIGNAL_SHAPE * SIGNAL_WIDTH, SIGNAL_WIDTH
    cell_width = max(max(TILE_WIDTH, tile_width) + 0.06, 0.055 * longest + 0.1)
    cell_height = tile_height + 0.12 * max(text.count("\n") + 1 for text in texts) + 0.1
    columns = max(1, min(4, int(3.3 / cell_width)))
    width, height = columns * cell_width, math.ceil(len(images) / columns) * cell_height
    figure, axes = panel(title, width, height)
    for place, (image, text) in enumerate(zip(images, texts, strict=True)):
        left, top = place % columns * cell_width, place // columns * cell_height
        draw_tile(axes, image, left, top, tile_width, tile_height)
        axes.text(left, top + tile_height + 0.04, text, fontsize=7, va="top")
    _bare(axes)
    axes.set(xlim=(0, width), ylim=(height, 0))
    return Chart(name, title, figure)


def matrix(
    name: str, title: str, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], x: str, y: str, scale: str
) -> Chart:
    """A heat map. Small matrices of counts have them written in."""
    height = 2.3 * max(0.6, min(1, values.shape[0] / values.shape[1]))
    figure, axes = panel(title, 2.3, height)
    smallest, largest = float(values.min()) if values.dtype.kind == "f" else 0, float(values.max())
    image = axes.imshow(values, cmap="Blues", vmin=smallest, vmax=largest, interpolation="none", aspect="auto")
    axes.spines[:].set_visible(True)
    axes.tick_params(length=0, labelsize=7)
    if len(rows) <= NAMED_CLASSES:
        axes.set_yticks(range(len(rows)), [wrapped(label) for label in rows])
    if 0 < len(columns) <= NAMED_CLASSES:
        axes.set_xticks(
            range(len(columns)),
            [wrapped(label) for label in columns],
            rotation=(90 if max(map(len, columns)) > 2 else 0),
        )
    if values.dtype.kind == "i" and len(values) <= 12:
        for row, column in zip(*values.nonzero(), strict=True):
            colour = "white" if values[row, column] > 0.55 * largest else INK
            axes.text(column, row, str(values[row, column]), ha="center", va="center", fontsize=6.5, color=colour)
    else:
        figure.colorbar(image, cax=figure.add_axes((1.04, 0, 0.035, 1)), label=scale)
    axes.set(xlabel=x, ylabel=y)
    return Chart(name, title, figure)
