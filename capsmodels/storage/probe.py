"""Whether a saved model still means what it did. Its file holds no code, so an edit to a plugin could change it.

The file of a model that uses a plugin keeps its scores on a few fixed images, and loading compares with them.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from capsmodels.common.devices import evaluating
from capsmodels.errors import UserError
from capsmodels.kernels import reference_paths
from capsmodels.layers import CapsulePruning
from capsmodels.models.base import Model

DETAILS = (3, 6, 12, 24)  # The side of the random grid that each image is enlarged from.
# A score has moved if it differs by the first share of the image's top score, or by the second of itself.
OF_THE_TOP, OF_ITSELF = 1e-4, 0.3
# On another processor, rounding can tip a pruning decision in one image. Changed code shows in more.
MOST_MOVED = 1
_NOT_PLUGINS = ("capsmodels", "torch", "timm")


def plugins_in(model: Model) -> list[str]:
    classes: set[type] = {type(module) for module in model.modules()}
    classes |= {type(module.rule) for module in model.modules() if isinstance(module, CapsulePruning)}
    foreign = (each for each in classes if each.__module__.partition(".")[0] not in _NOT_PLUGINS)
    return sorted(f"{each.__module__}.{each.__name__}" for each in foreign)


def probe_scores(model: Model) -> list[list[float]]:
    """[images, classes], of a float32 model on the CPU."""
    channels, *size = model.input_shape
    random = np.random.RandomState(0)  # NumPy promises that this stream never changes.
    grids = (torch.from_numpy(random.rand(1, channels, side, side)).float() for side in DETAILS)
    low, high = model.input_range or (0, 1)
    with torch.random.fork_rng(devices=[]), evaluating(model), reference_paths(), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        images = (model.from_pixels(low + (high - low) * F.interpolate(grid, size, mode="bilinear")) for grid in grids)
        return [model(image)[0].nan_to_num().tolist() for image in images]


def check_probe(model: Model, stored: Any, source: str) -> None:
    """`stored` is None in the file of a model that used no plugin."""
    plugins = ", ".join(plugins_in(model))
    remedy = (
        "Restore that code as it was, or train the model again. To accept the change, load it with "
        "load_model(path, accept_changes=True) and save it again."
    )
    if stored is None:
        if plugins:
            raise UserError(f"{source}: it was saved with built-in code, which {plugins} has replaced. {remedy}")
        return
    try:
        then = np.array(stored, float).reshape(len(DETAILS), model.num_classes)
    except (TypeError, ValueError):
        raise UserError(f"{source}: its description is damaged (the probe). Copy or save it again.") from None
    now = np.array(probe_scores(model))
    allowed = np.minimum(OF_THE_TOP * np.abs(then).max(1, keepdims=True), OF_ITSELF * np.abs(then) + 1e-30)
    if np.count_nonzero((np.abs(now - then) > allowed).any(1)) > MOST_MOVED:
        raise UserError(
            f"{source}: it no longer gives the scores that it was saved with. They have moved by up to "
            f"{np.abs(now - then).max():.2g}, so the code of {plugins or 'its plugin'} has changed. {remedy}"
        )
