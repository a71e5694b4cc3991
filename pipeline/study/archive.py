"""Finished studies and sweeps, by name. DVC holds only the latest, so each is also kept in `results/studies/`."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.evaluation.exports import file_stem
from pipeline.evaluation.results import read_evaluation
from pipeline.records import RECORDS_FILE, TrialRecord, read_records, write_records
from pipeline.store.folders import TrialStore
from pipeline.tracking.tracker import Tracker

REPORT = "report.html"


def archive_study(experiment: str) -> None:
    evaluation = read_evaluation(paths.EVALUATION)
    name = evaluation.settings.get("name") or file_stem(evaluation.data["name"])  # Version 1 has no name.
    with _replacing(name, [trial.record for trial in evaluation.trials]) as folder:
        for source in (paths.RESULTS, paths.EVALUATION):
            others = shutil.ignore_patterns(paths.FINISHED.name, ".*")
            shutil.copytree(source, folder, ignore=others, copy_function=_copy, dirs_exist_ok=True)
        shutil.copyfile(paths.PARAMS, folder / paths.PARAMS.name)
    with Tracker(TrialStore(paths.trial_store()), experiment, [], print) as tracker:
        tracker.reports[name] = paths.FINISHED / name / REPORT
    print(f"Kept as {paths.FINISHED / name}. `capsmodels compare` sets it beside others.")


def archive_sweep(name: str, records: list[TrialRecord]) -> None:
    with _replacing(name, records):
        pass


def finished() -> dict[str, Path]:
    """The oldest first."""
    files = sorted(paths.FINISHED.glob(f"[!.]*/{RECORDS_FILE}"), key=lambda file: file.stat().st_mtime)
    return {file.parent.name: file.parent for file in files}


@contextmanager
def _replacing(name: str, records: list[TrialRecord]) -> Iterator[Path]:
    """An earlier one of that name is dropped only if this one has all its trials, on the same test images."""
    folder = paths.FINISHED / name
    paths.FINISHED.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=paths.FINISHED) as scratch:
        new = Path(scratch, "new")
        write_records(new, records)
        yield new
        if folder.exists() and _contents(folder) <= _contents(new):
            folder.rename(Path(scratch, "old"))
        elif folder.exists():
            aside = folder.with_name(f"{name}.{datetime.fromtimestamp(folder.stat().st_mtime):%Y%m%d-%H%M%S}")
            while aside.exists():
                aside = aside.with_name(f"{aside.name}+")
            print(f"The earlier {name} had other trials, and is now {folder.rename(aside)}.")
        new.rename(folder)


def _contents(folder: Path) -> set[str]:
    found = {"unreadable"}
    with suppress(UserError):
        found = {record.key for record in read_records(folder)}
        found.add(read_evaluation(folder).data["hash"])
    return found


def _copy(source: str, target: str) -> None:
    """Weights are large, and are only ever replaced whole, so they are linked where that can be done."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)
