"""The global random generators: those that dropout and a data set's own transforms draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch


class CpuGenerators(NamedTuple):
    python: Any
    numpy: Any
    of_torch: torch.Tensor

    @classmethod
    def now(cls) -> Self:
        return cls(random.getstate(), np.random.get_state(), torch.get_rng_state())

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.of_torch)


def seed_everything(seed: int, device: torch.device) -> None:
    """Of the cards only `device` is seeded, where `torch.manual_seed` would seed them all."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Afterwards every generator goes on as if the block had not run."""
    before = CpuGenerators.now()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            seed_everything(seed, device)
            yield
    finally:
        before.restore()
