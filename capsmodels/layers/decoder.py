"""The reconstruction decoder."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from capsmodels.layers.base import CapsuleLayer
from capsmodels.reference.labels import present_classes
from capsmodels.reference.precision import length


class Decoder(CapsuleLayer):
    """Draws an image from class capsules with all but one zeroed: that of `labels`, or else the longest.

    Args:
        classes, dim: The input is [batch, classes, dim], and optionally labels [batch].
        image_shape: The output is [batch, *image_shape], in [0, 1].
        widths: Of the hidden layers.

    Example:
        >>> capsmodels.layers.Decoder(10, 16, (1, 28, 28))(torch.rand(2, 10, 16)).shape
        torch.Size([2, 1, 28, 28])
    """

    def __init__(
        self, classes: int, dim: int, image_shape: tuple[int, int, int], widths: Sequence[int] = (512, 1024)
    ) -> None:
        super().__init__()
        self.classes, self.dim, self.image_shape = classes, dim, image_shape
        self.layers = nn.Sequential()
        for sizes in pairwise([classes * dim, *widths, math.prod(image_shape)]):
            self.layers.extend([nn.Linear(*sizes), nn.ReLU()])
        self.layers[-1] = nn.Sigmoid()
        # The first layer sees one capsule, shorter than 1. Torch's default would all but hide it behind the biases.
        nn.init.normal_(self.layers.get_parameter("0.weight"))

    @torch.no_grad()
    def start_at(self, brightness: Tensor) -> None:
        """Start by drawing this value in each channel, so that the first steps learn shapes instead."""
        bias = self.layers[-2].get_parameter("bias")
        bias.view(len(brightness), -1).copy_(torch.logit(brightness, eps=0.01)[:, None])

    def forward(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        self.require(capsules, "batch", self.classes, self.dim)
        if labels is None:
            labels = length(capsules).squeeze(-1).argmax(1)
        shown = capsules * present_classes(labels, capsules[..., 0]).unsqueeze(-1)
        return self.layers(shown.flatten(1)).unflatten(1, self.image_shape)
