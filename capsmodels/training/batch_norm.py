"""Batch norm's running statistics in the first steps of a run, while they still hold their starting values."""

from collections.abc import Iterable

from torch import Tensor, nn

from capsmodels.common.devices import evaluating

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
NEGLIGIBLE = 1e-6  # A variance can be a thousandth of its starting value.


def settle_batch_norms(model: nn.Module, steps: int, batches: Iterable[Tensor]) -> None:
    """Measure anew, on these images, each running statistic that has not forgotten its start after `steps`.

    After 15 steps a fifth of a running variance is still its starting value, and eval mode then gives other scores
    than training did. A frozen norm, which stays in eval mode, keeps its statistics.
    """
    learning = [each for each in model.train().modules() if isinstance(each, NORMS) and each.training]
    momenta = {norm: norm.momentum for norm in learning if norm.momentum and (1 - norm.momentum) ** steps > NEGLIGIBLE}
    if not momenta:
        return
    with evaluating(model):
        try:
            for number, images in enumerate(batches, start=1):
                for norm in momenta:
                    norm.training, norm.momentum = True, 1 / number  # Their plain mean.
                model(images)
        finally:
            for norm, momentum in momenta.items():
                norm.momentum = momentum
