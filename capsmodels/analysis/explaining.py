"""A picture of why a model gave an image its label: scores, the regions that mattered, couplings, reconstruction."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsmodels.analysis.inspection import inspect
from capsmodels.analysis.prediction import PathLike, images_at_once, list_files, one_by_one, one_input, open_model
from capsmodels.common.atomic import write_atomically
from capsmodels.common.devices import evaluating
from capsmodels.common.names import printable
from capsmodels.common.sheets import LINE_COLOURS
from capsmodels.errors import UserError
from capsmodels.models.base import Model

if TYPE_CHECKING:
    from capsmodels.analysis.plotting import Plot

CLASSES_SHOWN = 10
WINDOWS_A_SIDE = 6
HIDDEN_SHARE = 0.2
CONTROLS = 8


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns. A notebook shows it as a picture.

    Attributes:
        name: The image's file name, or `image 0`.
        class_names: The model's.
        image: [C, H, W], in [0, 1], at the model's size.
        scores: [classes].
        importance: [H, W], the fall of the top class's logit when a window over this pixel is hidden.
        score_without: The top class's score with the most important regions hidden.
        control_score: Its mean score with those regions moved to random places.
        couplings: [classes, children], of the last routing, if the model has one.
        reconstruction: [C, H, W], if the model has a decoder.

    Example:
        >>> figure = capsmodels.explain(model, images[0]).plot()
    """

    name: str
    class_names: list[str]
    image: Tensor
    scores: Tensor
    importance: Tensor
    score_without: float
    control_score: float
    couplings: Tensor | None
    reconstruction: Tensor | None

    def plot(self) -> "Plot":
        """The image, its scores, regions, couplings and reconstruction side by side, as a matplotlib figure."""
        return _draw(self)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


def write_explanations(
    model: Model | PathLike, paths: Iterable[PathLike], folder: Path, force: bool, warn: Callable[[str], object]
) -> list[Path]:
    """One PNG in `folder` for each image, named after it."""
    _require_captum()
    files = list_files(list(paths), warn)
    pictures = _picture_paths(files, folder)
    if not force and (taken := [path for path in pictures.values() if path.exists()]):
        raise UserError(f"{taken[0]} exists. Choose another --output, or pass --force to replace it.")
    network = open_model(model)
    for file, images in one_by_one(network, list(pictures), warn):
        write_atomically(pictures[file], _explain(network, images, file)._repr_png_())
    return list(pictures.values())


def explain(model: Model | PathLike, image: Any) -> Explanation:
    """Why a model gives an image its label. It needs the extra `[explain]`.

    It hides one window after another (Captum's occlusion), since saturated capsules have next to no gradient.

    Args:
        model: A model, the path of a model file, or the name of pretrained weights.
        image: A file, a PIL image, an array or tensor [H, W], [C, H, W] or [H, W, C], or a signal [C, steps].

    Example:
        >>> capsmodels.explain(model, images[0]).importance.shape
        torch.Size([28, 28])
    """
    _require_captum()
    network = open_model(model)
    name, images = one_input(network, image, warnings.warn)
    return _explain(network, images, name)


def _require_captum() -> None:
    if importlib.util.find_spec("captum") is None:
        raise UserError("`explain` needs one more package. Run: pip install captum")


def _explain(model: Model, images: Tensor, name: str) -> Explanation:
    with warnings.catch_warnings(action="ignore"):  # In a notebook, of widgets for a progress bar that we do not use.
        from captum.attr import Occlusion

    [image] = images
    window = (len(image), *(math.ceil(side / WINDOWS_A_SIDE) for side in image.shape[1:]))
    strides = (len(image), *(math.ceil(side / 2) for side in window[1:]))
    # The image's own median colour, since a patch of any other would be a new object.
    background = image.flatten(1).median(1).values.view(1, -1, 1, 1).expand_as(images)
    with evaluating(model):
        [scores] = model(images)
        best, at_once = int(scores.argmax()), images_at_once(model, 32)
        importance = Occlusion(model.logits).attribute(
            images, window, strides, background, best, perturbations_per_eval=at_once
        )[0, 0]
        masks = _most_important_and_moved(importance).split(at_once)
        hidden = torch.cat([model(torch.where(part, background, images))[:, best] for part in masks])
        routed = [trace.couplings for trace in inspect(model, images).values() if trace.couplings is not None]
        drawn = model.decode(model.encode(images))[0] if model.has_decoder else None  # type: ignore[operator]
    couplings = routed[-1][0, 0] if routed and routed[-1].shape[1:3] == (1, len(scores)) else None
    shown = Path(name).name, model.class_names, model.as_pixels(image)
    return Explanation(*shown, scores, importance, float(hidden[0]), float(hidden[1:].mean()), couplings, drawn)


def _most_important_and_moved(importance: Tensor) -> Tensor:
    """Masks [1 + CONTROLS, 1, H, W], each of the same area."""
    chosen = importance.flatten().topk(math.ceil(HIDDEN_SHARE * importance.numel())).indices
    mask = torch.zeros_like(importance, dtype=torch.bool).put_(chosen, torch.ones_like(chosen, dtype=torch.bool))
    shares = torch.rand(CONTROLS, 2, generator=torch.Generator().manual_seed(0))
    moves = (shares * torch.tensor(mask.shape)).long().tolist()
    return torch.stack([mask, *(mask.roll(move, (0, 1)) for move in moves)])[:, None]


def _picture_paths(files: list[str], folder: Path) -> dict[str, Path]:
    """Images of one name, as class folders have, are numbered."""
    paths: dict[str, Path] = {}
    taken: set[str] = set()
    for file in dict.fromkeys(files):
        name, number = Path(file).stem, 1
        while name.casefold() in taken:
            number += 1
            name = f"{Path(file).stem}-{number}"
        taken.add(name.casefold())
        paths[file] = folder / f"{name}.explained.png"
    return paths


def _draw(found: Explanation) -> "Plot":
    from matplotlib import rc_context

    from capsmodels.analysis.plotting import Plot

    ranked = found.scores.argsort(descending=True, stable=True)[:CLASSES_SHOWN].tolist()
    names = [printable(found.class_names[index], 24) for index in ranked]
    panels = 3 + (found.couplings is not None) + (found.reconstruction is not None)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # Names are text, not formulae.
        figure = Plot(figsize=(3.2 * panels, 3.6), dpi=120, layout="constrained")
        figure.suptitle(f"{printable(found.name, 80)}: {names[0]}", fontsize=12)
        axes = iter(figure.subplots(1, panels))
        _show(next(axes), found.image, "As the model gets it")
        _draw_scores(next(axes), found.scores[ranked].tolist(), names)
        _draw_importance(next(axes), found)
        if found.couplings is not None:
            _draw_couplings(next(axes), found.couplings[ranked], names)
        if found.reconstruction is not None:
            _show(next(axes), found.reconstruction, "Reconstruction")
    return figure


def _show(axis: Any, image: Tensor, title: str) -> None:
    if image.shape[1] == 1:
        for channel, colour in zip(image[:, 0].float().cpu().numpy(), LINE_COLOURS, strict=False):
            axis.plot(channel, color=colour, linewidth=1)
        more = f" ({len(LINE_COLOURS)} of {len(image)} channels)" if len(image) > len(LINE_COLOURS) else ""
        axis.set(title=title + more, xlabel="Step", xlim=(-0.5, image.shape[2] - 0.5), yticks=[])
        return
    image = image if len(image) == 3 else image.mean(0, keepdim=True)
    axis.imshow(image.float().cpu().expand(3, -1, -1).permute(1, 2, 0).clamp(0, 1).numpy(), interpolation="nearest")
    axis.set(title=title, xticks=[], yticks=[])


def _draw_scores(axis: Any, scores: list[float], names: list[str]) -> None:
    bars = axis.barh(range(len(names)), scores, tick_label=names, color=["C0"] + ["0.7"] * (len(names) - 1))
    axis.bar_label(bars, fmt="%.2f", padding=2)
    axis.set(title="Scores", xlim=(0, 1.18), xticks=[0, 0.5, 1], ylim=(len(names) - 0.5, -0.5))
    axis.spines[["top", "right"]].set_visible(False)


def _draw_importance(axis: Any, found: Explanation) -> None:
    is_signal, reach = found.image.shape[1] == 1, float(found.importance.abs().max()) or 1
    _show(axis, found.image if is_signal else found.image.mean(0, keepdim=True), "")
    axis.set_title("Regions: red for, blue against")
    behind = {"extent": (*axis.get_xlim(), *axis.get_ylim()), "aspect": "auto", "alpha": 0.4} if is_signal else {}
    look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "alpha": 0.7} | behind
    heat = axis.imshow(found.importance.float().cpu().numpy(), **look)
    axis.figure.colorbar(heat, shrink=0.7, label="Fall of the logit when hidden")
    scores = f"{found.score_without:.2f}\nScore, random {HIDDEN_SHARE:.0%} hidden: {found.control_score:.2f}"
    axis.set_xlabel(f"Score, reddest {HIDDEN_SHARE:.0%} hidden: {scores}")


def _draw_couplings(axis: Any, couplings: Tensor, names: list[str]) -> None:
    shown = axis.imshow(couplings.float().cpu().numpy(), aspect="auto", vmin=0, interpolation="nearest")
    axis.figure.colorbar(shown, shrink=0.7)
    axis.set(title="Couplings", xlabel="Child capsule", yticks=range(len(names)), yticklabels=names)
    axis.locator_params("x", integer=True)
