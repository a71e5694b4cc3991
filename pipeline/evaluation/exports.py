"""The files under `results/` that DVC and scripts read: metrics, ablations, predictions, plots and models."""

import csv
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from capsmodels.common.atomic import open_atomically, write_atomically
from capsmodels.common.spreadsheet import as_text
from capsmodels.statistics import Spread, spread
from pipeline.evaluation.results import Ablation, EvaluatedStudy, Group
from pipeline.records import weights_path

CURVES = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")
LONGEST_STEM = 60


def export_results(
    evaluations: list[EvaluatedStudy],
    trained: Path,
    results: Path,
    amend: Callable[[str, bytes], bytes] = lambda dataset, content: content,
) -> None:
    """`amend` is given each model file on its way from `trained` to `results`. Each data set gets subfolders."""
    metrics = {
        each.dataset: {group.name: _headline(group, each.data) for group in each.variants} for each in evaluations
    }
    write_atomically(results / "metrics.json", json.dumps(metrics.get("", metrics), indent=2).encode() + b"\n")
    _write_plots(evaluations, results / "plots")
    (results / "ablations").mkdir(exist_ok=True)
    for evaluation in evaluations:
        ablations, models, predictions = (
            results / kind / evaluation.dataset for kind in ("ablations", "models", "predictions")
        )
        for ablation in evaluation.ablations:
            rows = [_ablation_row(ablation, group) for group in ablation.groups]
            write_csv(ablations / f"{ablation.name}.csv", [rows[0].keys(), *(row.values() for row in rows)])
        stems = distinct_stems([group.name for group in evaluation.variants])
        for group in evaluation.variants:
            weights = amend(evaluation.dataset, weights_path(trained, group.best.record.key).read_bytes())
            write_atomically(models / f"{stems[group.name]}.safetensors", weights)
            write_predictions(predictions / f"{stems[group.name]}.csv", evaluation, group)


def write_predictions(path: Path, evaluation: EvaluatedStudy, group: Group) -> None:
    _write_rows(path, _predictions(evaluation, group))


def _predictions(evaluation: EvaluatedStudy, group: Group) -> Iterator[Iterable[object]]:
    """A row for each seed and test image. Two labels, or the top two classes, are joined in class order."""
    names, images = evaluation.data["class_names"], evaluation.images
    header = ["file", "split", "seed", "fold", "label", "predicted", *(f"score_{name}" for name in names)]
    for column in images.columns:
        while column in header:
            column = f"data_{column}"
        header.append(column)
    # There may be millions of cells, so each name is made safe once, and numbers need nothing.
    yield list(map(_cell, header))
    files, *others = (list(map(_cell, column)) for column in (images.files, *images.columns.values()))
    joined = cache(lambda labels: _cell(" + ".join(names[label] for label in sorted(labels))))
    for trial in group.trials:
        arrays = trial.answers["accuracy"].arrays
        classes = (
            [joined(tuple(row)) for row in arrays[name].reshape(len(files), -1).tolist()]
            for name in ("labels", "predicted")
        )
        constants = repeat("test"), repeat(trial.record.seed), images.folds or repeat(None)
        yield from zip(files, *constants, *classes, *arrays["scores"].T, *others, strict=False)


def _headline(group: Group, data: dict[str, Any]) -> dict[str, Any]:
    headline: dict[str, Any] = {"parameters": group.best.record.parameters}
    has_two_classes = len(data["class_names"]) == 2 and bool(group.values("accuracy", "auc"))
    two_classes = ["auc", "macro_f1", "sensitivity", "specificity"] if has_two_classes else []
    for metric in ("accuracy", *(["balanced_accuracy"] if data["imbalanced"] else []), *two_classes):
        if found := group.spread("accuracy", metric):
            headline[f"test_{metric}"] = _rounded(found)
    if has_two_classes and "test_sensitivity" not in headline:
        recalls = np.array(
            [each.arrays["right_by_class"] / each.arrays["seen_by_class"] for each in group.answers("accuracy")]
        )
        by_name = zip(data["class_names"], map(spread, recalls.T.tolist()), strict=True)
        headline["test_recall"] = {name: found and _rounded(found) for name, found in by_name}
    return headline


def _rounded(found: Spread) -> dict[str, float | None]:
    return {key: value and round(value, 8) for key, value in found._asdict().items()}


def _ablation_row(ablation: Ablation, group: Group) -> dict[str, object]:
    spreads: dict[str, Spread | None] = {
        "test_accuracy": group.spread("accuracy", "accuracy"),
        "test_balanced_accuracy": group.spread("accuracy", "balanced_accuracy"),
        "val_accuracy": group.record_spread("val_accuracy"),
        "training_images_per_second": group.record_spread("images_per_second"),
    }
    if "cost" in ablation.questions:
        spreads["inference_images_per_second"] = group.spread("cost", "images_per_second")
    if "redundancy" in ablation.questions:
        spreads["capsules_kept"] = group.spread("redundancy", "capsules_kept")
    row: dict[str, object] = {
        "setting": group.name,
        "seeds": len(group.trials),
        "parameters": group.best.record.parameters,
    }
    for name, found in spreads.items():
        row |= {name: found and found.mean, f"{name}_std": found and found.std}
    return row


def _write_plots(evaluations: list[EvaluatedStudy], folder: Path) -> None:
    curves, accuracies = list[tuple[object, ...]](), list[tuple[object, ...]]()
    for evaluation in evaluations:
        where = f" on {evaluation.dataset}" if evaluation.dataset else ""
        curves += [
            (group.name + where, trial.record.seed, *(epoch.get(key) for key in CURVES))
            for group in evaluation.variants
            for trial in group.trials
            for epoch in trial.record.history
        ]
        named = [(group.name, group) for group in evaluation.variants]
        named += [(f"{each.name}: {group.name}", group) for each in evaluation.ablations for group in each.groups]
        accuracies += [
            (name + where, trial.record.seed, trial.answers["accuracy"].metrics["accuracy"])
            for name, group in named
            for trial in group.trials
        ]
    write_csv(folder / "learning.csv", [("variant", "seed", *CURVES), *curves])
    write_csv(folder / "accuracy.csv", [("setting", "seed", "test_accuracy"), *accuracies])


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Every name stays text in a spreadsheet."""
    _write_rows(path, (map(_cell, row) for row in rows))


def _cell(value: object) -> str:
    return as_text(f"{value:.10g}" if isinstance(value, float) else value)


def _write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with open_atomically(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def file_stem(name: str) -> str:
    """The name itself if it is safe in a path; otherwise its usable part, with a digest to keep it distinct."""
    usable = re.sub(r"[^\w.+ -]+", "_", name).strip(".+ -")[:LONGEST_STEM]
    return name if name and usable == name else f"{usable}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def distinct_stems(names: list[str]) -> dict[str, str]:
    """`file_stem` of each, numbered where two would be one file on a system that ignores case."""
    stems: dict[str, str] = {}
    for position, name in enumerate(names, start=1):
        stem = file_stem(name)
        stems[name] = f"{stem}_{position}" if stem.casefold() in map(str.casefold, stems.values()) else stem
    return stems
