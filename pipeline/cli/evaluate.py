"""`capsmodels evaluate`: a saved model's scores on another labelled folder, table or array file."""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from capsmodels import metrics
from capsmodels.analysis.prediction import open_model
from capsmodels.analysis.scored_set import marks_of, scored_by
from capsmodels.common.validation import validate
from capsmodels.data.description import Description, description_of
from capsmodels.data.examples import Examples
from capsmodels.data.files import FileReader
from capsmodels.data.images.scale import Scale
from capsmodels.data.labels import Labels, class_numbers
from capsmodels.data.layout import Axes
from capsmodels.data.reader import Reader
from capsmodels.data.seen_images import ROLES, new_images
from capsmodels.data.splitting.assignment import SPLITS, TEST, TRAIN, UNUSED
from capsmodels.errors import UserError
from capsmodels.models.base import Model
from capsmodels.statistics import mean_share_interval, share_interval
from pipeline.data.given_splits import likely_split
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source, refuse
from pipeline.evaluation.questions.accuracy import positive_label
from pipeline.extensions import load_plugins
from pipeline.settings.reading import parse_value
from pipeline.sources import load_source

READING_KEYS = (
    *("name", "bit_depth", "class_names", "columns", "image_folder"),
    *("keep_masks", "layout", "pixel_shape", "splits"),
)


def run(arguments: argparse.Namespace) -> None:
    load_plugins()
    model = open_model(arguments.model)
    description = description_of(model).with_fit(arguments.resize)
    settings = _settings(arguments).for_model(description.axes(None, model.input_shape))
    named = arguments.positive_class or model.metadata.get("positive_class")
    positive = positive_label(named, model.class_names, "--positive-class")
    source = load_source(settings)
    refuse(arguments.data, source.problems)
    for warning in source.warnings:
        _warn(warning)
    split = arguments.split or ("test" if (source.splits == TEST).any() else "all")
    chosen = np.flatnonzero(source.splits != UNUSED if split == "all" else source.splits == SPLITS.index(split))
    if not len(chosen):
        raise UserError(
            f"{arguments.data} has no {split} images." if arguments.split else f"{arguments.data} is empty."
        )
    names, remedy = np.take(source.class_names, source.labels[chosen]), "Rename one with --set class_names.NAME=CLASS."
    labels = class_numbers(Labels(names), model.class_names, str(arguments.data), remedy=remedy)

    reader = _reader(source, chosen, description, model, settings, arguments.skip_bad_files)
    scores, survey = scored_by(model, reader, arguments.batch_size, torch.device("cpu"), _warn)
    assert survey
    rows, labels = chosen[survey.positions], labels[survey.positions]
    grouping = source.grouping and source.grouping._replace(cells=np.take(source.grouping.cells, rows).tolist())
    folders = ["/".join(cells[row] for cells in source.subfolders.values()) for row in rows]
    paths, classes = (np.take(source.files, rows).tolist(), folders), np.take(model.class_names, labels).tolist()
    marks = marks_of([survey], grouping, paths, classes, settings.columns.group)
    groups = None if source.groups is None else source.groups[rows]
    # Whoever asks for a validation split knows what it was used for.
    roles = ("train",) if arguments.split == "val" else ROLES
    new, notes = new_images([model.metadata], marks, groups, roles, "pass --set columns.group=none")
    where = arguments.data if split == "all" else f"the {split} split of {arguments.data}"
    print(*notes, f"{arguments.model} on {new.sum():,} images: {where}", sep="\n")
    scores, labels, groups = scores[new], labels[new], None if groups is None else groups[new]
    Console().print(_table(scores, labels, groups, model.class_names, positive))
    print(f"Always naming the commonest class has an accuracy of {np.bincount(labels).max() / len(labels):.3f}.")


def _reader(
    source: Source, chosen: np.ndarray, description: Description, model: Model, settings: DataSettings, skips: bool
) -> Reader | FileReader:
    if source.has_files:
        files = np.take(source.files, chosen).tolist()
        return FileReader(files, description, model.input_shape, settings.bit_depth, skips, _warn)
    if settings.bit_depth:
        description = replace(description, scale=Scale.of_bits(settings.bit_depth))
    return Reader.of_new(Examples(settings.path, source.images, chosen, Axes()), description, model.input_shape)


def _settings(arguments: argparse.Namespace) -> DataSettings:
    raw = {"name": _kind(arguments.data), "path": str(arguments.data), "bit_depth": arguments.bit_depth}
    for text in arguments.set:
        key, equals, value = text.removeprefix("data.").partition("=")
        outer, _, inner = key.partition(".")
        if not equals or outer not in READING_KEYS:
            raise UserError(f"--set: expected KEY=VALUE with a key under {', '.join(READING_KEYS)}, not {text!r}.")
        earlier = raw[outer] if isinstance(raw.get(outer), dict) else {}
        raw[outer] = earlier | {inner: parse_value(value)} if inner else parse_value(value)
    return validate(DataSettings, raw, "--set")


def _kind(path: Path) -> str:
    """A folder is one of classes, unless it has a table or an array file at its top, or a table in `train/`."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder.")
    suffixes = {file.suffix.lower() for file in (path.glob("[!.~]*") if path.is_dir() else [path])}
    tables = (table for table in path.glob("[!.]*/[!.~]*.[ct]sv") if likely_split(table.parent.name) == TRAIN)
    suffixes |= {table.suffix for table in tables}
    return "npz" if ".npz" in suffixes else "csv" if path.is_file() or suffixes & {".csv", ".tsv"} else "folder"


def _table(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, names: list[str], positive: int | None
) -> Table:
    correct, present = scores.argmax(1) == labels, np.unique(labels)
    rows = [("Accuracy", correct.mean(), share_interval(correct[None], groups), len(labels))]
    over_classes = {
        "Balanced accuracy": partial(metrics.recall_by_class, correct),
        "AUC": partial(metrics.auc_by_class, scores),
        "Macro F1": partial(metrics.f1_by_class, scores),
    }
    for name, parts in over_classes.items() if len(present) > 1 else ():
        value, interval = metrics.image_parts(parts(labels)).mean(), mean_share_interval(parts(labels), groups)
        rows.append((name, value, interval, len(labels)))
    for label in present:
        word, own = "Recall" if len(names) == 2 else "Accuracy", labels == label
        if positive is not None:
            word = "Sensitivity" if label == positive else "Specificity"
        interval = share_interval(correct[None, own], None if groups is None else groups[own])
        rows.append((f"{word} ({names[label]})", correct[own].mean(), interval, own.sum()))
    unit = "images" if groups is None else "groups"
    headings = (Column(heading, justify="right") for heading in ("Value", f"95% interval over {unit}", "Images"))
    table = Table("Measure", *headings, box=None)
    for name, value, (low, high), images in rows:
        shown = Text(name if name.isprintable() else repr(name))
        table.add_row(shown, f"{value:.3f}", f"{low:.3f} to {high:.3f}", f"{images:,}")
    return table


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
