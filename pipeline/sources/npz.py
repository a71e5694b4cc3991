"""NumPy's `.npz`, with the keys of MedMNIST (`train_images`, `train_labels`) or of Keras (`x_train`, `y_train`)."""

import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from tokenize import TokenError

import numpy as np
import psutil

from capsmodels.common.names import words_of
from capsmodels.data.labels import cell_text, one_a_row
from capsmodels.data.layout import Axes
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED
from capsmodels.errors import UserError
from pipeline.data.arrays import as_images
from pipeline.data.given_splits import SPLIT_NAMES, GivenSplits, how_to_name, likely_split
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, number_classes

_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
_LAYOUT = "Expected train_images and train_labels, x_train and y_train, or images and labels; val and test alike."


def files(settings: DataSettings) -> list[Path]:
    return [_find_file(settings.location)]


def load(settings: DataSettings) -> Source:
    path, given = _find_file(settings.location), GivenSplits(settings)
    arrays = _read_arrays(path)
    parts = _keys_by_part(list(arrays), path)
    split_of = _splits_of(list(parts), given, path)
    images, labels, names, splits = [], [], [], []
    axes = Axes()
    for part, split in split_of.items():
        keys = parts[part]
        own_images, layout = as_images(arrays.pop(keys["images"]), settings, f"{path}, {keys['images']}", axes)
        axes = Axes(wanted=(own_images.shape[1:],), remembered=layout)  # The later splits are read as the first.
        images.append(own_images)
        labels += _labels(arrays.pop(keys["labels"]), len(images[-1]), f"{path}, {keys['labels']}")
        names += [f"{keys['images']}[{row}]" for row in range(len(images[-1]))]
        splits.append(np.full(len(images[-1]), split))
        print(f"{path}: {SPLITS[split]} from {keys['images']!r} and {keys['labels']!r}")
    if len(shapes := {part.shape[1:] for part in images}) > 1:
        raise UserError(f"{path}: the splits have images of different shapes: {', '.join(map(str, sorted(shapes)))}.")
    numbers = number_classes(labels, path)
    source = Source(
        images=np.concatenate(images),
        labels=np.array([numbers[label] for label in labels]),
        class_names=list(numbers),
        splits=np.concatenate(splits),
        table=path,
        names=names,
        keep_size=False,
        layout=layout,
    )
    for name in parts[next(iter(split_of))]:  # An array with one value for each image of every split is a column.
        own = [parts[part].get(name, "") for part in split_of]
        if all(
            key in arrays and arrays[key].shape in (part.shape, (*part.shape, 1))
            for key, part in zip(own, splits, strict=True)
        ):
            source.columns[name] = [cell for key in own for cell in _as_text(arrays.pop(key))]
    if len(parts) == 1:
        _take_splits_from_a_column(source, list(arrays), given, path)
    given.refuse_entries_not_met(path)
    if arrays:
        source.warnings.append(f"Passed over these arrays of {path}: {', '.join(arrays)}.")
    return source.subset(source.splits != UNUSED) if UNUSED in source.splits else source


def _take_splits_from_a_column(source: Source, unread: list[str], given: GivenSplits, path: Path) -> None:
    if found := given.in_columns(source.columns, path, source.name_of):
        names, source.splits = found
        source.columns = {name: cells for name, cells in source.columns.items() if name not in names}
        print(f"{path}: split from {' and '.join(map(repr, names))}")
    elif not given.are_ignored and (other := next((key for key in unread if likely_split(key)), None)):
        raise UserError(
            f"{path}: {other!r} seems to give a split, but has not one value for each image. Save the split of each "
            "image as an array `split`, or set data.columns.split: none."
        )


def _find_file(location: Path) -> Path:
    files = sorted(location.glob("[!.]*.[nN][pP][zZ]")) if location.is_dir() else [location]
    if len(files) != 1:
        raise UserError(f"data.path: {location} holds {len(files)} .npz files. Set data.path to the file itself.")
    if not files[0].is_file():
        raise UserError(f"data.path: {files[0].absolute()} does not exist.")
    return files[0]


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    arrays, name = {}, ""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > psutil.virtual_memory().total / 2:
                raise UserError(f"{path}: it unpacks to {size / 1e9:.1f} GB, past the limit of half the memory.")
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except UserError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        MemoryError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error):
            raise UserError(
                f"{path}: {name!r} holds Python objects, and reading those could run code. Save it as numbers or text."
            ) from None
        raise UserError(f"{path}: not a whole .npz file ({error}). Download or save it again.") from None
    return arrays


def _keys_by_part(keys: list[str], path: Path) -> dict[str, dict[str, str]]:
    """For each part that has images, such as `train`, its keys by what they hold: `images`, `labels`, or a column."""
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        words = words_of(key)
        if at := [at for at, word in enumerate(words) if word in _ROLES and at in (0, len(words) - 1)]:
            role, part = _ROLES[words[at[-1]]], "_".join(words[: at[-1]] + words[at[-1] + 1 :])
            if (first := parts[part].setdefault(role, key)) != key:
                raise UserError(f"{path}: {first!r} and {key!r} could each be the {role}. Keep one.")
    whole = {part: own for part, own in parts.items() if len(own) == 2}
    if not whole or any(part in SPLIT_NAMES for part in parts.keys() - whole.keys()):
        raise UserError(f"{path} has the arrays {', '.join(keys) or '(none)':.300}. {_LAYOUT}")
    taken = {key for own in whole.values() for key in own.values()}
    for key in (key for key in keys if key not in taken):
        name = f"_{'_'.join(words_of(key))}_"
        part = max((part for part in whole if part and f"_{part}_" in name), key=len, default="")
        if part in whole:
            whole[part].setdefault(name.replace(f"_{part}_", "_", 1).strip("_"), key)
    return whole


def _splits_of(parts: list[str], given: GivenSplits, path: Path) -> dict[str, int]:
    """Of the parts that are used, training first. Plain `x` and `y` are for training."""
    splits = given.of_names(parts)
    if given.are_ignored:
        return dict.fromkeys(parts, TRAIN)
    splits = {part: TRAIN for part in parts if not part or len(parts) == 1} | splits
    unclear = [part for part in parts if part not in splits]
    if unclear and (
        not {TRAIN, TEST} <= set(splits.values()) or any(likely_split(part) is not None for part in unclear)
    ):
        raise UserError(f"{path}: it is not clear which split {unclear[0]!r} is. {how_to_name(unclear)}")
    return dict(sorted(((part, split) for part, split in splits.items() if split != UNUSED), key=lambda item: item[1]))


def _labels(values: np.ndarray, count: int, origin: str) -> list[str]:
    if values.ndim not in (1, 2) or len(values) != count:
        raise UserError(f"{origin}: expected one label for each of {count:,} images, not the shape {values.shape}.")
    are_flags = values.dtype == bool and values.size == count
    return _as_text(values if are_flags else one_a_row(values, origin))


def _as_text(values: np.ndarray) -> list[str]:
    return list(map(cell_text, values.ravel().tolist()))
