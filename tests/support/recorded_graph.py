"""A stand-in for a CUDA graph. A replay repeats the recorded operations on the same tensors, and runs no Python."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsmodels.training import cuda_graph
from capsmodels.training.graphed_step import GraphedStep


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view and operation.namespace != "profiler":
            self.calls.append((operation, args, kwargs or {}, result))
        return result


def capture(work, generator):
    with _Recording() as recording:
        result = work()

    @torch.no_grad()
    def replay():
        for operation, args, kwargs, recorded in recording.calls:
            for held, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(held, torch.Tensor) and held.data_ptr() != new.data_ptr():
                    held.data.copy_(new)
        return result

    return replay


@contextmanager
def refusing_to_wait(who):
    """Only `item` counts, since torch's own operations read values on a CPU where they would not on a card."""
    item = torch.Tensor.item

    def refuse(tensor):
        raise cuda_graph.Unfit(f"{who} waits for the GPU")

    torch.Tensor.item = refuse
    try:
        yield
    finally:
        torch.Tensor.item = item


def graphed_on_the_cpu(monkeypatch, trainer, notify):
    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr(cuda_graph, "refusing_to_wait", refusing_to_wait)
    trainer.graphed = GraphedStep(trainer.step, trainer.draw, notify)
    return trainer
