"""The plots of `fit` and `evaluate`. They leave pyplot and its settings alone."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from capsmodels.common.names import printable

MOST_CLASSES, MOST_COUNTS_WRITTEN = 30, 15


class Plot(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # A name that the font lacks is drawn as boxes.
            self.savefig(content, format="png")
        return content.getvalue()


def learning_curves(history: list[dict[str, float]], best_epoch: int) -> Plot:
    figure, epochs = Plot(figsize=(8, 3), layout="constrained"), [row["epoch"] for row in history]
    for axis, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for split, label in (("train", "Training"), ("val", "Validation")):
            axis.plot(epochs, [row[f"{split}_{measure}"] for row in history], marker=".", label=label)
        axis.axvline(best_epoch, color="0.6", linestyle=":", label="Epoch kept")
        axis.set(xlabel="Epoch", ylabel=measure.capitalize())
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axis.spines[["top", "right"]].set_visible(False)
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(frameon=False)
    return figure


def confusions(labels: np.ndarray, predicted: np.ndarray, class_names: list[str]) -> Plot:
    """Of many classes, those that are in the most mistakes."""
    wrong = labels != predicted
    mistakes = np.bincount(np.append(labels[wrong], predicted[wrong]), minlength=len(class_names))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = (labels == shown[:, None]).astype(np.int32) @ (predicted[:, None] == shown)
    shares = counts / np.bincount(labels, minlength=len(class_names))[shown, None].clip(min=1)

    side = 3 + 0.22 * len(shown)
    figure = Plot(figsize=(side + 1, side), layout="constrained")
    axis: Any = figure.subplots()
    cells = axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(cells, shrink=0.7, format=PercentFormatter(1), label="Share of the true class")
    names = [printable(class_names[label], 20) for label in shown]
    axis.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axis.set_yticks(range(len(shown)), names, parse_math=False)
    axis.set(xlabel="Predicted", ylabel="True")
    if len(shown) < len(class_names):
        axis.set_title(f"The {len(shown)} most confused of {len(class_names):,} classes")
    for row, column in zip(*counts.nonzero(), strict=True) if len(shown) <= MOST_COUNTS_WRITTEN else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axis.text(column, row, counts[row, column], ha="center", va="center", fontsize=8, color=colour)
    return figure
