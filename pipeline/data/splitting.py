"""Applies the library's splitting rules to a source, as the settings ask, and says why where they cannot be met."""

import dataclasses

import numpy as np

from capsmodels.common.names import plain_value
from capsmodels.data.splitting.assignment import (
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    assign_splits,
    fold_tests,
    take_stratified,
)
from capsmodels.data.splitting.copies import joined
from capsmodels.data.splitting.leaks import leaking
from capsmodels.errors import UserError, suggest
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse

Members = dict[str, np.ndarray]  # The indices of each split's images.


def held_out(source: Source, settings: DataSettings) -> np.ndarray:
    """Which images have one of the values of `data.hold_out`."""
    unseen = np.zeros(len(source.labels), bool)
    for column, values in settings.hold_out.items():
        if column not in source.columns:
            hint = suggest(column, source.columns) if source.columns else "It has only images and labels."
            raise UserError(f"data.hold_out: the data has no column {column!r}. {hint}")
        present = {cell: plain_value(cell) for cell in source.columns[column]}
        for value in values:
            if plain_value(value) not in present.values():
                raise UserError(f"data.hold_out.{column}: no image has {value!r}. {suggest(value, present):.500}")
        if "" in present:
            blank = source.name_of(source.columns[column].index(""))
            raise UserError(f"data.hold_out.{column}: {blank} has no {column}, so it might be held out. Fill it in.")
        wanted = set(map(plain_value, values))
        unseen |= [present[cell] in wanted for cell in source.columns[column]]
    untrained = sorted(set(source.labels[unseen].tolist()) - set(source.labels[~unseen].tolist()))
    refuse("data.hold_out", [f"every image of class {source.class_names[label]!r} is held out." for label in untrained])
    return unseen


def keep_copies_together(source: Source, copies: np.ndarray, fingerprints: np.ndarray) -> None:
    """Copies join one group."""
    if not (count := int((np.bincount(copies)[copies] > 1).sum())):
        return
    remedy = "If they are different pictures, set data.copies to identical, or to ignore."
    found = f"{count:,} images are copies of each other, and the copies of a picture stay in one split."
    source.warnings.append(found)
    source.remedies.append(f"{found} {remedy}")
    leave_out_relatives(source, copies, "a copy")
    if source.groups is None:
        # Not by the order itself: the first of many copies comes early in it, and large sets would fill validation.
        source.groups, source.leads = copies, fingerprints.astype(np.uint32)
    else:
        source.groups = joined(source.groups, copies)


def leave_out_relatives(source: Source, related: np.ndarray, relative: str) -> None:
    """Where the source has put related images in two splits, the later split keeps its own."""
    for later, found in list(leaking(source.splits, related)):
        source.warnings.append(
            f"Left out {found.sum():,} image(s) with {relative} in the {later} split, which stays whole, "
            f"such as {source.name_of(int(found.argmax()))}."
        )
        source.splits = np.where(found, UNUSED, source.splits)


def single_split(source: Source, order: np.ndarray, unseen: np.ndarray, settings: DataSettings) -> np.ndarray:
    """Each image's split. An unseen image is tested, unless its group is trained on or the source chose others."""
    familiar = dataclasses.replace(source, splits=np.where(unseen & (source.splits != TEST), UNUSED, source.splits))
    shares = shares_to_take(familiar, settings)
    refuse(settings.path, class_problems(familiar, shares), *source.remedies)
    splits = _assigned(familiar, order, shares)
    if unseen.any() and not unseen[splits == TEST].any():
        free = unseen & (source.splits != UNUSED)
        if source.groups is not None:
            free &= ~np.isin(source.groups, source.groups[np.isin(splits, (TRAIN, VAL))])
        if not free.any():
            raise UserError("data.hold_out: every held-out image is in a group that is trained on. Set data.folds.")
        splits[free] = TEST
    return splits


def fold_splits(source: Source, order: np.ndarray, unseen: np.ndarray, settings: DataSettings) -> list[np.ndarray]:
    """Each image's split in each fold. Unseen images are only ever tested."""
    assert settings.folds
    most, unit = np.bincount(source.labels[order]).max(), "images in the largest class"
    if source.groups is not None:
        most, unit = min((most, unit), (len(np.unique(source.groups[order])), "groups"))
    if settings.folds > most:
        raise UserError(
            " ".join([f"data.folds: {settings.folds} folds are more than the {most} {unit}.", *source.remedies])
        )
    folds = []
    for number, test in enumerate(fold_tests(source.labels, order, source.groups, settings.folds), start=1):
        fold = dataclasses.replace(source, splits=np.where(unseen, UNUSED, source.splits))
        fold.splits[test] = TEST
        shares = {VAL: settings.val_fraction}
        remedies = " ".join(["Add images, or change data.folds.", *source.remedies])
        refuse(f"{settings.path}, fold {number}", class_problems(fold, shares), remedies)
        folds.append(_assigned(fold, order, shares))
    return folds


def members_of(splits: np.ndarray, source: Source, order: np.ndarray, settings: DataSettings) -> Members:
    """The images of each split, within `data.limit`."""
    members = {
        name: take_stratified(order[splits[order] == split], source.labels, getattr(settings.limit, name))
        for split, name in enumerate(SPLITS)
    }
    untrained = set(range(len(source.class_names))) - set(source.labels[members["train"]].tolist())
    lacking = [f"the {name} split" for name in SPLITS if not len(members[name])]
    lacking += [f"training on class {source.class_names[label]!r}" for label in sorted(untrained)]
    remedy = "Use fewer folds, or more groups." if settings.folds else "Add a split column, or more groups."
    refuse(settings.path, [f"no group is left for {what}" for what in lacking], remedy, *source.remedies)
    return members


def shuffled(source: Source, fingerprints: np.ndarray) -> np.ndarray:
    """The indices of the images in use, in their seeded order."""
    order = np.lexsort((source.labels, fingerprints))
    return order[source.splits[order] != UNUSED]


def shares_to_take(source: Source, settings: DataSettings) -> dict[int, float]:
    """The splits that the source lacks, each with its share of the training images."""
    wanted = {VAL: settings.val_fraction, TEST: settings.test_fraction}
    return {split: share for split, share in wanted.items() if not (source.splits == split).any()}


def class_problems(source: Source, shares: dict[int, float]) -> list[str]:
    """Why the classes cannot be split, if they cannot."""
    classes = len(source.class_names)
    in_train = source.splits == TRAIN
    total = np.bincount(source.labels[source.splits != UNUSED], minlength=classes)
    units, unit = source.labels[in_train], "image"
    if source.groups is not None:
        units, unit = np.unique(np.stack([units, source.groups[in_train]]), axis=1)[0], "group"
    needed = [SPLITS[split] for split in (TRAIN, *shares)]
    problems = []
    for name, images, count in zip(source.class_names, total, np.bincount(units, minlength=classes), strict=True):
        if images == 0:
            problems.append(f"class {name!r} is empty: it has no readable image. Add images or remove the class.")
        elif count == 0:
            problems.append(f"class {name!r} has no training images. Is it spelled the same in every split?")
        elif count < len(needed):
            problems.append(
                f"class {name!r} is too small to split: it has {count} {unit}{'' if count == 1 else 's'} "
                f"and needs one each for {', '.join(needed)}."
            )
    if classes == 1:
        problems.append(f"there is a single class, {source.class_names[0]!r}. A classifier needs at least two.")
    return problems


def _assigned(source: Source, order: np.ndarray, shares: dict[int, float]) -> np.ndarray:
    return assign_splits(source.splits, source.labels, order, shares, source.groups, source.leads)
