"""Which parameters an optimiser should decay."""

from typing import Any

from torch import nn

from capsmodels.routing.matrices import householder_matrices


def parameter_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Optimiser groups that spare Householder vectors, whose length means nothing, and biases, gains and norms.

    Args:
        model: Any network.
        weight_decay: For all other parameters.

    Example:
        >>> optimiser = torch.optim.AdamW(capsmodels.parameter_groups(model, weight_decay=0.05), lr=0.003)
    """
    vectors = {id(module.vectors) for module in householder_matrices(model)}
    decayed: list[nn.Parameter] = []
    spared: list[nn.Parameter] = []
    for parameter in model.parameters():
        (spared if parameter.ndim < 2 or id(parameter) in vectors else decayed).append(parameter)
    return [{"params": decayed, "weight_decay": weight_decay}, {"params": spared, "weight_decay": 0.0}]
