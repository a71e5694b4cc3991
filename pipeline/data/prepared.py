"""What `prepare` leaves for the later stages: a manifest, and images, labels and details for each split."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from capsmodels.data.description import Description
from capsmodels.data.fingerprints import of_pictures
from capsmodels.data.seen_images import Marks
from capsmodels.data.splitting.assignment import SPLITS
from capsmodels.errors import UserError

# Version 3 has one signature an image and no relatives, version 2 neither, and version 1 no details, columns or folds.
FORMAT_VERSION = 4
MANIFEST = "manifest.json"
FILE_LIST = "files.csv"
CONTACT_SHEET = "contact-sheet.png"
HELD_OUT = "held_out"  # The column that `data.hold_out` adds: "familiar" or "unseen".
_IMAGES_AT_ONCE = 256
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Details:
    """What is known of each image besides its pixels and its label."""

    files: list[str]
    groups: np.ndarray | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # [N, C, H, W]: uint8 for pictures, and otherwise float32
    labels: np.ndarray  # int64 [N]
    read_details: Callable[[], Details] | None = None  # Called on demand: training has no use for them.
    stored_marks: Marks | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def details(self) -> Details:
        return self.read_details() if self.read_details else Details([f"image {row}" for row in range(len(self))])

    @property
    def marks(self) -> Marks:
        """What a model recognises these images by. Data that has none stored is taken to be at its own size."""
        parts = np.array_split(self.images, len(self) // _IMAGES_AT_ONCE + 1)
        return self.stored_marks or _by_signatures(np.concatenate([of_pictures(part).signatures for part in parts]))

    def take(self, rows: np.ndarray) -> "Split":
        details = self.read_details and partial(_take, self.read_details, rows)
        return Split(self.images[rows], self.labels[rows], details, self.stored_marks and self.stored_marks.take(rows))


@dataclass(frozen=True)
class Fold:
    hash: str
    training_hash: str
    mean: list[float]
    std: list[float]
    rows: dict[str, np.ndarray]  # By split.


@dataclass(frozen=True)
class PreparedData:
    """With folds, `test` is every image, fold after fold, and the other splits are empty: use `fold(k)`."""

    name: str
    hash: str
    training_hash: str  # Leaves out the test split, which no trial sees.
    class_names: list[str]
    input_shape: tuple[int, int, int]
    mean: list[float]  # Of the training images in [0, 1], one value a channel.
    std: list[float]
    description: Description
    train: Split
    val: Split
    test: Split
    imbalanced: bool = False
    warnings: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)

    def fold(self, number: int | None) -> "PreparedData":
        """One fold, counted from 1, as ordinary data with its own copy of the images. `None` is the data itself."""
        if number is None:
            return self
        fields: dict[str, Any] = dict(vars(self.folds[number - 1]))
        fields |= {split: self.test.take(rows) for split, rows in fields.pop("rows").items()}
        return replace(self, **fields, folds=[])

    @property
    def fold_numbers(self) -> list[int | None]:
        """What `fold` takes: 1 to k, or only `None`."""
        return [*range(1, len(self.folds) + 1)] or [None]

    def identity(self, number: int | None) -> "Fold | PreparedData":
        """The hashes and the normalisation of that fold, without copying its images."""
        return self.folds[number - 1] if number and number <= len(self.folds) else self

    def size(self, split: str) -> int:
        """With folds, training and validation are counted in the first."""
        return len(self.folds[0].rows[split] if self.folds and split != "test" else getattr(self, split))

    def without(self, split: str) -> "PreparedData":
        return replace(self, **{split: Split(self.test.images[:0], self.test.labels[:0])})  # type: ignore[arg-type]

    @cached_property
    def test_folds(self) -> np.ndarray:
        """The fold in which each image of `test` is tested."""
        return np.repeat(np.arange(1, len(self.folds) + 1), [len(fold.rows["test"]) for fold in self.folds])


def array_path(folder: Path, split: str, part: str) -> Path:
    return folder / f"{split}-{part}.npy"


def rows_path(folder: Path, fold: int, split: str) -> Path:
    return array_path(folder, f"fold-{fold}-{split}", "rows")


def details_path(folder: Path, split: str) -> Path:
    return folder / f"{split}-details.json"


def load_prepared(folder: Path) -> PreparedData:
    """The arrays are read-only maps of the files. They are plain `ndarray`s, which Ray shares without a copy."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = manifest.pop("format_version")
        if version <= FORMAT_VERSION:
            has_details = version > 1 or (folder / FILE_LIST).exists()
            for split in SPLITS:
                details = partial(_read_details, folder.absolute(), split, version) if has_details else None
                images, labels = (_mapped(folder, split, part) for part in ("images", "labels"))
                manifest[split] = Split(images, labels, details, _read_marks(folder, split, version))
            manifest["description"] = Description.from_json(manifest.pop("preparation"))
            folds = [
                Fold(**fold, rows={split: np.load(rows_path(folder, number, split)) for split in SPLITS})
                for number, fold in enumerate(manifest.get("folds", []), start=1)
            ]
            return PreparedData(**manifest | {"input_shape": tuple(manifest["input_shape"]), "folds": folds})
    except _DAMAGE as error:
        raise _damaged(folder, error) from None
    raise UserError(f"{folder}: format version {version} is newer than this code reads ({FORMAT_VERSION}). Upgrade.")


def _mapped(folder: Path, split: str, part: str) -> np.ndarray:
    return np.asarray(np.load(array_path(folder, split, part), mmap_mode="r"))


def _read_marks(folder: Path, split: str, version: int) -> Marks | None:
    if version < 3:
        return None
    signatures = _mapped(folder, split, "signatures")
    return Marks(signatures, _mapped(folder, split, "relatives")) if version > 3 else _by_signatures(signatures)


def _by_signatures(signatures: np.ndarray) -> Marks:
    return Marks(signatures[:, None], np.zeros((len(signatures), 0), np.uint64))


def _read_details(folder: Path, split: str, version: int) -> Details:
    try:
        if version == 1:
            with (folder / FILE_LIST).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                return Details([row["file"] for row in csv.DictReader(file) if row["split"] == split])
        stored = json.loads(details_path(folder, split).read_bytes())
        groups = None if stored["groups"] is None else np.array(stored["groups"])
        return Details(stored["files"], groups, stored["columns"])
    except _DAMAGE as error:
        raise _damaged(folder, error) from None


def _take(read_details: Callable[[], Details], rows: np.ndarray) -> Details:
    whole = read_details()
    return Details(
        [whole.files[row] for row in rows],
        None if whole.groups is None else whole.groups[rows],
        {name: [cells[row] for row in rows] for name, cells in whole.columns.items()},
    )


def _damaged(folder: Path, error: Exception) -> UserError:
    return UserError(
        f"{folder}: the prepared data is missing or damaged ({error}). Run `dvc repro prepare` or `dvc pull`."
    )
