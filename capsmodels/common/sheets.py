"""Inputs as a reader sees them: pictures as pixels, and signals as lines. Each is bytes, [C, H, W]."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73")  # Only so many of a signal's channels are drawn.
PAPER, SMOOTHING = "#f3f5f7", 3
SIGNAL_TILE = (128, 64)  # width and height


def are_signals(images: np.ndarray) -> bool:
    return min(images.shape[-2:]) == 1 < max(images.shape[-2:])


def as_rgb(images: np.ndarray) -> np.ndarray:
    """[..., C, H, W] -> [..., H', W', 3]. A picture without three channels is shown as their mean, in grey."""
    if are_signals(images):
        tiles = [_as_lines(signal) for signal in images.reshape(-1, *images.shape[-3:])]
        return np.reshape(tiles, (*images.shape[:-3], *tiles[0].shape))
    if images.shape[-3] != 3:
        images = images.mean(-3, keepdims=True).astype(np.uint8).repeat(3, axis=-3)
    return np.moveaxis(images, -3, -1)


def mosaic(grid: np.ndarray, right: int = 0, below: int = 0) -> np.ndarray:
    """[rows, columns, C, H, W] -> one RGB image, with white gaps to the right of and below each tile."""
    tiles = np.pad(as_rgb(grid), ((0, 0), (0, 0), (0, below), (0, right), (0, 0)), constant_values=255)
    rows, columns, height, width, _ = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, columns * width, 3)


def draw_tile(axes: Any, image: np.ndarray, left: float, top: float, width: float, height: float) -> None:
    """On matplotlib axes whose y grows downwards."""
    if not are_signals(image):
        axes.imshow(as_rgb(image), interpolation="none", extent=(left, left + width, top + height, top), aspect="auto")
        return
    axes.fill_between([left, left + width], top, top + height, color=PAPER, linewidth=0)
    for colour, (across, down) in _lines(image).items():
        axes.plot(left + width * across, top + height * down, color=colour, linewidth=0.6)


def draw_sheet(axes: Any, grid: np.ndarray) -> None:
    """[rows, columns, C, H, W], with each tile around the point (column, row)."""
    rows, columns = grid.shape[:2]
    if are_signals(grid):
        grid = (grid - grid.min()) * (255 / max(1, int(np.ptp(grid))))  # A quiet signal would be a flat line.
        for row, column in np.ndindex(rows, columns):
            draw_tile(axes, grid[row, column], column - 0.47, row - 0.45, 0.94, 0.9)
    else:
        gap, extent = max(1, grid.shape[-1] // 20), (-0.5, columns - 0.5, rows - 0.5, -0.5)
        axes.imshow(mosaic(grid, gap, gap), interpolation="none", extent=extent, aspect="auto")
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.spines[:].set_visible(False)


def _lines(signal: np.ndarray) -> dict[str, np.ndarray]:
    """By colour, [2, steps]: shares of the tile's width and height."""
    channels = signal.reshape(len(signal), -1)
    across = np.linspace(0, 1, channels.shape[1])
    return {colour: np.stack([across, 1 - row / 255]) for colour, row in zip(LINE_COLOURS, channels, strict=False)}


def _as_lines(signal: np.ndarray) -> np.ndarray:
    size = SMOOTHING * np.array(SIGNAL_TILE)
    tile = Image.new("RGB", tuple(size), PAPER)
    for colour, points in _lines(signal).items():
        ImageDraw.Draw(tile).line((points.T * (size - 1)).ravel().tolist(), colour, SMOOTHING)
    return np.asarray(tile.reduce(SMOOTHING))
