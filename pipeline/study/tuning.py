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
from capsmodels.errors import UserError, suggest
from capsmodels.models.factory import options_in_use
from pipeline.evaluation.exports import file_stem
from pipeline.records import TrialRecord
from pipeline.store.folders import State, TrialStore
from pipeline.store.keys import Trial
from pipeline.store.outputs import record_of
from pipeline.study.plan import assign, axes_of, resolve
from pipeline.study.search import Draws
from pipeline.study.settings import Study, SweepSettings
from pipeline.training.settings import VariantSettings


def sweep_of_each_variant(study: Study, sweep: SweepSettings, source: str) -> list[SweepSettings]:
    """Each searches the recipe's keys, and those of the options that it has."""
    axes, sweeps = axes_of(sweep.grid or {}, source), []
    if any(key.partition(".")[0] in ("task", "model") for key in axes):
        raise UserError(f"{source}: --each-variant searches `options` and `recipe`. The models and the task stay.")
    known = set[str]()
    for name in study.train.variants:
        trial = resolve(study, name, source)
        known |= (has := options_in_use(trial.model, trial.options))
        own = {
            key: values for key, values in axes.items() if not key.startswith("options.") or key.split(".")[1] in has
        }
        sweeps.append(sweep.model_copy(update={"variant": name, "grid": own}))
    if unused := [key for key in axes if not any(key in (each.grid or ()) for each in sweeps)]:
        hint = suggest(unused[0].split(".")[1], known)
        raise UserError(f"{source}: {unused[0]}: no variant has this option, or it has no effect there. {hint}")
    if idle := [each.variant for each in sweeps if not each.grid]:
        remedy = "Add a key that it has, such as recipe.learning_rate=1e-4..1e-1:log."
        raise UserError(f"{source}: {idle[0]} has none of these options, so it would get no budget. {remedy}")
    return sweeps


def by_fold(records: list[TrialRecord]) -> dict[int | None, list[TrialRecord]]:
    folds = defaultdict(list)
    for record in sorted(records, key=lambda record: record.fold or 0):
        folds[record.fold].append(record)
    return folds


def tuned_variant(variant: VariantSettings, recipe: dict[str, Any], records: list[TrialRecord]) -> dict[str, Any]:
    """The variant as `params.yaml` has it, with the sweep's `recipe` and the changes of its winners."""
    settings = variant.model_dump(exclude_defaults=True, exclude={"searches"})
    if (folds := by_fold(records)).keys() == {None}:
        return _changed(settings, recipe, _winner(records))
    earlier = settings.get("folds") or [{}] * len(folds)
    winners = map(_winner, folds.values())
    chosen = [
        _changed(own, recipe, w) | {"chosen_on": w.training_hash} for own, w in zip(earlier, winners, strict=True)
    ]
    return settings | {"folds": chosen}


def as_written(study: Study, label: str, variant: str) -> VariantSettings:
    """The settings that a winner on this data set replaces. Those of other data sets stay."""
    if not label:
        return study.train.variants[variant]
    return VariantSettings(**study.datasets[label].variants.get(variant, {}))


def place_of(label: str) -> str:
    return f"datasets.{label}.variants" if label else "train.variants"


def finished_search(draws: Draws, trials: list[Trial], store: TrialStore) -> dict[str, Any]:
    records = [record_of(trial, store) for trial in trials if store[trial.key].state == State.FINISHED]
    winner, epochs = _winner(records), sum(len(store[trial.key].history) for trial in trials)
    budget = {"samples": draws.settings.samples, "finished": len(records), "epochs": epochs}
    outcome = {"winner": winner.overrides, "val_score": round(winner.val_score, 6)}
    return {"space": draws.space.axes, **budget, **outcome} | ({"fold": draws.fold} if draws.fold else {})


def write_tuned(study: Study, written: dict[str, Any], tuned: dict[str, dict[str, Any]], output: Path) -> None:
    """`written`, the study as its file has it, with the variants that were `tuned` on each data set."""
    sections = {key: value for key, value in written.items() if key in Study.model_fields and key != "settled"}
    renewed = json.loads(json.dumps({"name": ""} | sections, default=str))
    renewed["name"] = file_stem(f"{study.name.removesuffix('-tuned')}-tuned")
    for label, variants in tuned.items():
        if label:
            renewed["datasets"][label] = (renewed["datasets"][label] or {}) | {"variants": variants}
        else:
            renewed["train"]["variants"] = variants
    yaml = YAML()
    yaml.default_flow_style, yaml.width = None, 120
    yaml.dump(json.loads(json.dumps(renewed)), output)


def _winner(records: list[TrialRecord]) -> TrialRecord:
    """Of the setting whose seeds score best on validation."""
    scores = defaultdict(list)
    for record in records:
        scores[record.group].append((record.val_score, -record.lowest_val_loss))
    return max(records, key=lambda record: [*map(fmean, zip(*scores[record.group], strict=True))])


def _changed(settings: dict[str, Any], recipe: dict[str, Any], winner: TrialRecord) -> dict[str, Any]:
    changed = json.loads(json.dumps(settings | {"recipe": {}}))
    for key, value in (
        dotted(settings.get("recipe", {}), "recipe.") | dotted(recipe, "recipe.") | winner.overrides
    ).items():
        assign(changed, key, value, winner.name)
    return {key: value for key, value in changed.items() if value}
