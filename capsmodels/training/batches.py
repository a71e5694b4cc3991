"""Which images make up each step, and random changes to a whole batch at once, on its device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from capsmodels.training.images import Batch, LabelledImages
from capsmodels.training.recipe import Augment

ERASED_SIDE = (0.15, 0.55)  # as shares of the image's side


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


def epoch_batches(
    labels: Tensor, batch_size: int, balanced: bool, generator: torch.Generator, images: int | None = None
) -> Tensor:
    """Indices [steps, batch] for an epoch of `images`, by default one pass over the labels.

    The last batch is filled up from the first, so every step has the same shape.
    """
    images = images or len(labels)
    batch_size = min(batch_size, images)
    total = steps_per_epoch(images, batch_size) * batch_size
    if balanced:
        weights = 1 / labels.bincount().double()[labels]
        return torch.multinomial(weights, total, replacement=True, generator=generator).view(-1, batch_size)
    passes = range(math.ceil(images / len(labels)))
    order = torch.cat([torch.randperm(len(labels), generator=generator, device=labels.device) for _ in passes])[:images]
    return torch.cat([order, order[: total - images]]).view(-1, batch_size)


class Drawing:
    """From the indices of a step's images to its batch: the task, the augmentation and mixup."""

    def __init__(self, source: LabelledImages, settings: Augment, classes: int, device: torch.device) -> None:
        self.source, self.settings, self.classes, self.generator = source, settings, classes, torch.Generator(device)

    def __call__(self, indices: Tensor, share: float | Tensor) -> Batch:
        batch = augment(self.source.batch(indices, self.generator), self.settings, self.generator)
        return mix_up(batch, share, self.classes) if self.settings.mixup else batch


def augment(batch: Batch, settings: Augment, generator: torch.Generator) -> Batch:
    """Reconstruction targets move with their image. Pixels from beyond the edge are black."""
    images, labels, targets = batch
    channels = images.shape[1]
    if settings.colour:
        factors = 1 + settings.colour * (2 * _uniform(images, 3, generator) - 1)
        images = jitter_colour(images, *factors[..., None, None, None])
    layers = images if targets is None else torch.cat([images, targets.flatten(1, 2)], dim=1)
    if settings.rotate or settings.scale or settings.crop:
        layers = _warp(layers, settings, generator)
    if settings.flip:
        layers = torch.where(_uniform(layers, 1, generator).view(-1, 1, 1, 1) < 0.5, layers.flip(-1), layers)
    if settings.shift:
        layers = _shift(layers, settings.shift, generator)
    if settings.erase:
        layers = _erase(layers, settings.erase, generator)
    if targets is None:
        return Batch(layers, labels)
    return Batch(layers[:, :channels], labels, layers[:, channels:].reshape(targets.shape))


def jitter_colour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """In this order, each a blend with black, with the mean grey, and with the image in grey."""
    images = (images * brightness).clamp(0, 1)
    images = torch.lerp(_grey(images).mean((1, 2, 3), keepdim=True), images, contrast).clamp(0, 1)
    return torch.lerp(_grey(images), images, saturation).clamp(0, 1)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def mix_up(batch: Batch, share: float | Tensor, classes: int) -> Batch:
    """Each image blended with its neighbour in the shuffled batch, and their labels alike."""
    labels = functional.one_hot(batch.labels, classes).to(batch.images.dtype)
    return Batch(*(torch.lerp(part.roll(1, 0), part, share) for part in (batch.images, labels)))


def _uniform(images: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return torch.rand(count, len(images), generator=generator, device=images.device)


def _shift(images: Tensor, pixels: int, generator: torch.Generator) -> Tensor:
    """Whole pixels only, so that nothing is blurred."""
    count, _, height, width = images.shape
    top, left = torch.randint(2 * pixels + 1, (2, count), generator=generator, device=images.device)
    if height == 1:  # A signal moves in time, and its ends are held, since it has no black.
        padded, top = functional.pad(images, [pixels, pixels, 0, 0], mode="replicate"), torch.zeros_like(top)
    else:
        padded = functional.pad(images, [pixels] * 4)
    return padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count, device=images.device), :, top, left]


def _warp(images: Tensor, settings: Augment, generator: torch.Generator) -> Tensor:
    """Rotation, zoom and crop in one resampling."""
    height, width = images.shape[2:]
    turn, zoom, window, across, down = _uniform(images, 5, generator) * 2 - 1
    smallest = settings.crop / min(height, width) if settings.crop else 1.0
    slack = (1 - smallest) * (window + 1) / 2
    reach = (1 - slack) / (1 + settings.scale * zoom)
    angle = math.radians(settings.rotate) * turn
    cos, sin = reach * angle.cos(), reach * angle.sin()
    # The grid runs from -1 to 1 on both axes, so a true rotation needs the aspect ratio.
    matrix = torch.stack([cos, -sin * height / width, slack * across, sin * width / height, cos, slack * down], dim=1)
    grid = functional.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)


def _erase(images: Tensor, share: float, generator: torch.Generator) -> Tensor:
    chosen, tall, top, wide, left = _uniform(images, 5, generator)
    rows, columns = _span(images.shape[2], tall, top), _span(images.shape[3], wide, left)
    erased = (chosen < share)[:, None, None] & rows[:, :, None] & columns[:, None, :]
    return images.masked_fill(erased[:, None], 0)


def _span(side: int, size: Tensor, position: Tensor) -> Tensor:
    least, most = ERASED_SIDE
    length = (least + (most - least) * size[:, None]) * side
    start = position[:, None] * (side - length)
    centres = torch.arange(side, device=size.device) + 0.5
    return (centres >= start) & (centres < start + length)
