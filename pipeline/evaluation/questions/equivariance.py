"""Whether a change to the image moves the class capsule by one linear map, against controls that share the test."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import capsmodels
from pipeline.evaluation import transforms
from pipeline.evaluation.linear_maps import FOLDS, score_ladder
from pipeline.evaluation.question import Answer, NotApplicable, QuestionSettings
from pipeline.evaluation.subject import Subject

version = 1
FOR_PICTURES = True
ABOUT_OPTIONS = {"decoder"}
FEWEST_IMAGES = 2 * FOLDS
ACTIVE_SHARE = 0.25
GUESSES = ("map", "identity", "mean")


class Settings(QuestionSettings):
    classes: int = Field(
        4, ge=1, description="Classes that are studied, evenly spaced. Each has its own capsule and map."
    )
    images_per_class: int = Field(24, ge=FEWEST_IMAGES, description="Test images of each of those classes.")
    reach: int = Field(2, ge=1, le=10, description="Steps taken in each direction from the unchanged image.")
    rotation: float = Field(10, gt=0, le=180, description="One step of rotation, in degrees.")
    scale: float = Field(1.1, gt=1, le=2, description="One step of scale, as a factor.")
    shift: float = Field(1, gt=0, description="One step to the right, in pixels.")
    thickness: float = Field(
        0.7, gt=0, le=1, description="How far strokes grow or thin at the last step, in pixels on each side."
    )
    hue: float = Field(45, gt=0, le=180, description="One step of hue, in degrees. Colour images only.")
    width: int = Field(
        16,
        ge=1,
        description="Features of a model without capsules or a decoder are cut to this many principal components.",
    )


class View(NamedTuple):
    vectors: Tensor  # [images, width]: the true class's capsule, or the features
    active: Tensor | None  # [images, primary capsules]: the longest quarter


Change = tuple[Callable[[Tensor, Tensor], Tensor], float]


def steps(settings: Settings, channels: int) -> dict[str, Change]:
    changes: dict[str, Change] = {
        "rotation": (transforms.rotate, settings.rotation),
        "scale": (transforms.scale, math.log(settings.scale)),
        "shift": (transforms.shift, settings.shift),
        "thickness": (transforms.thicken, settings.thickness / settings.reach),
    }
    return changes | ({"hue": (transforms.turn_hue, settings.hue)} if channels == 3 else {})


def longest_share(lengths: Tensor) -> Tensor:
    longest = lengths.topk(max(1, round(ACTIVE_SHARE * lengths.shape[1]))).indices
    return torch.zeros_like(lengths, dtype=torch.bool).scatter_(1, longest, True)


def share_staying(before: Tensor, after: Tensor) -> float:
    return float((before & after).sum() / before.sum())


def _has_a_vector_a_class(model: Any) -> bool:
    """A CNN with a decoder is judged as capsules are: by the vector from which the image is drawn."""
    return isinstance(model, capsmodels.CapsuleModel) or model.has_decoder


def _view(model: Any, images: Tensor, labels: Tensor) -> View:
    if not _has_a_vector_a_class(model):
        return View(model.features(images), None)
    layer = dict(model.encoder.named_children()).get("primary") if isinstance(model, capsmodels.CapsuleModel) else None
    # A hook, because `capsmodels.inspect` would also work out every coupling, at several times the cost.
    primary: list[Tensor] = []
    with ExitStack() as hooks:
        if layer:
            hooks.enter_context(layer.register_forward_hook(lambda _layer, _given, produced: primary.append(produced)))
        capsules = model.encode(images)
    if isinstance(layer, capsmodels.layers.PrimaryMatrixCapsules):
        primary[0] = primary[0][..., -1:]  # The activation, which stands after the pose.
    active = longest_share(primary[0].norm(dim=-1).flatten(1)) if primary else None
    return View(capsules[torch.arange(len(labels), device=labels.device), labels], active)


def _view_all(subject: Subject, model: Any, indices: Tensor, change: Change | None, rung: int) -> View:
    views = []
    for part in indices.split(subject.batch_size):
        images, labels, _ = subject.load(part)
        if change:
            images = change[0](images, images.new_full((len(images),), rung * change[1]))
        views.append(_view(model, images, labels))
    masks = [view.active for view in views if view.active is not None]
    return View(torch.cat([view.vectors for view in views]), torch.cat(masks) if masks else None)


def _images_by_class(subject: Subject, settings: Settings) -> list[Tensor]:
    labels = subject.test.labels
    large_enough = (labels.bincount() >= FEWEST_IMAGES).nonzero()[:, 0]
    if not len(large_enough):
        raise NotApplicable(f"needs a class with {FEWEST_IMAGES} test images")
    spaced = np.unique(np.linspace(0, len(large_enough), settings.classes, endpoint=False).astype(int))
    return [(labels == label).nonzero()[: settings.images_per_class, 0] for label in large_enough[spaced]]


def _study(subject: Subject, model: Any, by_class: list[Tensor], settings: Settings, prefix: str = "") -> Answer:
    indices, sizes = torch.cat(by_class), [len(images) for images in by_class]
    answer, metrics = Answer(images=len(indices)), {}
    centre = _view_all(subject, model, indices, None, 0)
    width = centre.vectors.shape[1]
    if not _has_a_vector_a_class(model):
        width = min(width, settings.width)
    for name, change in steps(settings, model.input_shape[0]).items():
        rungs = [
            _view_all(subject, model, indices, change, rung) if rung else centre
            for rung in range(-settings.reach, settings.reach + 1)
        ]
        ladder = torch.stack([rung.vectors for rung in rungs], dim=1).cpu()
        scores = [score_ladder(part, width) for part in ladder.split(sizes)]
        if found := [score for score in scores if score]:
            weights = [score.errors.shape[1] for score in found]
            for key in ("map_r2", "identity_r2", "read_back"):
                metrics[f"{name}_{key}"] = fmean([getattr(score, key) for score in found], weights)
            # A class with nothing to predict has no error of any kind, and so no weight.
            errors = [score.errors if score else torch.zeros(3, n) for score, n in zip(scores, sizes, strict=True)]
            for guess, values in zip(GUESSES, torch.cat(errors, dim=1).float(), strict=True):
                answer.keep(indices, **{f"{prefix}{name}_{guess}_error": values})
        lengths = ladder.norm(dim=-1)
        unchanged = lengths[:, settings.reach, None]
        metrics[f"{name}_length_change"] = float((lengths[:, [0, -1]] - unchanged).abs().mean() / unchanged.mean())
        if centre.active is not None:
            ends = [rung.active for rung in (rungs[0], rungs[-1]) if rung.active is not None]
            metrics[f"{name}_primary_staying"] = fmean(share_staying(centre.active, end) for end in ends)
    answer.metrics = {prefix + key: value for key, value in metrics.items()}
    answer.details = {"width": width, "classes": len(by_class), "changes": list(steps(settings, model.input_shape[0]))}
    return answer


def measure(subject: Subject, settings: Settings) -> Answer:
    subject.require_one_label()
    subject.require_method("features")
    by_class = _images_by_class(subject, settings)
    answer = _study(subject, subject.model, by_class, settings)
    if (untrained := subject.untrained()) is not None:
        control = _study(subject, untrained, by_class, settings, "untrained_")
        answer.metrics |= control.metrics
        answer.arrays |= control.arrays
    return answer
