"""What training hands to evaluation: a record and a saved model for each trial."""

import hashlib
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError

FORMAT_VERSION = 4
RECORDS_FILE = "trials.json"
UNCOMMITTED = "+uncommitted"  # follows a commit that lacks some of the code that ran


@dataclass(frozen=True)
class TrialRecord:
    key: str
    name: str
    group: str  # the variant's name, or the label of an ablation's setting
    model: str
    options: dict[str, Any]
    recipe: dict[str, Any]
    seed: int
    overrides: dict[str, Any]  # what an ablation changed, by dotted key: {"options.prune_threshold": 0.7}
    history: list[dict[str, float]]  # one row an epoch; epochs count from 1
    best_epoch: int
    val_accuracy: float
    parameters: int
    core_seconds: float
    images_per_second: float  # of training, without validation and checkpoints
    precision: str
    hardware: dict[str, Any]
    commit: str
    data_hash: str
    # Since version 2.
    training_hash: str | None = None
    weights_sha256: str | None = None
    kept: bool = False  # trained by other code, and accepted with `capsmodels trials keep`
    fold: int | None = None
    best_val_score: float | None = None  # by `recipe.choose_by`
    # Since version 3.
    version: str | None = None  # of capsmodels
    dataset: str = ""  # its label, in a study of several
    # Since version 4.
    card_seconds: float | None = None  # on a GPU: of its training steps, if it had the card to itself

    @property
    def lowest_val_loss(self) -> float:
        """It breaks ties of the score, which a small validation split is full of."""
        return min(row["val_loss"] for row in self.history)

    @property
    def val_score(self) -> float:
        return self.val_accuracy if self.best_val_score is None else self.best_val_score


def by_seed(records: list[TrialRecord]) -> list[TrialRecord]:
    """One record for each setting and seed. That of several folds is the first fold's, with the means of them all."""
    folds = defaultdict(list)
    for record in records:
        folds[record.dataset, record.group, record.seed].append(record)
    return [_mean_of(own) if own[0].fold else own[0] for own in folds.values()]


def _mean_of(folds: list[TrialRecord]) -> TrialRecord:
    """A fold that stopped early counts with its last epoch from then on, so the curve shows no jump."""
    last = max(len(fold.history) for fold in folds)
    epochs = [[fold.history[min(place, len(fold.history) - 1)] for fold in folds] for place in range(last)]
    return replace(
        folds[0],
        name=folds[0].name.removesuffix(" fold=1"),
        history=[
            {name: fmean(row[name] for row in rows if name in row) for name in rows[0]} | {"epoch": epoch}
            for epoch, rows in enumerate(epochs, start=1)
        ],
        val_accuracy=fmean(fold.val_accuracy for fold in folds),
        best_val_score=fmean(fold.val_score for fold in folds),
        core_seconds=sum(fold.core_seconds for fold in folds),
        card_seconds=sum(fold.card_seconds or 0 for fold in folds) or None,
        images_per_second=fmean(fold.images_per_second for fold in folds),
        kept=any(fold.kept for fold in folds),
        fold=None,
    )


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def too_new(path: Path, version: int, known: int) -> UserError:
    return UserError(f"{path} has format version {version}, and this release reads {known}. Upgrade capsmodels.")


def weights_path(folder: Path, key: str) -> Path:
    return folder / f"{key}.safetensors"


def write_records(folder: Path, records: list[TrialRecord]) -> None:
    content = {"format_version": FORMAT_VERSION, "trials": [asdict(record) for record in records]}
    write_atomically(folder / RECORDS_FILE, json.dumps(content, indent=1).encode())


def read_records(folder: Path) -> list[TrialRecord]:
    """The trials of one stage, in the order of `params.yaml`."""
    path = folder / RECORDS_FILE
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version <= FORMAT_VERSION:
            return [TrialRecord(**fields) for fields in content["trials"]]
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run `dvc repro`, or `dvc pull` to fetch it.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Run `dvc repro` to write it again.") from None
    raise too_new(path, version, FORMAT_VERSION)
