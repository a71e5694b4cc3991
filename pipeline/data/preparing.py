"""From a source to the prepared folder, one image at a time."""

import csv
import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsmodels.common.atomic import write_atomically
from capsmodels.common.spreadsheet import as_text
from capsmodels.data.description import Description
from capsmodels.data.fingerprints import prepared_signatures
from capsmodels.data.images.preparation import with_channels
from capsmodels.data.images.scale import BYTES, bit_depth_of
from capsmodels.data.kind import measured_scale, moments, normalisation
from capsmodels.data.seen_images import hashed_names
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED, VAL
from capsmodels.data.splitting.leaks import find_copies, names_of_relatives, variant_names
from capsmodels.errors import UserError, by_cause
from pipeline.data import overview, splitting
from pipeline.data.labels import spelling_problems
from pipeline.data.prepared import (
    CONTACT_SHEET,
    FILE_LIST,
    FORMAT_VERSION,
    HELD_OUT,
    MANIFEST,
    PreparedData,
    array_path,
    details_path,
    load_prepared,
    rows_path,
)
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse
from pipeline.data.splitting import Members
from pipeline.data.staging import Staged, stage

SKIPPED_LIST = "skipped.txt"


def prepare(source: Source, settings: DataSettings, folder: Path, backbone_side: int | None = None) -> PreparedData:
    """`backbone_side` is the largest that a backbone of the study wants."""
    source = dataclasses.replace(source, warnings=list(source.warnings), remedies=list(source.remedies))
    unseen = splitting.held_out(source, settings)
    if settings.hold_out:
        if HELD_OUT in source.columns:
            raise UserError(f"data.hold_out: it adds the column {HELD_OUT!r}, which the data has. Rename that one.")
        source.columns = source.columns | {HELD_OUT: ["unseen" if flag else "familiar" for flag in unseen]}
    if settings.folds and np.isin(source.splits, (VAL, TEST)).any():
        source.warnings.append("data.folds pools the source's own splits, so no figure on its test split compares.")
        source.splits, source.is_official = np.where(source.splits == UNUSED, UNUSED, TRAIN), False
    folder.mkdir(parents=True, exist_ok=True)
    # The scratch file lies beside the output because the system's temporary folder is often held in memory.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        staged = stage(source, settings, scratch, unseen, backbone_side)
        source.splits = np.where(staged.readable, source.splits, UNUSED)
        keeps_copies_together = settings.copies != "ignore" and not source.is_official
        signatures, thumbnails, sides = staged.fingerprints
        files, classes = source.files, [source.class_names[label] for label in source.labels]
        variants = variant_names(files, classes)
        rule = settings.copies if keeps_copies_together else "identical"
        copies = find_copies(rule, signatures, thumbnails if staged.description.are_pictures else None, sides, variants)
        relatives = hashed_names(names_of_relatives(source.grouping, files, classes))
        if source.grouping and source.grouping.is_guess:
            splitting.leave_out_relatives(source, source.grouping.numbers, "their group")
        if keeps_copies_together:
            splitting.keep_copies_together(source, copies, staged.lots)
        _write(folder, settings, source, staged, _split(source, staged, unseen, settings), copies, relatives)
    data = load_prepared(folder)
    overview.draw_contact_sheet(data.fold(1) if data.folds else data, folder / CONTACT_SHEET)
    return data


def _split(source: Source, staged: Staged, unseen: np.ndarray, settings: DataSettings) -> list[Members]:
    """The splits of each fold, or the only ones. How they were chosen goes to `source.warnings`."""
    shares = splitting.shares_to_take(source, settings)
    bad_files = [] if settings.skip_bad_files else staged.bad_files
    remedy = "Repair or remove these files, or set data.skip_bad_files: true." if bad_files else ""
    # With most files missing, every class would be reported as empty too.
    too_small = [] if len(bad_files) > staged.readable.sum() else splitting.class_problems(source, shares)
    problems = [*source.problems, *spelling_problems(source, settings), *too_small, *bad_files]
    refuse(settings.path, problems, remedy, *(source.remedies if too_small else []))

    order = splitting.shuffled(source, staged.lots)
    if settings.folds:
        assignments = splitting.fold_splits(source, order, unseen, settings)
    else:
        assignments = [splitting.single_split(source, order, unseen, settings)]
    folds = [splitting.members_of(splits, source, order, settings) for splits in assignments]

    source.warnings += [f"Skipped {line}" for line in by_cause(staged.bad_files)]
    for split, name in enumerate(SPLITS):
        if len(folds[0][name]) < (whole := (assignments[0] == split).sum()):
            source.warnings.append(f"data.limit.{name} keeps {len(folds[0][name]):,} of {whole:,} images.")
    if shares and VAL not in shares:
        source.warnings.append(
            "There is a validation split but no test split, so one was taken from the training images."
        )
    if not settings.folds and (unused := (assignments[0][order] == UNUSED).sum()):
        source.warnings.append(f"{unused:,} held-out images are not used: their group or split is trained on.")
    return folds


def _write(
    folder: Path,
    settings: DataSettings,
    source: Source,
    staged: Staged,
    folds: list[Members],
    copies: np.ndarray,
    relatives: np.ndarray,
) -> None:
    """The manifest goes first and comes back last, so a folder that has one is whole."""
    for stale in (MANIFEST, FILE_LIST, SKIPPED_LIST):
        (folder / stale).unlink(missing_ok=True)
    description = _completed(staged, source, folds, settings)
    stored = parts = folds[0]
    if settings.folds:  # Every image is stored once, as the test split, and the folds name its rows.
        parts = {f"fold {number}": fold["test"] for number, fold in enumerate(folds, start=1)}
        stored = dict.fromkeys(SPLITS, np.zeros(0, int)) | {"test": np.concatenate(list(parts.values()))}
        _write_rows(folder, folds, stored["test"])
    for split, indices in stored.items():
        _write_split(folder, split, indices, source, staged, description)
        np.save(array_path(folder, split, "relatives"), relatives[indices].astype("<u8"))
    if not isinstance(source.images, np.ndarray) or source.names is not None:
        _write_file_list(folder, source, parts)
    if staged.bad_files:
        (folder / SKIPPED_LIST).write_text("\n".join(staged.bad_files), encoding="utf-8", errors="surrogateescape")

    summaries = [_summarise(fold, source, staged, description) for fold in folds]
    identities = [identity for identity, _ in summaries]
    pooled = {key: _hash(*(identity[key] for identity in identities)) for key in ("hash", "training_hash")}
    counts = overview.count_by_class(source, parts)
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": settings.name,
        **identities[0],
        **(pooled | {"folds": identities} if settings.folds else {}),
        "class_names": source.class_names,
        "input_shape": description.shape,
        "preparation": description.to_json(),
        "columns": list(source.columns),
        "imbalanced": overview.is_imbalanced(counts),
        "warnings": [
            # A file name that is not valid Unicode could not be written to the report.
            warning.encode(errors="backslashreplace").decode()
            for warning in source.warnings
            + overview.class_warnings(source.class_names, list(parts), counts)
            + (overview.darkness_warnings(summaries[0][1]) if description.are_pictures else [])
            + overview.duplicate_warnings(source, parts, copies)
        ],
    }
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def _completed(staged: Staged, source: Source, folds: list[Members], settings: DataSettings) -> Description:
    """With what only the splits can say: whether pictures have colour, and how far other values reach in training."""
    description, scale = staged.description, staged.description.scale or BYTES
    if not description.are_pictures:
        trained_on = np.unique(np.concatenate([fold["train"] for fold in folds]))
        images = (image for batch in staged.batches(trained_on) for image in batch)
        return description if scale.is_usual else dataclasses.replace(description, scale=measured_scale(images))
    has_colour = any(staged.coloured[fold[split]].any() for fold in folds for split in ("train", "val"))
    channels = settings.channels or max(3 if has_colour else 1, len(scale.black))
    if channels < len(scale.black):
        raise UserError(
            "data.channels: these images were normalised by channel, so they cannot be made grey. Remove it."
        )
    # The user may have stretched pictures that all have one shape. New ones are then not padded unasked.
    is_standard = not (source.has_files or source.table or settings.is_plugin)
    fit = settings.fit if staged.needs_fit or is_standard or "fit" in settings.model_fields_set else None
    return dataclasses.replace(description, shape=(channels, *description.shape[1:]), fit=fit)


def _batches(staged: Staged, indices: np.ndarray, description: Description) -> Iterator[np.ndarray]:
    return (with_channels(batch, description.shape[0]) for batch in staged.batches(indices))


def _for_a_model(batch: np.ndarray, description: Description) -> np.ndarray:
    """Between black and white: pictures as their bytes, and other values as fractions."""
    return batch if description.are_pictures else description.stored_scale.fractions(batch)


def _write_split(
    folder: Path, split: str, indices: np.ndarray, source: Source, staged: Staged, description: Description
) -> None:
    np.save(array_path(folder, split, "labels"), source.labels[indices].astype("<i8"))
    own, prepared = staged.fingerprints.signatures[indices], list[int]()
    # Plain writes, because the pages of a memory map would count as this process's memory.
    with array_path(folder, split, "images").open("wb") as file:
        header = {"descr": staged.dtype.str, "fortran_order": False, "shape": (len(indices), *description.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in _batches(staged, indices, description):
            file.write(batch.tobytes())
            prepared += prepared_signatures(
                _for_a_model(batch, description), description.are_pictures, description.scale
            ).tolist()
    np.save(
        array_path(folder, split, "signatures"), np.stack([own, np.array(prepared, np.uint64)], axis=1).astype("<u8")
    )
    details = {
        "files": [source.name_of(index) for index in indices],
        "groups": None if source.groups is None else source.groups[indices].tolist(),
        "columns": {name: [str(cells[index]) for index in indices] for name, cells in source.columns.items()},
    }
    with details_path(folder, split).open("w", encoding="utf-8") as text:
        json.dump(details, text)


def _write_rows(folder: Path, folds: list[Members], stored: np.ndarray) -> None:
    row_of = np.zeros(stored.max() + 1, "<i8")
    row_of[stored] = np.arange(len(stored))
    for number, fold in enumerate(folds, start=1):
        for split, indices in fold.items():
            np.save(rows_path(folder, number, split), row_of[indices])


def _summarise(
    members: Members, source: Source, staged: Staged, description: Description
) -> tuple[dict[str, object], float]:
    """The hashes and the normalisation of one set of splits, and the highest value of its training images."""
    digests, of_each, highest = {}, [], 0.0
    for split, indices in members.items():
        shape, labels = (len(indices), *description.shape), source.labels[indices].astype("<i8")
        digest = hashlib.sha256(repr(shape).encode() + labels.tobytes())
        for batch in _batches(staged, indices, description):
            digest.update(batch.tobytes())
            if split == "train":
                of_each.append(moments(_for_a_model(batch, description)))
                highest = max(highest, float(batch.max()))
        digests[split] = digest.hexdigest()
    training_hash = _hash(
        source.class_names, _as_hashed(description, staged.description.fit), digests["train"], digests["val"]
    )
    hashes = {"hash": _hash(training_hash, digests["test"]), "training_hash": training_hash}
    mean, std = normalisation(np.concatenate(of_each), description.are_pictures)
    return {**hashes, "mean": mean, "std": std}, highest


def _as_hashed(description: Description, fit: str | None) -> dict[str, object]:
    """Every stored trial's key rests on this form. What it leaves out shows in the pixels, or moves no weight."""
    scale = description.scale or BYTES
    if scale.kind != "pixels" or not description.are_pictures:
        return dataclasses.asdict(scale)
    fields = dict(zip(("channels", "height", "width"), description.shape, strict=True)) | {"fit": fit}
    hashed: dict[str, object] = {
        "format_version": 1,
        **fields,
        "bit_depth": bit_depth_of(scale.high) if scale.high > 255 else 16,
    }
    return hashed if scale.is_usual else hashed | {"format_version": 2, "white": scale.high}


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _write_file_list(folder: Path, source: Source, parts: Members) -> None:
    """Where each of the user's files went, in the order of the arrays."""
    with (folder / FILE_LIST).open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "split"])
        for part, indices in parts.items():
            for index in indices:
                writer.writerow(
                    [as_text(source.name_of(index)), as_text(source.class_names[source.labels[index]]), part]
                )
