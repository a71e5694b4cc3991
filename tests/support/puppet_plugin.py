"""Copied into a test project's plugins: a real capsule model that stalls or fails when the test says so.

The test steers it through files in $PUPPET_STRINGS, so that neither its options nor its key change.
"""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import ray
import torch

import capsmodels.checks.doctor
from capsmodels.models.orthcaps import OrthCapsS

if "PUPPET_CARD" in os.environ:  # Ray's logical GPU passes for a real one.
    capsmodels.checks.doctor.find_cards = lambda: [{"index": 0, "gigabytes": 80, "problem": None}]


@capsmodels.register_model("puppet")
class Puppet(OrthCapsS):
    @dataclass(frozen=True)
    class Options(OrthCapsS.Options):
        stem_channels: tuple[int, ...] = (4, 4)
        stem_strides: tuple[int, ...] = (2, 2)
        primary_types: int = 4
        fault: str = "none"

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def loss(self, images, labels, targets=None):
        if images.is_meta:
            return super().loss(images, labels, targets)
        strings = Path(os.environ["PUPPET_STRINGS"])
        self._note(strings / f"{'trained' if self.training else 'scored'}-{os.getpid()}", images)
        if not self.training:
            return super().loss(images, labels, targets)
        self.steps += 1
        while (strings / f"hold-at-{int(self.steps)}").exists():
            (strings / f"held-{os.getpid()}").write_text(os.environ.get("PUPPET_NODE", ""))
            time.sleep(0.05)
        # Dropout makes the result depend on the global random state too.
        loss, scores = super().loss(torch.dropout(images, 0.1, True), labels, targets)
        for path in strings.glob(f"seed-{self.metadata['seed']}-*"):
            self._fail(loss, path.name.rpartition("-")[2])
        return self._fail(loss, self.options["fault"]) if (strings / "faulty").exists() else loss, scores

    def _fail(self, loss, fault):
        if fault == "raises":
            raise ZeroDivisionError(f"the puppet fell, holding {os.environ.get('MLFLOW_TRACKING_TOKEN')}")
        if fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if fault == "outgrows" and self.steps > 5 and ray.util.get_current_placement_group().bundle_specs[0]["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return loss * torch.nan if fault == "nan" else loss

    @staticmethod
    def _note(path, images):
        """One line a batch, with a fingerprint of each image."""
        with path.open("a") as file:
            print(*(images * 255).round().long().flatten(1).cumsum(1).sum(1).tolist(), file=file)
