"""How stored images become model inputs: as they are, placed on a canvas, overlapped in pairs, or coloured."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from capsmodels.common.settings import StrictSettings
from capsmodels.data.description import Description
from capsmodels.errors import UserError, suggest
from capsmodels.training.images import Batch as Batch  # Plugins import it from here.
from capsmodels.training.images import LabelledImages
from pipeline.data.prepared import PreparedData, Split
from pipeline.extensions import TASKS, load_plugins

Shape = tuple[int, int, int]
TASK_OF_SETTING = {"canvas": "placed", "shift": "overlapping", "hues": "coloured"}


class TaskSettings(StrictSettings):
    """How stored images become model inputs, in training and in evaluation."""

    name: str = Field(
        "plain",
        description="`plain`: images as stored. `placed`: each at a random position on a larger canvas. "
        "`overlapping`: two of different classes added together. `coloured`: grey images in a random hue. "
        "Or a file in `plugins/`.",
    )
    canvas: int = Field(40, ge=1, le=1024, description="`placed` only: the side of the canvas, in pixels.")
    shift: int = Field(4, ge=0, le=128, description="`overlapping` only: how far each image may move, in pixels.")
    hues: int | None = Field(
        None, ge=1, description="`coloured` only: the number of evenly spaced hues. `null` allows every hue."
    )
    options: dict[str, Any] = Field({}, validate_default=True, description="The options of a task in `plugins/`.")

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        load_plugins()
        if name not in TASKS.names():
            raise ValueError(f"unknown value {name!r}. {suggest(name, TASKS.names())}")
        return name

    @field_validator("options")
    @classmethod
    def _with_defaults(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return TASKS.get(info.data.get("name", "plain")).Options.model_validate(options).model_dump(mode="json")

    @model_validator(mode="after")
    def _refuse_settings_of_other_tasks(self) -> Self:
        for key, task in TASK_OF_SETTING.items():
            if self.name != task and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} belongs to the task {task!r}, and the task is {self.name!r}. Remove it.")
        return self


class Source(LabelledImages):
    """A task: how one split's stored images become batches.

    A subclass defines `compose(indices, uniform)`, and `input_shape` if the images change size. `uniform` is
    [batch, draws] random numbers, and `self.pixels(indices)` gives floats [batch, C, H, W] in [0, 1].

    Args:
        images: [N, C, H, W]: uint8, or float32 for arrays that are no pictures.
        labels: [N].
        settings: The section `task` of `params.yaml`.

    Example:
        >>> from pipeline.tasks import Batch, Source, TaskSettings
        >>> class Inverted(Source):
        ...     def compose(self, indices, uniform):
        ...         return Batch(1 - self.pixels(indices), self.labels[indices])
        >>> Inverted((255 * images).byte(), labels, TaskSettings()).fixed_batch(torch.arange(4)).images.shape
        torch.Size([4, 1, 28, 28])
    """

    version: ClassVar[int] = 1  # A built-in task raises its own when its batches change.

    class Options(StrictSettings):
        pass

    def __init__(self, images: Tensor, labels: Tensor, settings: TaskSettings) -> None:
        super().__init__(images, labels)
        self.settings = settings

    @staticmethod
    def input_shape(stored: Shape, settings: TaskSettings) -> Shape:
        return stored

    @staticmethod
    def files(settings: TaskSettings) -> list[Path]:
        """The files that it reads, besides any that an option names. Their content joins each trial's key."""
        return []


@TASKS.register("plain")
class Plain(Source):
    """The images as they are stored."""

    version = 1


def place(images: Tensor, uniform: Tensor, height: int, width: int) -> Tensor:
    """Put each image whole on its own canvas. `uniform` [B, 2] chooses its row and its column."""
    count, channels = images.shape[:2]
    spare_rows, spare_columns = height - images.shape[2], width - images.shape[3]
    padded = F.pad(images, (spare_columns, spare_columns, spare_rows, spare_rows))
    rows = (uniform[:, :1] * (spare_rows + 1)).long() + torch.arange(height, device=images.device)
    columns = (uniform[:, 1:2] * (spare_columns + 1)).long() + torch.arange(width, device=images.device)
    window = (rows[:, :, None] * padded.shape[3] + columns[:, None, :]).view(count, 1, -1)
    return padded.flatten(2).gather(2, window.expand(-1, channels, -1)).view(count, channels, height, width)


@TASKS.register("placed")
class Placed(Source):
    """Each image at a random position on a black canvas: the training set of the CapsNet paper's affine protocol."""

    draws, version = 2, 1

    @staticmethod
    def input_shape(stored: Shape, settings: TaskSettings) -> Shape:
        channels, height, width = stored
        if settings.canvas < max(height, width):
            raise UserError(
                f"task.canvas: {settings.canvas} pixels cannot hold the {height}×{width} images. "
                f"Use at least {max(height, width)}."
            )
        return channels, settings.canvas, settings.canvas

    def compose(self, indices: Tensor, uniform: Tensor) -> Batch:
        side = self.settings.canvas
        return Batch(place(self.pixels(indices), uniform, side, side), self.labels[indices])


@TASKS.register("overlapping")
class Overlapping(Source):
    """The CapsNet paper's MultiMNIST, made on the fly: two classes from one split, shifted, added and clipped at 1."""

    draws, version = 5, 1

    def __init__(self, images: Tensor, labels: Tensor, settings: TaskSettings) -> None:
        super().__init__(images, labels, settings)
        self._sorted_labels, self._by_class = labels.sort(stable=True)

    @staticmethod
    def input_shape(stored: Shape, settings: TaskSettings) -> Shape:
        channels, height, width = stored
        return channels, height + 2 * settings.shift, width + 2 * settings.shift

    def _partners(self, labels: Tensor, uniform: Tensor) -> Tensor:
        """Uniform among the images of other classes: draw a rank in class order, and step over the own class."""
        start = torch.searchsorted(self._sorted_labels, labels)
        same = torch.searchsorted(self._sorted_labels, labels, right=True) - start
        rank = (uniform * (len(self) - same)).long()
        return self._by_class[rank + same * (rank >= start)]

    def compose(self, indices: Tensor, uniform: Tensor) -> Batch:
        indices = indices.to(self.labels.device, non_blocking=True)
        pairs = torch.stack([indices, self._partners(self.labels[indices], uniform[:, 0])], dim=1)
        pixels = self.pixels(pairs.flatten())
        height, width = (side + 2 * self.settings.shift for side in pixels.shape[2:])
        alone = place(pixels, uniform[:, 1:].reshape(-1, 2), height, width).unflatten(0, (-1, 2))
        return Batch(alone.sum(1).clamp_(max=1), self.labels[pairs], alone)


@TASKS.register("coloured")
class Coloured(Source):
    """Grey images in a random hue that says nothing about the class."""

    draws, version = 1, 1

    @staticmethod
    def input_shape(stored: Shape, settings: TaskSettings) -> Shape:
        channels, height, width = stored
        if channels != 1:
            raise UserError(
                f"task.name: 'coloured' tints grey images, and these have {channels} channels. "
                "Use 'plain': hue is evaluated on any colour images."
            )
        return 3, height, width

    def compose(self, indices: Tensor, uniform: Tensor) -> Batch:
        hues = self.settings.hues
        turns = uniform if hues is None else (uniform * hues).floor() / hues
        # A circle around the grey axis inside the RGB cube, so that a change of hue is a rotation and never clips.
        tint = 0.5 + 0.5 * torch.cos(math.tau * (turns - torch.arange(3, device=turns.device) / 3))
        return Batch(self.pixels(indices) * tint[:, :, None, None], self.labels[indices])


@dataclass(frozen=True)
class Task:
    """A task on one data set: the shape that models are built for, and a source for each split."""

    settings: TaskSettings
    input_shape: Shape
    mean: tuple[float, ...]
    std: tuple[float, ...]
    description: Description

    def bind(self, images: Tensor, labels: Tensor) -> Source:
        """One split: its stored images [N, C, H, W] and their labels, on any device."""
        source = TASKS.get(self.settings.name)(images, labels, self.settings)
        source.scale, source.are_pictures = self.description.stored_scale, self.description.are_pictures
        return source

    def bind_split(self, split: Split, device: torch.device | str = "cpu") -> Source:
        """On a CPU the images stay in their read-only file, which does no harm: a source only ever indexes them."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.bind(torch.from_numpy(split.images).to(device), torch.from_numpy(split.labels).to(device))


def build_task(settings: TaskSettings, data: PreparedData) -> Task:
    if settings.name in TASK_OF_SETTING.values() and not data.description.are_pictures:
        raise UserError(f"task.name: {settings.name!r} is for pictures, and these arrays are none. Use 'plain'.")
    channels, height, width = data.input_shape
    shape = TASKS.get(settings.name).input_shape((channels, height, width), settings)
    copies = shape[0] // channels
    return Task(settings, shape, tuple(data.mean) * copies, tuple(data.std) * copies, data.description)
