"""The CapsNet paper's way to see what a capsule's dimensions stand for: move each, and decode."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsmodels.analysis.prediction import PathLike, one_input, open_model
from capsmodels.common.devices import evaluating
from capsmodels.common.names import printable
from capsmodels.errors import OptionError, UserError
from capsmodels.models.base import Model

if TYPE_CHECKING:
    from capsmodels.analysis.plotting import Plot

OFFSETS = tuple(step / 20 for step in range(-5, 6))  # the paper's: -0.25 to 0.25 in steps of 0.05


@dataclass(frozen=True)
class Perturbations:
    """What `perturb_dimensions` returns. A notebook shows it as a picture.

    Attributes:
        images: [dimensions, offsets, C, H, W], in [0, 1].
        offsets: What was added to the dimension.
        class_name: The top class, whose capsule was moved.

    Example:
        >>> figure = capsmodels.perturb_dimensions("mnist-decoder", images[0]).plot()
    """

    images: Tensor
    offsets: tuple[float, ...]
    class_name: str

    def plot(self) -> "Plot":
        """A row a dimension and a column an offset, as a matplotlib figure."""
        from capsmodels.analysis.capsule_plots import moved_dimensions

        return moved_dimensions(self.images.float().cpu().numpy(), self.offsets, printable(self.class_name, 40))

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()


def perturb_dimensions(model: Model | PathLike, image: Any, offsets: Sequence[float] = OFFSETS) -> Perturbations:
    """Decode the capsule of an image's top class, with each of its dimensions moved in turn.

    Args:
        model: A model with a decoder, the path of its file, or the pretrained weights `mnist-decoder`.
        image: As for `explain`.
        offsets: What is added to a dimension. By default the CapsNet paper's −0.25 to 0.25, in steps of 0.05.

    Example:
        >>> capsmodels.perturb_dimensions("mnist-decoder", images[0]).images.shape
        torch.Size([16, 11, 1, 28, 28])
    """
    network: Any = open_model(model)
    if not network.has_decoder:
        remedy = "Train one with the option decoder=True, or try the pretrained 'mnist-decoder'."
        raise UserError(f"This {network.name} has no decoder. {remedy}")
    if not (offsets := tuple(map(float, offsets))):
        raise OptionError("offsets", "it is empty. Give numbers such as [-0.2, 0, 0.2].")
    _, images = one_input(network, image, warnings.warn)
    with evaluating(network):
        label = network(images)[0].argmax()
        drawn = decoded_with_moves(network, network.encode(images)[0], label, offsets)
    return Perturbations(drawn, offsets, network.class_names[int(label)])


def decoded_with_moves(model: Any, capsules: Tensor, label: Tensor, offsets: Sequence[float] = OFFSETS) -> Tensor:
    """One image's capsules [classes, dim] -> [dim, offsets, C, H, W]. The decoder sees only that of `label`."""
    moves = torch.eye(capsules.shape[1])[:, None, None] * torch.tensor(offsets)[:, None, None]
    moved = capsules + moves.to(capsules)
    return torch.stack([model.decode(row, label.expand(len(offsets))) for row in moved])
