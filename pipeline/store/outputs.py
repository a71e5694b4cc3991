"""Between the store and `outputs/`: the record of a finished trial, and refilling a store that lacks it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from capsmodels.errors import UserError
from capsmodels.metrics import val_score
from pipeline import paths
from pipeline.data.prepared import load_prepared
from pipeline.records import TrialRecord, checksum, read_records, weights_path
from pipeline.settings.reading import read_yaml
from pipeline.store.exporting import NOTES_FILE
from pipeline.store.folders import KEY_PATTERN, RESULTS, Locks, Notify, TrialStore, read_sealed
from pipeline.store.keys import Trial


def record_of(trial: Trial, store: TrialStore) -> TrialRecord:
    result, description = store[trial.key].note("result"), store[trial.key].note("description")
    if result is None or description is None:
        raise UserError(f"{trial.name} has no result. Run again to train it.")
    summary = result["summary"]
    return TrialRecord(
        **{n: getattr(trial, n) for n in ("key", "name", "group", "model", "options", "recipe", "seed", "overrides")},
        **{name: summary[name] for name in ("best_epoch", "parameters", "core_seconds", "images_per_second")},
        **{name: result[name] for name in ("history", "precision", "hardware", "weights_sha256")},
        card_seconds=summary.get("card_seconds"),
        val_accuracy=summary["best_val_accuracy"],
        commit=description["commit"],
        data_hash=description["data_hash"],
        training_hash=trial.data_hash,
        version=description.get("version"),
        dataset=trial.dataset,
        fold=trial.fold,
        best_val_score=max(map(val_score, result["history"])),
        kept=description["trial"]["code_hash"] != trial.code_hash,
    )


def refill_store(store: TrialStore, notify: Notify) -> None:
    """Take in the exported trials that the store lacks, as after `dvc pull`, or whose weights it has lost."""
    taken = 0
    for output in (paths.TRAINED, *sorted(paths.ABLATIONS.glob("*/"))):
        with suppress(UserError, FileNotFoundError):  # Outputs that are absent or damaged are written again.
            exported = read_sealed(output / NOTES_FILE)
            for key, notes in (json.loads(exported) if exported else _notes_of_version_1(output)).items():
                taken += _take(store, key, notes, weights_path(output, key))
    if taken:
        notify(f"Took {taken} finished trial(s) from outputs/ into the store.")


def _take(store: TrialStore, key: str, notes: dict[str, Any], source: Path) -> bool:
    folder = store[key]
    if not re.fullmatch(KEY_PATTERN, key) or any(folder.has_whole_weights(folder.note(name)) for name in RESULTS):
        return False
    weights = source.read_bytes()
    with Locks(store) as locks:
        if notes["result"].get("weights_sha256", checksum(weights)) != checksum(weights) or not locks.claim(key):
            return False
        for name in ("description", "kept"):
            if notes.get(name) and not folder.note(name):
                folder.write_note(name, notes[name])
        folder.finish(weights, notes["result"])
    return True


def _notes_of_version_1(output: Path) -> dict[str, Any]:
    """Version 1 exported only records. They name neither the task, which DVC noted, nor the code."""
    records, data, notes = read_records(output), load_prepared(paths.PREPARED), {}
    stage = "train" if output == paths.TRAINED else f"ablate@{output.name}"
    ran = read_yaml(Path("dvc.lock"))["stages"].get(stage)
    for record in (each for each in records if ran and each.data_hash == data.hash):
        variant = record.name.removesuffix(f" seed={record.seed}").removesuffix(f" {record.group}")
        trial = {n: getattr(record, n) for n in ("model", "options", "recipe", "seed", "name", "group", "overrides")}
        trial |= {"task": ran["params"][paths.PARAMS.name]["task"] or {}, "variant": variant}
        trial |= {"data_hash": data.training_hash, "code_hash": "unknown"}
        summary = {n: getattr(record, n) for n in ("best_epoch", "parameters", "core_seconds", "images_per_second")}
        origin = {"stage": stage, "commit": record.commit, "data_name": data.name, "data_hash": data.hash}
        notes[record.key] = {
            "description": {"trial": trial, **origin},
            "result": {name: getattr(record, name) for name in ("history", "precision", "hardware")}
            | {"summary": summary | {"best_val_accuracy": record.val_accuracy}},
        }
    return notes
