"""Which images and groups a model has seen, so that they are never scored as if they were new.

A model's file keeps four bytes of each signature, which is a hash. That recognises an image that is offered again,
also flipped or turned, and gives back neither a pixel nor a label.
"""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsmodels.common.names import plain_value
from capsmodels.common.shipped import WEIGHTS
from capsmodels.data.images.thumbnails import BLANK, hashed
from capsmodels.errors import UserError

KEY = "seen_images"  # in `model.metadata`
FORMAT_VERSION = 2
ROLES = ("train", "val")
_LISTS = (*ROLES, *(f"{role}_groups" for role in ROLES))
_SPACING = 2**26  # A new image passes for a seen one once in this many.

Metadata = dict[str, Any]


class Marks(NamedTuple):
    """What each image is known by. Both are uint64 [N, any number], with BLANK where there is nothing."""

    signatures: np.ndarray  # of the picture as it came, and as it was prepared
    relatives: np.ndarray  # of the name of its group, and of the picture that it is a variant of

    def take(self, rows: np.ndarray) -> "Marks":
        return Marks(self.signatures[rows], self.relatives[rows])


def hashed_names(columns: Sequence[Sequence[str]]) -> np.ndarray:
    """`Marks.relatives`, from columns with a name for each image."""
    hashes = {name: hashed(plain_value(name).encode(errors="replace")) for column in columns for name in set(column)}
    found = [[hashes[name] if name else BLANK for name in column] for column in columns]
    return np.array(found, np.uint64).T


def with_seen_images(starting_from: Metadata, train: Marks, val: Marks, is_whole: bool = True) -> Metadata:
    """The entry for a model that saw these, and all that its starting weights had seen."""
    earlier, seen = _record(starting_from), (train.signatures, val.signatures, train.relatives, val.relatives)
    lists = {name: [*earlier[name], _packed(own)] for name, own in zip(_LISTS, seen, strict=True)}
    distinct = {name: list(filter(None, dict.fromkeys(own))) for name, own in lists.items()}
    return {KEY: {"format_version": FORMAT_VERSION, "is_whole": is_whole} | distinct}


def inherited(starting_from: Metadata) -> Metadata:
    """The entry for a model that starts from these weights, and has yet to be trained on other images."""
    return {KEY: _record(starting_from) | {"is_whole": False}}


def knows_its_images(metadata: Metadata) -> bool:
    return _record(metadata)["is_whole"]


def were_seen(metadata: Metadata, hashes: np.ndarray, role: str) -> np.ndarray:
    """For each row of `hashes`, whether the model was trained on any of them (`train`) or chosen by one (`val`)."""
    seen, record = np.zeros(hashes.shape, bool), _record(metadata)
    try:
        for packed in record[role]:
            known = np.frombuffer(base64.b64decode(packed, validate=True), "<u4").cumsum(dtype=np.uint64)
            seen |= np.isin(_shortened(hashes, len(known)), known)
    except (TypeError, ValueError):
        raise _damaged() from None
    return (seen & (hashes != BLANK)).any(1)


def new_images(
    models: Sequence[Metadata], marks: Marks, groups: np.ndarray | None, roles: Sequence[str], override: str
) -> tuple[np.ndarray, list[str]]:
    """The images to score, and what a reader must be told. If none is new to all the models, they are all scored.

    `override` says how to ignore the groups.
    """

    def seen_by_any(hashes: np.ndarray, role: str) -> np.ndarray:
        return np.any([were_seen(metadata, hashes, role) for metadata in models], axis=0)

    uses = {"train": "that the model was trained on", "val": "that chose the model's epoch"}
    seen, counts, notes = np.zeros(len(marks.signatures), bool), [], []
    for role in roles:
        if (own := seen_by_any(marks.signatures, role) & ~seen).any():
            counts.append(f"{own.sum():,} image(s) {uses[role]}")
        seen |= own
    related = np.any([seen, *(seen_by_any(marks.relatives, f"{role}_groups") for role in roles)], axis=0)
    related = related if groups is None else np.isin(groups, groups[related])
    remedy = ""
    if (own := related & ~seen).any():
        counts.append(f"{own.sum():,} image(s) in one group with an image that the model has seen")
        remedy = f" If those are other groups of the same names, rename them or {override}."
    if not all(map(knows_its_images, models)):
        whose = "A model" if len(models) > 1 else "The model"
        notes.append(f"{whose} has no record of its training images, so any that are among these are scored too.")
    if related.all():
        notes.append(
            f"None of these images is new, so the figures say little of new ones: {'; '.join(counts)}.{remedy}"
        )
    elif counts:
        notes.append(f"Left out {'; '.join(counts)}.{remedy}")
    return related if related.all() else ~related, notes


def _packed(hashes: np.ndarray) -> str:
    """The gaps between the sorted, shortened hashes."""
    distinct = np.setdiff1d(hashes, np.uint64(BLANK))
    gaps = np.diff(np.sort(_shortened(distinct, len(distinct))), prepend=np.uint64(0))
    return base64.b64encode(gaps.astype("<u4").tobytes()).decode()


def _shortened(hashes: np.ndarray, count: int) -> np.ndarray:
    return hashes % np.uint64(max(count, 1) * _SPACING)


def _record(metadata: Metadata) -> Metadata:
    """In today's format. Version 1 has no groups, and was always whole."""
    empty: Metadata = {"format_version": FORMAT_VERSION, "is_whole": False} | {name: [] for name in _LISTS}
    if (record := metadata.get(KEY) or _shipped_record(metadata)) is None:
        return empty
    version = record.get("format_version") if isinstance(record, dict) else None
    if version not in (1, FORMAT_VERSION):
        raise UserError(f"The model's record of its training images has format version {version}. Upgrade capsmodels.")
    if version == 1:
        record = empty | record | {"format_version": FORMAT_VERSION, "is_whole": True}
    if any(type(record.get(name)) is not type(value) for name, value in empty.items()):
        raise _damaged()
    return record


def _damaged() -> UserError:
    return UserError("The model's record of its training images is damaged. Copy the model again.")


def _shipped_record(metadata: Metadata) -> Metadata | None:
    """Shipped files never change. Those with no record have one beside them, of their data set's training split."""
    study = metadata["trial"].get("study") if isinstance(metadata.get("trial"), dict) else None
    for file in (WEIGHTS / "seen-images").glob("*.gaps"):
        if str(study).startswith(f"{file.stem}-orthcaps"):
            return {"format_version": 1, "train": [base64.b64encode(file.read_bytes()).decode()]}
    return None
