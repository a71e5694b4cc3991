"""How much of a card's memory a trial needs, estimated before it starts, with no card and no arithmetic."""

import gc
from typing import Any

import torch
from torch import Tensor

from capsmodels.training.recipe import Recipe
from pipeline.data.prepared import PreparedData
from pipeline.tasks import TaskSettings, build_task
from pipeline.training.building import build_model

PROCESS_BYTES = 800 * 2**20  # CUDA's context and libraries, which lie outside torch's allocator.
WORKSPACE_BYTES = 512 * 2**20  # for cuDNN and cuBLAS
COPIES_OF_WEIGHTS = 18  # The weights and two moments, four times while a graph is checked; gradients; and casts.
COPIES_OF_ACTIVATIONS = 4  # Those kept and their gradients, in the graph's pool and in the eager steps that check it.


def estimate_gpu_bytes(
    model: str, options: dict[str, Any], recipe: Recipe, task_settings: TaskSettings, data: PreparedData
) -> int | None:
    """None for a model that cannot run on the meta device, as one that reads a tensor's values cannot."""
    task, kept = build_task(task_settings, data), {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage
        return tensor

    try:
        with torch.random.fork_rng(devices=[]):
            network = build_model(model, options, task, data).to("meta")
            count = min(recipe.batch_size, len(data.train))
            images = torch.empty(count, *data.input_shape, dtype=torch.uint8, device="meta")
            indices = torch.arange(count, device="meta")
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                network.loss(*task.bind(images, indices).batch(indices))
    except Exception:
        return None
    weights = sum(parameter.nbytes for parameter in network.parameters())
    activations = sum(storage.nbytes() for storage in kept.values())
    held = data.train.images.nbytes + data.val.images.nbytes
    return PROCESS_BYTES + WORKSPACE_BYTES + held + COPIES_OF_WEIGHTS * weights + COPIES_OF_ACTIVATIONS * activations


def hold_to_share(device: torch.device, share: float | None) -> None:
    """A trial that needs more than its share of a card then runs out itself, and its neighbours do not."""
    if device.type == "cuda":
        gc.collect()  # This process may still hold the memory of its last trial.
        torch.cuda.empty_cache()
        outside = PROCESS_BYTES / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(1.0 if share is None else max(0.0, share - outside), device.index)
