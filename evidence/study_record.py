"""A study's record: a small JSON file with all that the page of results needs."""

import base64
import json
import math
import re
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

import capsmodels
from capsmodels.common.atomic import write_atomically
from capsmodels.common.shipped import WEIGHTS
from capsmodels.errors import UserError, suggest
from pipeline.evaluation.results import EvaluatedStudy, EvaluatedTrial, Group
from pipeline.records import weights_path
from pipeline.report.comparisons import baseline_variant, margins, reference_row
from pipeline.report.content import ComparisonTable, Section, Table
from pipeline.report.published import published_accuracy
from pipeline.report.rows import setting_rows, variant_rows
from pipeline.report.sections import build_sections, planned
from pipeline.report.verdicts import advice
from pipeline.report.writing import leading_findings
from pipeline.study.settings import load_study

FORMAT_VERSION = 2  # 1 has no baselines, margin or groups, and its findings are from a coarser analysis
SUFFIX = ".results.json"
# What a record keeps of the report. Timings are left out: they say more about the machine than about the study.
ACCURACY = ("variant-differences", ".differences")  # the page works these findings out from the right answers
TABLES = ("affine-protocol", "equivariance", "equivariance-hue")
TRIAL_FIELDS = [
    "key",
    "seed",
    "commit",
    "precision",
    "hardware",
    "epochs",
    "core_seconds",
    "test_accuracy",
    "metrics",
    "right_answers",
]


def record_file(study_file: Path, records: Path) -> Path:
    return records / f"{study_file.stem}{SUFFIX}"


def write_record(study_file: Path, evaluation: EvaluatedStudy, records: Path) -> Path:
    if evaluation.dataset:
        raise UserError(f"{study_file}: a record is of one data set, and the last evaluation had `datasets`. Split it.")
    wanted, ran = (_decisive(each) for each in (load_study(study_file).model_dump(mode="json"), evaluation.settings))
    if differing := [section for section in wanted if wanted[section] != ran[section]]:
        raise UserError(
            f"{study_file}: the last evaluation ran with other settings under {', '.join(differing)}. "
            "Copy the study over params.yaml and run `dvc repro` first."
        )
    record = {
        "format_version": FORMAT_VERSION,
        "data": {key: evaluation.data[key] for key in ("name", "hash", "sizes")},
        "margin": margins(evaluation)[0],
        "groups": evaluation.images.groups and " ".join(map(str, evaluation.images.groups)),
        "baseline": baseline_variant(variant_rows(evaluation)).label,
        "variants": [_group(evaluation, group) for group in evaluation.variants],
        "ablations": [
            {
                "name": each.name,
                "variant": each.variant,
                "baseline": reference_row(evaluation, each, setting_rows(evaluation, each)).label,
                "settings": [_group(evaluation, group) for group in each.groups],
            }
            for each in evaluation.ablations
        ],
        **_from_report(sections := build_sections(evaluation)),
        **_comparisons(evaluation, sections),
    }
    path = record_file(study_file, records)
    write_atomically(path, json.dumps(record, indent=1, ensure_ascii=False).encode() + b"\n")
    return path


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
        if version <= FORMAT_VERSION:
            _require_fields(record)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from git, or record the study again.") from None
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade.")
    return record


def all_groups(record: dict[str, Any]) -> list[dict[str, Any]]:
    return record["variants"] + [group for ablation in record["ablations"] for group in ablation["settings"]]


def all_trials(group: dict[str, Any]) -> list[dict[str, Any]]:
    """With the seeds that `settle` added."""
    return [*group["trials"], *group.get("added", [])]


def right_answers(trial: dict[str, Any], images: int) -> np.ndarray:
    """Whether each test image was classified rightly, which lets two models be compared image by image."""
    return np.unpackbits(np.frombuffer(base64.b64decode(trial["right_answers"]), np.uint8), count=images)


def _require_fields(record: dict[str, Any]) -> None:
    itemgetter("data", "findings", "tables")(record)
    for group in all_groups(record):
        itemgetter("name", "parameters", "published")(group)
        for trial in all_trials(group):
            itemgetter(*TRIAL_FIELDS)(trial)


def _decisive(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {section: settings[section] for section in ("task", "train", "ablations")}
    kept["evaluate.comparisons"] = settings["evaluate"].get("comparisons", {})
    if kept["evaluate.comparisons"]:
        kept |= {"evaluate.looks": settings["evaluate"]["looks"], "settled": settings["settled"]}
    return kept | {"data": settings["data"] | {"path": None}}


def _from_report(sections: list[Section]) -> dict[str, Any]:
    return {
        "findings": [
            {"question": each.question, "headline": each.headline, "evidence": f"{each.evidence}."}
            for each in leading_findings(sections)
            if not each.figure.endswith(ACCURACY)
        ],
        "tables": [_as_shown(table) for section in sections for table in section.tables if table.name in TABLES],
    }


def _comparisons(evaluation: EvaluatedStudy, sections: list[Section]) -> dict[str, Any]:
    """Every table of differences in the report. The planned ones go by their own names, and have their means too."""
    tables = {compared.name: _differences(compared) for section in sections for compared in section.comparisons}
    made = {name: in_report for name, in_report in planned.comparison_names(evaluation).items() if in_report in tables}
    for name, in_report in made.items():
        judged = planned.judge(evaluation, name)
        means = {label: _rounded(mean) for label, mean in judged.means.items()}
        tables[name] = tables.pop(in_report) | {"means": means, "looks": judged.looks}
    return {"planned": list(made), "comparisons": tables}


def _differences(compared: ComparisonTable) -> dict[str, Any]:
    contrasts = [
        {"setting": one.setting, "baseline": one.baseline, "verdict": one.found.verdict, "size": one.found.size}
        | {key: _rounded(getattr(one.found, key)) for key in ("difference", "low", "high")}
        | {"to_settle": advice([one], compared.measure).partition(" would settle it")[0]}
        for one in compared.contrasts
    ]
    measure = compared.measure
    return {"title": compared.title, "points": measure.points, "margin": measure.margin, "contrasts": contrasts}


def _rounded(value: float) -> float | str:
    """JSON has no infinity, so that is kept as text."""
    return round(float(value), 6) if math.isfinite(value) else str(value)


def _as_shown(table: Table) -> dict[str, Any]:
    rows = [["" if cell is None else str(cell) for cell in row] for row in table.rows]
    return {"caption": table.caption, "columns": table.columns, "rows": rows}


def _group(evaluation: EvaluatedStudy, group: Group) -> dict[str, Any]:
    first, published = group.trials[0].record, published_accuracy(evaluation, group)
    return {
        "name": group.name,
        **{key: getattr(first, key) for key in ("model", "options", "recipe", "parameters")},
        "published": published.text if published else None,
        "trials": [_trial(trial) for trial in group.trials],
        "added": [_trial(trial) for trial in group.added],
    }


def _trial(trial: EvaluatedTrial) -> dict[str, Any]:
    record, accuracy = trial.record, trial.answers["accuracy"]
    device = record.hardware.get("device", "cpu")
    layers = trial.answers["redundancy"].details.get("layers", {}) if "redundancy" in trial.answers else {}
    return {
        **{key: getattr(record, key) for key in ("key", "seed", "commit", "precision", "best_epoch")},
        "hardware": record.hardware.get("cpu", "cpu") if device == "cpu" else device,
        "epochs": len(record.history),
        "core_seconds": round(record.core_seconds, 1),
        "val_accuracy_by_epoch": [round(row["val_accuracy"], 5) for row in record.history],
        "test_accuracy": accuracy.metrics["accuracy"],
        "metrics": {
            f"{question}/{name}": round(value, 4)
            for question, answer in trial.answers.items()
            if question != "cost"
            for name, value in answer.metrics.items()
            if math.isfinite(value)
        },
        "similarity_by_layer": {name: _rounded(layer["similarity"]) for name, layer in layers.items()},
        "right_answers": base64.b64encode(np.packbits(accuracy.arrays["correct"]).tobytes()).decode(),
    }


def ship(
    study_file: Path, records: Path, variant: str, trained: Path, weights: Path = WEIGHTS, name: str | None = None
) -> Path:
    """The variant's best seed by validation, with its test score added to what it already carries."""
    if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise UserError(f"--name: {name!r} would not do for `pretrained`. Use up to 64 of a-z, 0-9, - and _.")
    record = read_record(record_file(study_file, records))
    groups = {group["name"]: group for group in record["variants"]}
    if variant not in groups:
        raise UserError(f"{study_file} has no variant {variant!r}. {suggest(variant, groups)}")
    best = max(groups[variant]["trials"], key=lambda trial: max(trial["val_accuracy_by_epoch"]))
    source = weights_path(trained, best["key"])
    if not source.is_file():
        raise UserError(f"{source} is missing. Run {study_file} with `dvc repro` and record it first.")
    model = capsmodels.load_model(source)
    model.metadata["score"]["test_accuracy"] = best["test_accuracy"]
    model.metadata["trial"] = {"study": study_file.name, "seed": best["seed"], "commit": best["commit"]}
    path = weights / model.name / f"{name or record['data']['name']}.safetensors"
    capsmodels.save_model(model, path)
    return path
