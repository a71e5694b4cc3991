"""The training and validation images of `fit`, by the pipeline's rules against leaks."""

import hashlib
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from capsmodels.common.progress import with_progress
from capsmodels.data.choices import Choices
from capsmodels.data.describing import describe_training
from capsmodels.data.description import Description, description_of
from capsmodels.data.examples import ITEMS_AT_ONCE, open_examples
from capsmodels.data.fingerprints import Fingerprints, rounded
from capsmodels.data.kind import moments
from capsmodels.data.labels import Labels, class_numbers, classes_of
from capsmodels.data.layout import Axes
from capsmodels.data.reader import Chunk, Reader
from capsmodels.data.seen_images import Marks, hashed_names
from capsmodels.data.splitting.assignment import TRAIN, UNUSED, VAL, assign_splits
from capsmodels.data.splitting.leaks import (
    Grouping,
    find_copies,
    groups_in_two_splits,
    leaking,
    names_of_relatives,
    variant_names,
)
from capsmodels.data.survey import Survey, choose_groups
from capsmodels.errors import UserError, by_cause
from capsmodels.models.base import Model

VAL_SHARE = 0.1
_VALUES_AT_ONCE = 2**19


class HeldSplit(NamedTuple):
    reader: Reader
    labels: np.ndarray  # the model's class numbers
    given_labels: np.ndarray
    moments: np.ndarray
    marks: Marks
    checksums: np.ndarray  # of each image's values in their order

    def subset(self, positions: np.ndarray) -> "HeldSplit":
        labels, given, own = (column[positions] for column in (self.labels, self.given_labels, self.moments))
        return HeldSplit(
            self.reader.subset(positions), labels, given, own, self.marks.take(positions), self.checksums[positions]
        )

    def digest(self) -> str:
        return hashlib.sha256(self.given_labels.tobytes() + self.moments.tobytes()).hexdigest()[:16]

    def checksum(self) -> str:
        """Unlike the digest, it tells where each pixel lies, and which of the model's classes each label is."""
        return hashlib.sha256(self.labels.tobytes() + self.checksums.tobytes()).hexdigest()[:16]


class TrainingSplits(NamedTuple):
    train: HeldSplit
    val: HeldSplit
    steady: Reader | None  # the images of `train` without their random transforms, if they have any
    class_names: list[str]
    description: Description
    are_known: bool  # False if the training images could not be told apart from their random transforms


def training_splits(
    train: Any, val: Any, model: Model | None, choices: Choices, backbone_side: int | None
) -> TrainingSplits:
    axes = description_of(model).axes(choices.layout, model.input_shape) if model else Axes(choices.layout)
    examples = open_examples(train, "train", axes)
    if not model:
        axes = Axes(choices.layout, (examples.sample[0].shape,), examples.layout)
    others = None if val is None else open_examples(val, "val", axes)
    description, reader, steady, val_reader, transforms = describe_training(
        examples, others, model, choices, backbone_side
    )
    if transforms.hides_its_images and not val_reader:
        raise UserError(
            "train: its images change at random, and what they are made from cannot be seen, so its copies cannot be "
            "kept on one side of a split. Pass `val`, or keep the random part in an attribute `transform`."
        )
    parts = [_Surveyed(steady), *([_Surveyed(val_reader)] if val_reader else [])]
    if parts[0].has_resized and not reader.need_steps:
        description = replace(description, fit=reader.description.fit)
    if len(np.unique(parts[0].labels.values)) < 2:
        raise UserError("train: all its images are of one class. A classifier needs at least two.")
    names = _class_names(model, parts[0].labels)
    are_placeholders = bool(model and not model.names_its_classes)
    numbers = [class_numbers(each.labels, names, each.reader.examples.role, are_placeholders) for each in parts]

    splits, relatives = _without_leaks(parts, np.concatenate(numbers), names, choices)
    wholes = [
        HeldSplit(
            part.reader, own, part.labels.values, part.moments, Marks(part.survey.signatures, kin), part.checksums
        )
        for part, own, kin in zip(parts, numbers, np.split(relatives, [len(reader)]), strict=False)
    ]
    unchanged = wholes[0].subset(rows := np.flatnonzero(splits[: len(reader)] == TRAIN))
    training = unchanged._replace(reader=reader.subset(rows))
    validation = wholes[1] if val_reader else wholes[0].subset(np.flatnonzero(splits == VAL))
    if transforms.hides_its_images:
        print("The training images change at random, so the model has no record of them, and `val` is not checked.")
    elif transforms.is_random and not val_reader:
        print("The validation images go through random transforms that are not torchvision's. To avoid it, pass `val`.")
    steady_rows = unchanged.reader if transforms.steady else None
    return TrainingSplits(training, validation, steady_rows, names, description, not transforms.hides_its_images)


class _Surveyed:
    """One pass over a data set, which also refuses an image that is on another scale than the rest."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.survey, self.has_resized, found = reader, Survey(reader.description), False, []
        checksums = list[int]()
        size = max(1, _VALUES_AT_ONCE // int(np.prod(reader.shape))) if reader.examples.is_array else ITEMS_AT_ONCE
        chunks = reader.chunks(size, surveyed=True)
        for chunk in with_progress(chunks, -(-len(reader) // size), f"Reading {reader.examples.role}"):
            self._check(chunk)
            self.survey.add(chunk)
            values = np.asarray(chunk.stored) if chunk.are_plain_bytes else chunk.pixels.numpy()
            values = rounded(values) if reader.description.are_pictures else values
            found.append(moments(values))
            checksums += map(zlib.crc32, np.ascontiguousarray(values))
        self.checksums = np.array(checksums, np.uint32)
        self.moments, self.labels = np.concatenate(found), self.survey.labels(reader.examples)

    def _check(self, chunk: Chunk) -> None:
        assert chunk.stored is not None
        stored, reader = chunk.stored, self.reader
        if isinstance(stored, np.ndarray):
            self.has_resized |= stored.shape[2:] != reader.shape[1:]
            if stored.min() >= 0 and stored.max() <= reader.scale_for(stored).high:
                return
        for name, image in zip(chunk.names, stored, strict=True):
            self.has_resized |= image.shape[1:] != reader.shape[1:]
            scale = reader.scale_for(image)
            if reader.description.are_pictures and scale.kind == "pixels" and (reason := scale.why_not_for(image)):
                cause = f"{name} is on another scale than the rest: {reason}"
                raise UserError(f"{reader.examples.role}: {cause}. Rescale it.")


def _class_names(model: Model | None, labels: Labels) -> list[str]:
    """A model whose classes have no names yet takes those of the data."""
    if model and (model.names_its_classes or not labels.are_named):
        return model.class_names
    names = classes_of(labels, "train")
    if model and len(names) != model.num_classes:
        if labels.names and len(labels.names) == model.num_classes:  # The names were not taken.
            return model.class_names
        counts = f"it has {len(names)} classes, and the model {model.num_classes}"
        raise UserError(f"train: {counts}. Create the model with num_classes={len(names)}.")
    return names


def _without_leaks(
    parts: list[_Surveyed], labels: np.ndarray, names: list[str], choices: Choices
) -> tuple[np.ndarray, np.ndarray]:
    """The split of every image of all the parts, and the hashes of its relatives' names."""
    splits = np.repeat([TRAIN, VAL][: len(parts)], [len(part.reader) for part in parts])
    paths = [part.survey.paths() for part in parts]
    files, folders = ([cell for own in paths for cell in own[column]] for column in (0, 1))
    given = [part.reader.examples.groups for part in parts]
    cells = [cell for own, part in zip(given, parts, strict=True) for cell in own or [""] * len(part.reader)]
    grouping = choose_groups(choices.group, cells if any(given) else None, (files, folders), labels, splits, print)
    if grouping and grouping.is_guess:
        print(grouping.explanation("`group`"))
    elif grouping and (divided := groups_in_two_splits(grouping, splits, lambda row: _place(row, splits))):
        remedy = "If they are other groups of the same names, rename them. To allow it, pass group='none'."
        raise UserError("\n  ".join(["val: it shares groups with `train`.", *by_cause(divided)]) + f"\n{remedy}")

    signatures, thumbnails, sides = Fingerprints.joined([part.survey.fingerprints for part in parts])
    classes = [names[label] for label in labels]
    variants = variant_names(files, classes)
    copies = np.arange(len(labels))
    if choices.copies != "ignore":
        are_pictures = parts[0].reader.description.are_pictures
        copies = find_copies(choices.copies, signatures, thumbnails if are_pictures else None, sides, variants)
    if parts[1:]:
        splits = _without_overlap(splits, labels, copies, grouping)
    else:
        splits = _split_off_validation(labels, signatures, copies, grouping)
    return splits, hashed_names(names_of_relatives(grouping, files, classes))


def _place(row: int, splits: np.ndarray) -> str:
    return f"image {row - int(np.argmax(splits == splits[row]))}"


def _without_overlap(
    splits: np.ndarray, labels: np.ndarray, copies: np.ndarray, grouping: Grouping | None
) -> np.ndarray:
    """`val` stays whole, and what is related to it is not trained on."""
    kept, notes = splits.copy(), []
    for kind, related in (("a copy", copies), *([("their group", grouping.numbers)] if grouping else [])):
        for _, found in leaking(kept, related):
            notes.append(
                f"Left out {found.sum():,} training image(s) with {kind} in `val`, such as image {found.argmax()}."
            )
            kept[found] = UNUSED
    if len(np.unique(labels[kept == TRAIN])) < len(np.unique(labels[splits == TRAIN])):
        raise UserError(
            f"val: it holds {(kept == UNUSED).sum():,} of the {(splits == TRAIN).sum():,} training images or their "
            "copies, so a class has nothing left to train on. Give `val` other images, or leave it out. If they are "
            "different pictures that look alike, pass copies='identical', and if it is meant, copies='ignore'."
        )
    print(*notes, sep="\n", end="\n" if notes else "")
    return kept


def _split_off_validation(
    labels: np.ndarray, signatures: np.ndarray, copies: np.ndarray, grouping: Grouping | None
) -> np.ndarray:
    """Groups and copies stay on one side. It follows from the images alone, so every model and seed gets the same."""
    from capsmodels.data.splitting.copies import joined  # It takes SciPy, which is slow to import.

    related = (joined(grouping.numbers, copies), None) if grouping else (copies, signatures.astype(np.uint32))
    splits = assign_splits(
        np.full(len(labels), TRAIN), labels, np.lexsort((labels, signatures)), {VAL: VAL_SHARE}, *related
    )
    if VAL not in splits or len(np.unique(labels[splits == TRAIN])) < len(np.unique(labels)):
        raise UserError(
            "train: it has too few unrelated images to split off a validation set, since groups and the copies of a "
            "picture stay together. Add images, pass `val`, or change `group` or `copies`."
        )
    by_group = f", in {len(np.unique(grouping.numbers[splits == VAL])):,} whole groups," if grouping else ""
    print(f"Split off {(splits == VAL).sum():,} of {len(labels):,} images{by_group} for validation.")
    return splits
