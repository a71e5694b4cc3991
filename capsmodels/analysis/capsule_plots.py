"""The plots of `inspect` and `perturb_dimensions`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from capsmodels.analysis.plotting import Plot
from capsmodels.common.sheets import draw_sheet
from capsmodels.layers.base import LayerTrace

MOST_ROUNDS, REMOVED = 5, "#D55E00"


def pruning_and_couplings(pruned: LayerTrace | None, layer: str, routed: LayerTrace | None, image: int) -> Plot:
    rounds: list[Any] = list(enumerate(routed.couplings_by_iteration or [routed.couplings], 1)) if routed else []
    rounds = rounds[: MOST_ROUNDS - 1] + rounds[MOST_ROUNDS - 1 :][-1:]
    panels = len(rounds) + (pruned is not None)
    figure = Plot(figsize=(0.8 + 2.9 * panels, 3.2), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for axis in axes:
        for side in (axis.xaxis, axis.yaxis):
            side.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if pruned:
        _draw_pruning(axes.pop(0), pruned, image)
    if rounds:
        _draw_rounds(axes, layer, {number: couplings[image] for number, couplings in rounds})
    return figure


def _draw_pruning(axis: Any, trace: LayerTrace, image: int) -> None:
    assert trace.mask is not None
    kept, lengths = (each[image].T.float().cpu().numpy() for each in (trace.mask, trace.capsules.norm(dim=-1)))
    colours = colormaps["Greys"].with_extremes(bad=REMOVED)
    shown = axis.imshow(np.ma.masked_where(kept == 0, lengths), colours, vmin=0, aspect="auto", interpolation="nearest")
    axis.figure.colorbar(shown, shrink=0.8, label="Length")
    axis.set(title=f"Pruning keeps {kept.mean():.0%}", xlabel="Position", ylabel="Capsule")
    axis.figure.legend(handles=[Patch(color=REMOVED, label="Removed")], loc="outside lower left", frameon=False)


def _draw_rounds(axes: Sequence[Any], layer: str, rounds: dict[int, Tensor]) -> None:
    """On one scale, from the lowest coupling to the highest. A map's positions stand side by side."""
    matrices = [each.transpose(0, 1).flatten(1).float().cpu().numpy() for each in rounds.values()]
    scale = {"vmin": np.min(matrices), "vmax": np.max(matrices)}
    for axis, number, matrix in zip(axes, rounds, matrices, strict=True):
        shown = axis.imshow(matrix, "Blues", aspect="auto", interpolation="nearest", **scale)
        axis.set_title(f"{layer}, round {number}" if len(rounds) > 1 else layer, parse_math=False)
        axis.set_xlabel("Child capsule")
    axes[0].set_ylabel("Parent capsule")
    axes[0].figure.colorbar(shown, ax=axes, shrink=0.8, label="Coupling")


def moved_dimensions(drawn: np.ndarray, offsets: Sequence[float], class_name: str) -> Plot:
    """`drawn` is [dimensions, offsets, C, H, W], in [0, 1]."""
    tile_width = 0.8 if drawn.shape[-2] == 1 else 0.4
    figure = Plot(figsize=(1 + tile_width * len(offsets), 0.9 + 0.4 * len(drawn)), layout="constrained")
    axis: Any = figure.subplots()
    draw_sheet(axis, (255 * drawn.clip(0, 1)).round().astype(np.uint8))
    axis.set_xticks(range(len(offsets)), [f"{offset:+g}".replace("-", "−") if offset else "0" for offset in offsets])
    axis.set_yticks(range(len(drawn)), map(str, range(1, len(drawn) + 1)))
    axis.tick_params(length=0, labelsize=7)
    axis.set_xlabel(f"Added to the capsule of “{class_name}”", parse_math=False)
    axis.set_ylabel("Dimension")
    return figure
