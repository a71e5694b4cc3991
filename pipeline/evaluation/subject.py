"""One trained model with the data that it is questioned on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import capsmodels
from capsmodels.models.factory import untrained_model
from capsmodels.training.images import Batch, is_correct
from pipeline.evaluation.question import NotApplicable
from pipeline.tasks import Source

NORMALISING_IMAGES = 32


def as_pixels(images: Tensor) -> np.ndarray:
    return (images.nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy()


def sample_indices(source: Source, count: int | None) -> Tensor:
    """The same random `count` images for every model; the whole split, in order, for `None`."""
    if count is None or count >= len(source):
        return torch.arange(len(source))
    return torch.from_numpy(np.random.default_rng(0).choice(len(source), count, replace=False))


@dataclass(frozen=True)
class Subject:
    """What a question's `measure` is given: one trained model, with the data that it is asked about.

    Attributes:
        model: Any registered model, in eval mode.
        test, validation: The two splits. Read them through `batches`.
        batch_size, device: Of the batches.
        featured: Whether it is its variant's best seed by validation, which pictures are drawn from.
        seed: Its trial's.

    Example:
        >>> from pipeline.evaluation.subject import Subject
        >>> from pipeline.tasks import Source, TaskSettings
        >>> split = Source((255 * images).byte(), labels, TaskSettings())
        >>> [batch.images.shape for batch in Subject(model, split, split).batches(10)]
        [torch.Size([10, 1, 28, 28])]
    """

    model: Any
    test: Source
    validation: Source
    batch_size: int = 128
    device: torch.device | str = "cpu"
    featured: bool = True
    seed: int = 0

    def load(self, indices: Tensor, source: Source | None = None) -> Batch:
        """The test images at these positions, on the device."""
        parts: Any = (self.test if source is None else source).fixed_batch(indices)
        return Batch._make(part if part is None else part.to(self.device, non_blocking=True) for part in parts)

    def batches(self, count: int | None, source: Source | None = None) -> Iterator[Batch]:
        """A random `count` test images, the same for every model, or all for `None`. `source` names another split."""
        indices = sample_indices(self.test if source is None else source, count)
        for start in range(0, len(indices), self.batch_size):
            yield self.load(indices[start : start + self.batch_size], source)

    def rows(self, count: int | None) -> Tensor:
        """The positions in the test split of the images that `batches(count)` gives."""
        return sample_indices(self.test, count)

    def sample_size(self, count: int | None) -> int:
        """How many images `batches(count)` gives."""
        return len(self.test) if count is None else min(count, len(self.test))

    def examples(self, count: int) -> Batch:
        """Images for pictures: the first of each class, whatever the model makes of them."""
        _, firsts = np.unique(self.test.labels.numpy(), return_index=True)
        spread = np.unique(np.linspace(0, len(firsts) - 1, count).round().astype(int))
        return self.load(torch.from_numpy(firsts[spread]))

    def right(self, images: Tensor, labels: Tensor) -> np.ndarray:
        """Booleans [batch]: whether the model labels each image rightly."""
        return is_correct(self.model(images), labels).cpu().numpy()

    def count_right(self, images: Tensor, labels: Tensor) -> int:
        """How many of these images the model labels rightly."""
        return int(self.right(images, labels).sum())

    def untrained(self) -> Any:
        """The model as it was before training with this seed; `None` for a network that is not a registered model."""
        model = self.model
        if not isinstance(model, capsmodels.Model):
            return None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            fresh = untrained_model(  # The public one would fetch a backbone's trained weights.
                model.name, input_shape=model.input_shape, num_classes=model.num_classes, **model.options
            )
        fresh.to(self.device, non_blocking=True).requires_grad_(False)
        fresh.checks_range = False
        fresh.input_mean.copy_(model.input_mean)
        fresh.input_std.copy_(model.input_std)
        # With batch norm's starting statistics the signal fades to almost nothing, which makes a poor control.
        norms = [module for module in fresh.eval().modules() if isinstance(module, torch.nn.BatchNorm2d)]
        if norms and len(self.validation) > 1:
            for norm in norms:
                norm.train().momentum = 1.0
            fresh(self.load(sample_indices(self.validation, NORMALISING_IMAGES), self.validation).images)
        return fresh.eval()

    def require_capsules(self) -> None:
        """Raise `NotApplicable` unless it is a capsule model."""
        if not isinstance(self.model, capsmodels.CapsuleModel):
            raise NotApplicable("has no capsules")

    def require_method(self, name: str) -> None:
        """Raise `NotApplicable` unless the model defines this method, as a plugin model need not."""
        if getattr(type(self.model), name, None) is getattr(capsmodels.Model, name):
            raise NotApplicable(f"does not define {name}()")

    def require_one_label(self) -> None:
        """Raise `NotApplicable` if the images hold two objects."""
        if self.test.settings.name == "overlapping":
            raise NotApplicable("needs one object in each image")
