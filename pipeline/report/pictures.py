"""Figures made of pixels: sheets of images, and matrices."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from pipeline.report.charts import INK, panel, wrapped
from pipeline.report.content import Chart

SHEET_WIDTH, TILE_WIDTH = 2.8, 0.52  # inches
NAMED_CLASSES = 25  # more names than this cannot be read along the side of a matrix


def as_rgb(images: np.ndarray) -> np.ndarray:
    """[..., C, H, W] -> [..., H, W, 3]. Anything but three channels is shown as its mean, in grey."""
    if images.shape[-3] != 3:
        images = images.mean(-3, keepdims=True).astype(np.uint8).repeat(3, axis=-3)
    return np.moveaxis(images, -3, -1)


def in_two_colours(pairs: np.ndarray) -> np.ndarray:
    """[N, 2, C, H, W] -> [N, 3, H, W]: the first orange, the second blue, and white where they overlap."""
    tints = np.array([[1.0, 0.55, 0.0], [0.0, 0.45, 1.0]])
    return np.einsum("nohw,oc->nchw", pairs.mean(2), tints).round().clip(0, 255).astype(np.uint8)


def mosaic(grid: np.ndarray, right: int = 0, below: int = 0) -> np.ndarray:
    """[rows, columns, C, H, W] -> one RGB image, with white gaps to the right of and below each tile."""
    tiles = np.pad(as_rgb(grid), ((0, 0), (0, 0), (0, below), (0, right), (0, 0)), constant_values=255)
    rows, columns, height, width, _ = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, columns * width, 3)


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
    gap = max(1, grid.shape[-1] // 20)
    pixels = mosaic(grid, gap, gap)
    width = min(SHEET_WIDTH, 0.5 * grid.shape[1])
    figure, axes = panel(title, width, width * pixels.shape[0] / pixels.shape[1])
    axes.imshow(
        pixels, interpolation="none", extent=(-0.5, grid.shape[1] - 0.5, grid.shape[0] - 0.5, -0.5), aspect="auto"
    )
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
    cell_width = max(TILE_WIDTH + 0.06, 0.055 * longest + 0.1)
    cell_height = tile_height + 0.12 * max(text.count("\n") + 1 for text in texts) + 0.1
    columns = max(1, min(4, int(3.3 / cell_width)))
    width, height = columns * cell_width, math.ceil(len(images) / columns) * cell_height
    figure, axes = panel(title, width, height)
    for place, (pixels, text) in enumerate(zip(as_rgb(images), texts, strict=True)):
        left, top = place % columns * cell_width, place // columns * cell_height
        axes.imshow(
            pixels, interpolation="none", extent=(left, left + tile_width, top + tile_height, top), aspect="auto"
        )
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
