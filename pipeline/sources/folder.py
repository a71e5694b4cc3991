"""One folder a class, with or without train/, val/ and test/ above them."""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from capsmodels.common.names import clean_name
from capsmodels.data.images.finding import PassedOver, find_images, list_folder
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED, VAL
from capsmodels.data.splitting.groups import subfolder_columns
from capsmodels.errors import UserError
from pipeline.data.given_splits import GivenSplits, how_to_name, likely_split
from pipeline.data.masks import says_mask
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, number_classes, refuse
from pipeline.settings.text import read_text

_LAYOUT = "Expected PATH/CLASS/IMAGE, or PATH/train/CLASS/IMAGE with val/ and test/ alike."
_NO_CLASS = ("images", "image", "imgs", "img")
_MOST_WRAPPERS = 3
_LISTINGS = (".txt", ".csv", ".tsv")


def files(settings: DataSettings) -> list[Path]:
    return [settings.location]


def load(settings: DataSettings) -> Source:
    root = settings.location
    if not root.is_dir():
        cause = "is a file; set data.name: csv for a table, or npz for arrays" if root.exists() else "does not exist"
        raise UserError(f"data.path: {root.absolute()} {cause}. {_LAYOUT}")
    passed_over, given = PassedOver(), GivenSplits(settings)
    parents = _split_folders(root, given, passed_over)
    trained = {clean_name(folder.name) for split, parent in parents if split == TRAIN for folder in _subfolders(parent)}
    rows: list[tuple[str, str, int, str]] = []  # Each image with its label, its split and its folder within the class.
    class_folders = []
    for split, parent in parents:
        inner = _subfolders(parent)
        if split != TRAIN and len(inner) == 1 and _key(inner[0]) in _NO_CLASS and inner[0].name not in trained:
            rows += [(image, label, split, "") for image, label in _listed_labels(inner[0], trained, passed_over)]
            continue
        for folder in _classes(parent, passed_over):
            class_folders.append(folder)
            label = clean_name(folder.name)
            for image in find_images(folder, passed_over):
                rows.append((image, label, split, sys.intern(image[len(str(folder)) + 1 :].rpartition(os.sep)[0])))
    if not class_folders:
        raise UserError(f"data.path: {root.absolute()} has no class folders. {_LAYOUT}{_table_hint(root)}")
    numbers = number_classes((clean_name(folder.name) for folder in class_folders), root)
    source = Source(
        images=[row[0] for row in rows],
        labels=np.array([numbers[row[1]] for row in rows], int),
        class_names=list(numbers),
        splits=np.array([TRAIN if given.are_ignored else row[2] for row in rows], int),
        warnings=passed_over.lines(),
        subfolders=subfolder_columns([row[3] for row in rows]),
    )
    if parents == [(TRAIN, root)] and (found := given.in_columns(source.subfolders, root, source.name_of)):
        source.splits = found[1]
        print(f"{root}: split from each class's {found[0][0]}")
    elif given.column and not given.are_ignored:
        raise UserError(f"data.columns.split: the splits of {root} are its top folders. Remove it, or set it to none.")
    given.refuse_entries_not_met(root)
    only = class_folders[0]
    if len(numbers) == 1 and _subfolders(only):
        source.problems.append(f"if the folders in {only} are the classes or splits, set data.path to it.")
    if len(numbers) == 1 and (hint := _table_hint(root)):
        source.problems.append(hint.strip())
    return source.subset(source.splits != UNUSED) if UNUSED in source.splits else source


def _listed_labels(folder: Path, classes: set[str], passed_over: PassedOver) -> list[tuple[str, str]]:
    """For `val/images/`, as in Tiny ImageNet: a file beside it has lines that start with an image and its class."""
    images = list(find_images(folder, passed_over))
    listings = [path for path in folder.parent.glob("[!.~]*") if path.suffix.lower() in _LISTINGS]
    if not listings:
        for image in images:
            passed_over.add(image, "no class folder or file gives a label")
        return []
    labels = defaultdict(set)
    for listing in listings:
        for line in read_text(listing).splitlines():
            cells = [
                clean_name(cell.strip('" ')) for cell in re.split(r"[\t,;]" if set(line) & set("\t,;") else " +", line)
            ]
            if len(cells) > 1 and cells[1] in classes:
                labels[re.split(r"[/\\]", cells[0])[-1].casefold()].add(cells[1])
    found = {image: labels[clean_name(Path(image).name).casefold()] for image in images}
    refuse(
        ", ".join(map(str, listings)),
        [
            f"{image}: has {len(own) or 'no'} labels among the training classes"
            for image, own in found.items()
            if len(own) != 1
        ],
        f"{folder} is not a class, so each of its images needs one line that starts with its name and its class.",
    )
    print(f"{folder}: labels from {', '.join(listing.name for listing in listings)}")
    return [(image, label) for image, (label,) in found.items()]


def _table_hint(root: Path) -> str:
    table = min([*root.glob("[!.~]*.[ct]sv"), *root.glob("[!.]*/[!.~]*.[ct]sv")], default=None)
    return f" If the labels are in {table}, set data.name: csv." if table else ""


def _split_folders(root: Path, given: GivenSplits, passed_over: PassedOver) -> list[tuple[int, Path]]:
    """The folders that hold the classes. A folder `train` of images beside `car` and `bus` is a class."""
    folders = _without_mask_folders(_subfolders(root))
    known = given.of_names(folder.name for folder in folders)
    named = [folder for folder in folders if known.get(folder.name, likely_split(folder.name)) is not None]
    training = [folder for folder in named if known.get(folder.name, likely_split(folder.name)) == TRAIN]
    trained = {name for folder in training for name in _names_in(_unwrapped(folder, set()))}
    parents = {folder: _unwrapped(folder, trained) for folder in (folders if named else [])}
    classes = trained or {name for folder in named for name in _names_in(parents[folder])}
    alike = [folder for folder, parent in parents.items() if classes & _names_in(parent)]
    if given.are_ignored and len(set(alike) & set(named)) < 2:
        return [(TRAIN, root)]
    if len(alike) < 2:  # No two folders have the same classes, so the names must show that these are splits.
        has_unlabelled = any(not _names_in(parents[folder]) for folder in named)
        listed = [list_folder(parents[f], PassedOver()) for f in training if given.is_certain(f.name) or has_unlabelled]
        has_other_names = len(named) < len(_subfolders(root))
        if not any(len(inner) > len(images) if has_other_names else inner for images, inner in listed):
            if len(named) > 1 and not has_other_names and all(given.is_certain(folder.name) for folder in named):
                raise _no_training_classes(root)
            return [(TRAIN, root)]
    unclear = [folder.name for folder in alike if folder.name not in known]
    may_be_tested = any(likely_split(name) in (VAL, TEST) for name in unclear)
    if unclear and (may_be_tested or not {TRAIN, TEST} <= set(known.values())):
        raise UserError(f"data.path: it is not clear which split {root / unclear[0]} is. {how_to_name(unclear)}")
    if TRAIN not in known.values():
        raise _no_training_classes(root)
    used = [folder for folder in folders if known.get(folder.name, UNUSED) != UNUSED]
    for folder in _classes(root, passed_over):
        if folder not in used:
            for path in find_images(folder, passed_over):
                passed_over.add(path, "outside train/, val/ and test/")
    if any(folder.name.strip().lower() not in SPLITS for folder in used):
        print(f"{root}: {'; '.join(f'{SPLITS[known[folder.name]]} from {folder.name}/' for folder in used)}")
    return [(known[folder.name], parents[folder]) for folder in used]


def _without_mask_folders(folders: list[Path]) -> list[Path]:
    """`train_masks` beside `train_images` is no second training split. `seg_train` alone is the first."""
    of_images = {likely_split(folder.name) for folder in folders if not says_mask(folder.name)} | {None}
    return [folder for folder in folders if not (says_mask(folder.name) and likely_split(folder.name) in of_images)]


def _no_training_classes(root: Path) -> UserError:
    return UserError(
        f"data.path: {root} has split folders, but no class folders under train/. {_LAYOUT}{_table_hint(root)}"
    )


def _unwrapped(folder: Path, classes: set[str]) -> Path:
    """Unpacking an archive often leaves `train/train/CLASS`. A lone folder that is a class stays."""
    for _ in range(_MOST_WRAPPERS):
        images, inner = list_folder(folder, PassedOver())
        if images or len(inner) != 1 or _names_in(folder) & classes or not _subfolders(Path(inner[0])):
            break
        folder = Path(inner[0])
    return folder


def _names_in(parent: Path) -> set[str]:
    return {clean_name(folder.name) for folder in _subfolders(parent)}


def _classes(parent: Path, passed_over: PassedOver) -> list[Path]:
    loose, folders = list_folder(parent, passed_over)
    for path in loose:
        passed_over.add(path, "in no class folder")
    return [Path(folder) for folder in folders]


def _subfolders(parent: Path) -> list[Path]:
    return _classes(parent, PassedOver())


def _key(folder: Path) -> str:
    return folder.name.strip().lower()
