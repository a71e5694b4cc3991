"""From a sweep's finished trials to the settings that a study should use.

Under cross-validation each fold has a winner of its own. One fold validates on images that the others test, so a single
winner for all would have been chosen with the help of its own test images.
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from capsmodels.common.settings import dotted
from pipeline.evaluation.exports import file_stem
from pipeline.records import TrialRecord
from pipeline.study.plan import assign
from pipeline.study.settings import Study
from pipeline.training.settings import Variant


def by_fold(records: list[TrialRecord]) -> dict[int | None, list[TrialRecord]]:
    folds = defaultdict(list)
    for record in sorted(records, key=lambda record: record.fold or 0):
        folds[record.fold].append(record)
    return folds


def tuned_variant(variant: Variant, recipe: dict[str, Any], records: list[TrialRecord]) -> dict[str, Any]:
    """The variant as `params.yaml` has it, with the sweep's `recipe` and the changes of its winners."""
    settings = variant.model_dump(exclude_defaults=True)
    if (folds := by_fold(records)).keys() == {None}:
        return _changed(settings, recipe, _winner(records))
    earlier = settings.get("folds") or [{}] * len(folds)
    winners = map(_winner, folds.values())
    chosen = [
        _changed(own, recipe, w) | {"chosen_on": w.training_hash} for own, w in zip(earlier, winners, strict=True)
    ]
    return settings | {"folds": chosen}


def write_tuned(study: Study, written: dict[str, Any], variants: dict[str, dict[str, Any]], output: Path) -> None:
    """`written`, the study as its file has it, with those variants."""
    sections = {key: value for key, value in written.items() if key in Study.model_fields and key != "settled"}
    renewed = {"name": file_stem(f"{study.name}-tuned"), "train": written["train"] | {"variants": variants}}
    YAML().dump(json.loads(json.dumps({"name": ""} | sections | renewed, default=str)), output)


def _winner(records: list[TrialRecord]) -> TrialRecord:
    """Of the setting whose seeds score best on validation."""
    scores = defaultdict(list)
    for record in records:
        scores[record.group].append(record.val_score)
    return max(records, key=lambda record: fmean(scores[record.group]))


def _changed(settings: dict[str, Any], recipe: dict[str, Any], winner: TrialRecord) -> dict[str, Any]:
    changed = json.loads(json.dumps(settings | {"recipe": {}}))
    for key, value in (
        dotted(settings.get("recipe", {}), "recipe.") | dotted(recipe, "recipe.") | winner.overrides
    ).items():
        assign(changed, key, value, winner.name)
    return changed
