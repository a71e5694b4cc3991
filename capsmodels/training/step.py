"""One step of training, its precision, and the process that it runs in. No step reads back from the device."""

import ctypes
import platform
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capsmodels.common.devices import cudnn_choosing, tensor_float32
from capsmodels.routing.matrices import formed_at_once, householder_matrices
from capsmodels.training.images import Batch, count_correct
from capsmodels.training.optimisation import build_optimiser, build_schedule
from capsmodels.training.ranks import Ranks
from capsmodels.training.recipe import Recipe

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune_process(threads: int) -> None:
    """Process-wide. Only a process that exists to train calls this."""
    # Denormals, which decayed optimiser moments are full of, take a slow path in the processor. The flag belongs to a
    # thread and is inherited, so it is set before torch starts its pool.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh, and its page faults cost more than the arithmetic on it.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def resolve_precision(setting: str, device: torch.device) -> str:
    """bfloat16 only where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if setting != "auto":
        return setting
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


class TrainingStep:
    def __init__(self, model: nn.Module, recipe: Recipe, total_steps: int, precision: str, ranks: Ranks) -> None:
        self.device, self.precision, self.ranks = next(model.parameters()).device, precision, ranks
        is_channels_last = self.device.type != "cpu" and getattr(model, "is_channels_last", True)
        self.layout = torch.channels_last if is_channels_last else torch.contiguous_format
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=self.layout)
        self.model = model if ranks.count == 1 else DistributedDataParallel(model)
        self.optimiser = build_optimiser(model, recipe)
        self.schedule = build_schedule(self.optimiser, recipe, total_steps)
        self.tf32, self.repeatable = recipe.tf32, recipe.repeatable
        # It saves launches, which cost a CPU nothing.
        self.orthogonal = [] if self.device.type == "cpu" else householder_matrices(model)

    def __call__(self, batch: Batch) -> Tensor:
        """Learn from this rank's share of the batch. Returns that share's summed loss and its number of hits."""
        totals = self.differentiate(batch)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.schedule.step()
        return totals

    def differentiate(self, batch: Batch) -> Tensor:
        images, labels, targets = (None if part is None else self.ranks.share(part) for part in batch)
        assert images is not None and labels is not None
        with tensor_float32(self.tf32), cudnn_choosing(self.repeatable):
            lowered = (
                torch.autocast(self.device.type, torch.bfloat16) if self.precision == "bfloat16" else nullcontext()
            )
            with formed_at_once(self.orthogonal), lowered:
                loss, scores = self.model(images.contiguous(memory_format=self.layout), labels, targets)
            # DDP averages over ranks, which is the batch's mean only if their shares are equal.
            weight = len(images) * self.ranks.count / len(batch.images)
            (loss if weight == 1 else loss * weight).backward()
        return torch.stack([loss.detach().float() * len(images), count_correct(scores.detach(), labels).float()])
