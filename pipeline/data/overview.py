"""What the user should see before trusting a result: warnings about the splits, counts, and a contact sheet."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from capsmodels.common.sheets import SIGNAL_TILE, are_signals, as_rgb
from capsmodels.data.images.scale import FRACTIONS
from capsmodels.data.splitting.assignment import SPLITS
from pipeline.data.prepared import PreparedData
from pipeline.data.source import Source

IMBALANCE_RATIO = 1.5
_EXAMPLES, _FOLDS = 10, 5
_DARK_BELOW = 24
_ROWS, _COLUMNS, _TILE, _GAP, _MARGIN = 40, 12, 64, 4, 200


def count_by_class(source: Source, members: dict[str, np.ndarray]) -> np.ndarray:
    """[parts, classes]. The parts are the splits, or the folds."""
    return np.stack([np.bincount(source.labels[part], minlength=len(source.class_names)) for part in members.values()])


def is_imbalanced(counts: np.ndarray) -> bool:
    totals = counts.sum(axis=0)
    return bool(totals.max() > IMBALANCE_RATIO * totals.min())


def class_warnings(class_names: list[str], parts: list[str], counts: np.ndarray) -> list[str]:
    warnings = []
    if is_imbalanced(counts):
        totals = counts.sum(axis=0)
        warnings.append(
            f"The classes are imbalanced: {class_names[totals.argmax()]!r} has {totals.max():,} images and "
            f"{class_names[totals.argmin()]!r} has {totals.min():,}. Go by the balanced accuracy, and consider "
            "train.recipe.balanced_sampling."
        )
    for split, row in zip(parts, counts, strict=True):
        absent = [repr(class_names[label]) for label in np.flatnonzero(row == 0)]
        if absent and split in SPLITS:  # Folds are scored together, so one may lack a class.
            warnings.append(f"The {split} split has no image of {_some(absent, len(absent))}.")
    return warnings


def darkness_warnings(brightest: float) -> list[str]:
    if brightest >= _DARK_BELOW:
        return []
    return [f"The images are nearly black: the brightest level is {brightest:g} of 255."]


def duplicate_warnings(source: Source, members: dict[str, np.ndarray], copies: np.ndarray) -> list[str]:
    """Copies are in two splits only where those are official, or where `data.copies` says to ignore them."""
    names, indices = list(members), np.concatenate(list(members.values()))
    splits = np.repeat(np.arange(len(names)), [len(part) for part in members.values()])
    order = np.argsort(copies[indices], kind="stable")
    indices, splits = indices[order], splits[order]
    same = np.diff(copies[indices]) == 0

    def describe(position: int) -> str:
        return f"{source.name_of(indices[position])} ({names[splits[position]]})"

    warnings = []
    for kind, values in (("across splits", splits), ("with different labels", source.labels[indices])):
        pairs = np.flatnonzero(same & (np.diff(values) != 0))
        if len(pairs):
            examples = [f"{describe(first)} = {describe(first + 1)}" for first in pairs[:_EXAMPLES]]
            warnings.append(
                f"Found {len(pairs):,} duplicate{'s' if len(pairs) > 1 else ''} {kind}: {_some(examples, len(pairs))}."
            )
    return warnings


def _some(examples: list[str], total: int) -> str:
    return "; ".join(examples[:_EXAMPLES]) + (f"; and {total - _EXAMPLES:,} more" if total > _EXAMPLES else "")


def print_counts(data: PreparedData) -> None:
    classes = len(data.class_names)
    print(f"{data.name}: {classes} classes, images of {'×'.join(map(str, data.input_shape))}")
    parts = {split: getattr(data, split).labels for split in SPLITS}
    if data.folds:
        first, shown = data.folds[0], data.folds[:_FOLDS]
        print(
            f"{len(data.folds)} folds test every image once. Fold 1 trains on {len(first.rows['train']):,} images and "
            f"validates on {len(first.rows['val']):,}. Test images:"
        )
        parts = {f"fold {number}": data.test.labels[fold.rows["test"]] for number, fold in enumerate(shown, start=1)}
        parts["all folds"] = data.test.labels
    counts = [np.bincount(labels, minlength=classes) for labels in parts.values()]
    totals = [Column(part, f"{row.sum():,}", justify="right") for part, row in zip(parts, counts, strict=True)]
    table = Table(Column("class", "all", overflow="fold"), *totals, box=None, show_footer=True)
    for name, *row in zip(data.class_names, *counts, strict=True):
        table.add_row(Text(name if name.isprintable() else repr(name)), *(f"{count:,}" for count in row))
    Console().print(table)
    if data.columns:
        print(f"Columns for evaluate.by: {', '.join(data.columns)}")


def draw_contact_sheet(data: PreparedData, path: Path) -> None:
    """A row of training images for each of the first classes, as the models will see them."""
    names = data.class_names[:_ROWS]
    _, height, width = data.input_shape
    tile = [max(1, side * _TILE // max(height, width)) for side in (width, height)]
    if are_signals(data.train.images):
        tile = list(SIGNAL_TILE)
    step_x, step_y = tile[0] + _GAP, max(tile[1], 20) + _GAP
    sheet = Image.new("RGB", (_MARGIN + _COLUMNS * step_x, _GAP + len(names) * step_y), "white")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 14)
    draw = ImageDraw.Draw(sheet)
    for label, name in enumerate(names):
        top, text = _GAP + label * step_y, " ".join(name.split())[:60]
        while font.getlength(text) > _MARGIN - 5 * _GAP:
            text = f"{text[:-2]}…"
        draw.text((_MARGIN - 3 * _GAP, top + tile[1] // 2), text, "black", font, anchor="rm")
        for column, index in enumerate(np.flatnonzero(data.train.labels == label)[:_COLUMNS]):
            values = data.description.stored_scale.fractions(data.train.images[index])
            image = Image.fromarray(as_rgb(FRACTIONS.to_bytes(values)))
            sheet.paste(image.resize((tile[0], tile[1]), Image.Resampling.NEAREST), (_MARGIN + column * step_x, top))
    sheet.save(path)
