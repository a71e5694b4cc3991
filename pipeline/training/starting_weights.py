"""Starting weights: the driver reads them once, keys hold their checksums, and workers get the bytes."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

import capsmodels
from capsmodels.data.seen_images import ROLES, were_seen, with_seen_images
from capsmodels.errors import OptionError, UserError
from capsmodels.storage.pretrained import pretrained_file
from capsmodels.storage.starting_weights import backbone_weights, fitting_weights, load_backbone, take_weights
from pipeline.data.prepared import PreparedData
from pipeline.paths import project_root

INIT_FROM, BACKBONE = "recipe.init_from", "options.backbone"
StartingWeights = dict[str, bytes]  # by the setting that names them


def read_starting_weights(model: str, options: dict[str, Any], init_from: str | None) -> StartingWeights:
    """A model file has its backbone within it, so `init_from` is all that is read."""
    files = local_files(model, options, init_from)
    if INIT_FROM in files:
        return {INIT_FROM: _model_file(files[INIT_FROM])}
    if not options.get("backbone") or options.get("backbone_weights", "random") == "random":
        return {}
    return {BACKBONE: _backbone(options["backbone"], str(files.get(BACKBONE, "pretrained")))}


def local_files(model: str, options: dict[str, Any], init_from: str | None) -> dict[str, Path]:
    files = {}
    if init_from is not None:
        try:
            files[INIT_FROM] = project_root() / pretrained_file(model, init_from)
        except OptionError as error:
            raise UserError(f"{INIT_FROM}: {error.reason}") from None
    elif options.get("backbone") and options.get("backbone_weights", "random") not in ("pretrained", "random"):
        files[BACKBONE] = project_root() / Path(options["backbone_weights"]).expanduser()
    for setting, path in files.items():
        if not path.is_file():
            raise UserError(f"{setting}: there is no file {path}. Correct the path.")
    return files


@cache
def short_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def load_starting_weights(model: capsmodels.Model, weights: StartingWeights, data: PreparedData) -> None:
    """The model then also records the images that it sees: those of `data`, and those that its weights have seen."""
    earlier = {}
    if BACKBONE in weights:
        load_backbone(model, safetensors.torch.load(weights[BACKBONE]))
    if INIT_FROM in weights:
        trained = capsmodels.model_from_bytes(weights[INIT_FROM], INIT_FROM)
        not_taken, earlier = take_weights(model, trained), trained.metadata
        model.metadata["init_from"] = {"checksum": short_checksum(weights[INIT_FROM]), "not_taken": not_taken}
    model.metadata |= with_seen_images(earlier, data.train.marks, data.val.marks)


def refuse_seen_test_images(content: bytes, data: PreparedData, source: str) -> None:
    """Weights that have seen a test image, or its patient, would be scored on it as if it were new."""
    metadata, signatures = metadata_of(content), data.test.marks.signatures
    seen = np.any([were_seen(metadata, signatures, role) for role in ROLES], axis=0)
    # A published split may repeat a training image in its test split. That is no fault of these weights.
    own = np.append(data.train.marks.signatures, data.val.marks.signatures)
    if count := np.count_nonzero(seen & ~np.isin(signatures, own).any(1)):
        raise UserError(
            f"{INIT_FROM}: {source} has already seen {count:,} of the {len(signatures):,} test images of {data.name}, "
            "so its test scores would be too high. Start from other weights, or use data that is new to these."
        )
    relatives = data.test.marks.relatives
    if count := np.count_nonzero(np.any([were_seen(metadata, relatives, f"{role}_groups") for role in ROLES], axis=0)):
        raise UserError(
            f"{INIT_FROM}: {source} has already seen the groups of {count:,} test images of {data.name}, so its test "
            "scores would be too high. Start from other weights. If only the groups' names are the same, rename them."
        )


@cache
def metadata_of(content: bytes) -> dict[str, Any]:
    return capsmodels.model_from_bytes(content, INIT_FROM).metadata


def tensors_not_taken(model: capsmodels.Model, content: bytes) -> list[str]:
    """Refuses a model file that does not fit. `model` may be on the meta device."""
    trained = capsmodels.model_from_bytes(content, INIT_FROM)
    try:
        taken = fitting_weights(model, trained)
    except UserError as error:
        raise UserError(f"{INIT_FROM}: {error}") from None
    return [key for key in model.state_dict() if key not in taken]


@cache
def _model_file(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _backbone(name: str, source: str) -> bytes:
    try:
        tensors = backbone_weights({"backbone": name, "backbone_weights": source}) or {}
    except OptionError as error:
        raise UserError(f"options.{error}") from None
    return safetensors.torch.save({key: each.clone().contiguous() for key, each in tensors.items()})
