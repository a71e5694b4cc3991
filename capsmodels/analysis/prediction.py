"""Labels for images, in files or in memory, prepared exactly as the model's training images were."""

import os
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsmodels.common.devices import evaluating
from capsmodels.common.randomness import seeded
from capsmodels.common.shipped import model_file
from capsmodels.common.validation import validate
from capsmodels.data.appearance import Resemblance
from capsmodels.data.choices import Choices
from capsmodels.data.description import description_of
from capsmodels.data.examples import holds_objects, open_images
from capsmodels.data.files import VALUES_AT_ONCE, FileReader
from capsmodels.data.images.finding import PassedOver, find_images
from capsmodels.data.images.preparation import Fit
from capsmodels.data.layout import Layout
from capsmodels.data.reader import Chunk, Reader
from capsmodels.errors import UserError
from capsmodels.models.base import Model
from capsmodels.reference.precision import widen
from capsmodels.storage.saving import load_model, unwrapped

PathLike = str | os.PathLike[str]
Warn = Callable[[str], object]


class Prediction(NamedTuple):
    """One image's label, from `predict`.

    Attributes:
        file: Its path, or `image 0`, `image 1` and so on for images in memory.
        label: The name of its top class.
        score: That class capsule's length, or the CNN's probability.

    Example:
        >>> file, label, score = capsmodels.predict(model, images[0])[0]
        >>> file
        'image 0'
    """

    file: str
    label: str
    score: float


class Scores(NamedTuple):
    files: list[str]
    class_names: list[str]
    scores: np.ndarray  # [files, classes]

    def best(self) -> list[Prediction]:
        labels = [self.class_names[label] for label in self.scores.argmax(axis=1)]
        return list(map(Prediction, self.files, labels, self.scores.max(axis=1).tolist()))


def predict(
    model: Model | PathLike,
    images: Any,
    *,
    batch_size: int = 64,
    skip_bad_files: bool = False,
    bit_depth: int | None = None,
    layout: Layout | None = None,
    resize: Fit | None = None,
    warn: Warn = warnings.warn,
) -> list[Prediction]:
    """The top class of each image. They are prepared as the model's training images were, or refused.

    Args:
        model: A model on any device, the path of a model file, or the name of pretrained weights.
        images: Image files, and folders that hold them at any depth. Or images in memory: one, a list, an array
            or tensor of them, or a torch `Dataset`.
        batch_size: Images scored at once.
        skip_bad_files: Whether to go on without the files that cannot be read. By default they are refused.
        bit_depth: The bits in use in 16-bit files, if they are not those of the model's training images.
        layout: The axes of an array, such as `NHWC`, where the model's shape does not settle them.
        resize: `pad`, `crop` or `stretch`: how the training images were resized, where the model does not know.
        warn: Hears of files that were skipped, and of images that are plainly unlike those of training.

    Example:
        >>> [prediction.file for prediction in capsmodels.predict(model, images[:2])]
        ['image 0', 'image 1']
    """
    reading: dict[str, Any] = {"skip_bad_files": skip_bad_files, "bit_depth": bit_depth, "layout": layout}
    return predict_scores(model, images, batch_size=batch_size, resize=resize, warn=warn, **reading).best()


def predict_scores(
    model: Model | PathLike,
    images: Any,
    *,
    batch_size: int = 64,
    skip_bad_files: bool = False,
    bit_depth: int | None = None,
    layout: Layout | None = None,
    resize: Fit | None = None,
    warn: Warn = warnings.warn,
) -> Scores:
    """As `predict`, with the score of every class: `files`, `class_names`, and `scores` [images, classes].

    Args:
        model, images, batch_size, skip_bad_files, bit_depth, layout, resize, warn: As for `predict`.

    Example:
        >>> capsmodels.predict_scores(model, images[:2]).scores.shape
        (2, 3)
    """
    choices = validate(Choices, {"layout": layout, "resize": resize}, "predict")
    network, names, scores = open_model(model), list[str](), []
    with seeded(0, network.input_mean.device), evaluating(network):
        reader = reader_of(images, network, choices, bit_depth, skip_bad_files, warn)
        for chunk, batch in inputs_of(reader, network, batch_size, warn):
            names += chunk.names
            scores.append(widen(classify(network, batch)).cpu())
    return Scores(names, network.class_names, torch.cat(scores).numpy())


def open_model(model: torch.nn.Module | PathLike) -> Model:
    return load_model(model_file(model)) if isinstance(model, str | os.PathLike) else unwrapped(model)


def reader_of(
    images: Any, model: Model, choices: Choices, bit_depth: int | None, skip_bad_files: bool, warn: Warn
) -> Reader | FileReader:
    """For files or for images in memory."""
    description = description_of(model).with_fit(choices.resize)
    if isinstance(images, str | os.PathLike):
        images = [images]
    elif isinstance(images, Iterator | set | tuple) or holds_objects(images):
        images = list(images)
    if isinstance(images, list) and all(isinstance(each, str | os.PathLike) for each in images):
        return FileReader(list_files(images, warn), description, model.input_shape, bit_depth, skip_bad_files, warn)
    if bit_depth is not None:
        raise UserError("bit_depth: it is for files. Divide these images by their white instead.")
    examples = open_images(images, "images", description.axes(choices.layout, model.input_shape))
    return Reader.of_new(examples, description, model.input_shape)


def inputs_of(
    reader: Reader | FileReader, model: Model, batch_size: int, warn: Warn, surveyed: bool = False
) -> Iterator[tuple[Chunk, Tensor]]:
    """Each batch as the model takes it. If they are unlike its training images, `warn` hears of it at the end."""
    if batch_size < 1:
        raise UserError(f"batch_size: must be at least 1, not {batch_size}.")
    resemblance = Resemblance(model, reader.description.are_pictures)
    for chunk in reader.chunks(images_at_once(model, batch_size), surveyed):
        resemblance.add(chunk.names, chunk.pixels, chunk.stored is None or chunk.stored[0].dtype == np.uint8)
        yield chunk, model.from_pixels(chunk.pixels.to(model.input_mean))
    for warning in resemblance.warnings():
        warn(warning)


def one_by_one(model: Model, images: Any, warn: Warn) -> Iterator[tuple[str, Tensor]]:
    """Each image's name, and a batch of it alone."""
    for chunk, batch in inputs_of(reader_of(images, model, Choices(), None, False, warn), model, 1, warn):
        yield chunk.names[0], batch


def one_input(model: Model, image: Any, warn: Warn) -> tuple[str, Tensor]:
    first, *more = islice(one_by_one(model, image, warn), 2)
    if more:
        raise UserError("image: it holds several images. Give one at a time.")
    return first


def images_at_once(model: Model, wanted: int) -> int:
    return max(1, min(wanted, VALUES_AT_ONCE // model.largest_tensor))


def list_files(paths: list[PathLike], warn: Warn) -> list[str]:
    passed_over = PassedOver()
    files: list[str] = []
    for path in (os.fspath(each) for each in paths):
        files += find_images(path, passed_over) if Path(path).is_dir() else [path]
    for line in passed_over.lines():
        warn(line)
    if not files:
        raise UserError(f"No images in {', '.join(map(str, paths)) or 'an empty list of paths'}.")
    return files


def classify(model: Model, images: Tensor) -> Tensor:
    try:
        return model(images)
    except UserError:
        if model.input_scale is None:
            raise
        low, high = model.input_scale[0].min(), model.input_scale[1].max()  # Its own words are about pixels.
        raise UserError(
            f"The model was trained on values from {low:.5g} to {high:.5g}, but these run from {images.min():.5g} to "
            f"{images.max():.5g}. Scale them as in training. If you mean to go so far, set model.input_range = None."
        ) from None
    except RuntimeError as error:
        if "can't allocate memory" not in str(error):  # On the CPU, torch has no type of its own for it.
            raise
        size = "×".join(map(str, images.shape))
        remedy = "Lower --batch-size (batch_size)." if len(images) > 1 else "Use a machine with more."
        raise UserError(f"There is not enough memory for this model to classify {size} values. {remedy}") from None
