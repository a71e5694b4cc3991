"""From labels in any of their forms to T_k, the share of each class that is present."""

import torch
from torch import Tensor

from capsmodels.errors import UserError
from capsmodels.reference.modes import is_transformed

FEWEST_PAIRS = 16  # Fewer pairs of indices may all be of the classes 0 and 1 by chance.
AMBIGUOUS = (
    "These integer labels [batch, m] could be one-hot, or m class indices an image. Pass floats with a column for "
    "every class: one_hot(classes, num_classes).float(), or one_hot(indices, num_classes).amax(1).float()."
)


def present_classes(labels: Tensor, scores: Tensor) -> Tensor:
    """Shaped like `scores`, from class indices [batch] or [batch, m], or from a mask or soft labels [batch, classes].

    Integers that could be one-hot as well as indices are refused.
    """
    classes = scores.shape[1]
    if _are_integers(labels) and labels.ndim == 2:
        rows, columns = labels.shape
        if columns == classes == 2:
            raise UserError(AMBIGUOUS)
        if columns == classes:
            _refuse_if(((labels < 0) | (labels > 1)).any())
        elif columns > 2 or (columns == 2 and rows >= FEWEST_PAIRS):
            # `one_hot` without `num_classes` gives too few columns for a batch that lacks the last class.
            _refuse_if((labels.sum(1) == 1).all())
    return labels.to(scores.dtype) if labels.shape == scores.shape else mask_of_indices(labels, scores)


def mask_of_indices(labels: Tensor, scores: Tensor) -> Tensor:
    batch, classes = scores.shape
    if not _are_integers(labels) or labels.ndim not in (1, 2) or labels.shape[0] != batch:
        raise UserError(
            f"Expected integer labels [{batch}] or [{batch}, m], or without `targets` a mask [{batch}, {classes}], "
            f"but got {labels.dtype} {list(labels.shape)}."
        )
    # In float32, which torch 2.11's compiler takes the result of such a scatter to be.
    zeros = torch.zeros_like(scores, dtype=torch.float32)
    return zeros.scatter(1, (labels[:, None] if labels.ndim == 1 else labels).long(), 1.0).to(scores.dtype)


def _are_integers(labels: Tensor) -> bool:
    return not labels.is_floating_point() and labels.dtype != torch.bool


def _refuse_if(ambiguous: Tensor) -> None:
    if is_transformed():
        return
    if torch.compiler.is_compiling() or ambiguous.is_cuda or ambiguous.is_meta:
        torch._assert_async(~ambiguous, AMBIGUOUS)  # Reading the value would break the graph, or wait for the device.
    elif ambiguous:
        raise UserError(AMBIGUOUS)
