"""The file from which `fit` carries on. It says which run it belongs to, so that no other run resumes from it."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import safetensors
import safetensors.torch
import torch

from capsmodels.common.atomic import remove_leftovers, write_atomically
from capsmodels.common.settings import dotted
from capsmodels.errors import UserError
from capsmodels.models.base import Model
from capsmodels.training.recipe import Recipe
from capsmodels.training.trainer import Trainer, validation_row

FORMAT_VERSION = 1
KEY = "capsmodels_checkpoint"
GIVEN_WEIGHTS = "the starting weights' checksum"
NAME_IN_A_FOLDER = "checkpoint.safetensors"
ROUNDING = 0.02  # Of the validation images, and at least one: those that may tip over on another device.

# A model is trained in place, so the same call on it starts from other weights. By file, these are the
# checksums of the weights that its last run started from, and of those that the run left.
_LAST_RUNS = WeakKeyDictionary[Model, dict[str, tuple[str, str]]]()


def weights_checksum(weights: dict[str, torch.Tensor]) -> str:
    copies = {name: each.to("cpu", copy=True).contiguous() for name, each in weights.items()}
    return hashlib.sha256(safetensors.torch.save(copies)).hexdigest()[:16]


def starting_checksum(model: Model, path: str | os.PathLike[str]) -> str:
    """Of its weights, or of those that it had before an earlier call with this file trained it."""
    now = weights_checksum(model.state_dict())
    started, left = _LAST_RUNS.get(model, {}).get(os.path.realpath(path), (now, now))
    return started if left == now else now


@contextmanager
def remembering_start(model: Model, path: str | os.PathLike[str], started: str) -> Iterator[None]:
    try:
        yield
    finally:
        _LAST_RUNS[model] = {os.path.realpath(path): (started, weights_checksum(model.state_dict()))}


def file_of_seed(path: str | os.PathLike[str], seed: int) -> Path:
    file = _as_a_file(path)
    return file.with_name(f"{file.stem}.seed{seed}{file.suffix}")


def _as_a_file(path: str | os.PathLike[str]) -> Path:
    given = Path(path).expanduser()
    return given / NAME_IN_A_FOLDER if given.is_dir() else given


class CheckpointFile:
    def __init__(self, path: str | os.PathLike[str], run: dict[str, Any]) -> None:
        """`run` is all that decides the result."""
        self.path, self.run = _as_a_file(path), json.loads(json.dumps(run))

    def resume(self, trainer: Trainer) -> None:
        """A refusal leaves the model as it was."""
        if not (state := self._load()):
            return
        model, before = trainer.model, {name: each.clone() for name, each in trainer.model.state_dict().items()}
        trainer.restore(state)
        stated, images = trainer.history[-1]["val_accuracy"], trainer.validation_source
        found = validation_row(model, images, trainer.recipe.batch_size, trainer.ranks)["val_accuracy"]
        if abs(found - stated) > ROUNDING + 1 / len(images):  # The file cannot hold all that decides it, such as code.
            model.load_state_dict(before)
            raise self._refusal(f"it belongs to another run: it scored {stated:.1%} on validation, and now {found:.1%}")
        print(f"Carrying on after epoch {len(trainer.history)}, from {self.path}.")

    def _load(self) -> bytes | None:
        """None for a new run. Its file is then made at once, so that a bad path costs no epoch."""
        remove_leftovers(self.path.resolve())
        if not self.path.exists() or not self.path.stat().st_size:
            self.save(b"")
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                header, state = json.loads(file.metadata()[KEY]), file.get_tensor("state").numpy().tobytes()
            version, run = header["format_version"], header["run"]
            # torch writes a checksum for each tensor, and reads without it.
            is_whole = version > FORMAT_VERSION or not state or zipfile.ZipFile(io.BytesIO(state)).testzip() is None
        except Exception:  # Whatever a parser makes of damage.
            is_whole = False
        if not is_whole:
            raise self._refusal("it is damaged, or is no checkpoint of `fit`")
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path}: its format version is {version}. Upgrade capsmodels.")
        # A setting that is newer than the file was at its default.
        then, now = dotted(run | {"recipe": Recipe(**run["recipe"]).model_dump(mode="json")}), dotted(self.run)
        if state and (changed := [key for key in sorted(then.keys() & now.keys()) if then[key] != now[key]]):
            found = "; ".join(f"{key} was {then[key]!s:.60} and is {now[key]!s:.60}" for key in changed[:3])
            seeding = "A model that you create needs `torch.manual_seed` first, to start from the same weights. "
            raise self._refusal(f"it belongs to another run ({found})", seeding if changed == [GIVEN_WEIGHTS] else "")
        return state or None

    def save(self, state: bytes) -> None:
        tensor = torch.frombuffer(bytearray(state), dtype=torch.uint8) if state else torch.empty(0, dtype=torch.uint8)
        header = json.dumps({"format_version": FORMAT_VERSION, "run": self.run})
        try:
            write_atomically(self.path.resolve(), safetensors.torch.save({"state": tensor}, {KEY: header}))
        except OSError as error:
            cause = f"cannot be written ({error.strerror}). Choose another `checkpoint`, or free space."
            raise UserError(f"{self.path}: {cause}") from None

    def _refusal(self, cause: str, remedy: str = "") -> UserError:
        return UserError(
            f"{self.path}: {cause}. {remedy}Choose another `checkpoint`, or delete this file to start again."
        )
