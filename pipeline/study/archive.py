"""Finished studies and sweeps, by name. DVC holds only the latest, so each is also kept in `results/studies/`."""

import json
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
from pipeline.evaluation.results import read_evaluations
from pipeline.records import RECORDS_FILE, TrialRecord, read_records, write_records
from pipeline.store.code import file_checksum, read_sources, write_sources
from pipeline.store.folders import TrialStore, read_sealed, write_sealed
from pipeline.store.imports import is_ours
from pipeline.tracking.tracker import Tracker

REPORT = "report.html"
WRITTEN = ".written"  # The checksum of each file that we put in a study's folder. Any other is the user's.


def archive_study(experiment: str) -> None:
    evaluations = read_evaluations(paths.EVALUATION)
    name = evaluations[0].settings.get("name") or file_stem(evaluations[0].data["name"])  # Version 1 has no name.
    if paths.is_a_copy():  # An experiment must not take the place of the project's own study.
        name += f".{file_stem(os.environ.get('DVC_EXP_NAME') or 'experiment')}"
    kept = paths.finished_studies() / name
    if _is_current(kept):
        return
    with _replacing(name, [trial.record for each in evaluations for trial in each.trials]) as folder:
        for source in (paths.RESULTS, paths.EVALUATION):
            others = shutil.ignore_patterns(paths.FINISHED.name, ".*")
            shutil.copytree(source, folder, ignore=others, copy_function=_copy, dirs_exist_ok=True)
        shutil.copyfile(paths.PARAMS, folder / paths.PARAMS.name)
        write_sources(folder, [name for name in read_sources() if not is_ours(name)])
    with Tracker(TrialStore(paths.trial_store()), experiment, [], print) as tracker:
        tracker.reports[name] = kept / REPORT
    print(f"Kept as {kept}. `capsmodels compare` sets it beside others.")


def _is_current(folder: Path) -> bool:
    """Whether it was written from the evaluation and the report that are here now, and still has its files."""
    sources = {REPORT: paths.RESULTS / REPORT}
    sources |= {str(file.relative_to(paths.EVALUATION)): file for file in paths.EVALUATION.rglob("*") if file.is_file()}
    written = _written(folder)
    is_whole = all((folder / name).is_file() for name in written)
    return is_whole and all(written.get(name) == file_checksum(file) for name, file in sources.items())


def _written(folder: Path) -> dict[str, str | None]:
    with suppress(UserError):
        return json.loads(read_sealed(folder / WRITTEN) or "{}")
    return {}


def archive_sweep(name: str, records: list[TrialRecord]) -> None:
    with _replacing(name, records):
        pass


def finished() -> dict[str, Path]:
    """The oldest first."""
    files = sorted(paths.finished_studies().glob(f"[!.]*/{RECORDS_FILE}"), key=lambda file: file.stat().st_mtime)
    return {file.parent.name: file.parent for file in files}


@contextmanager
def _replacing(name: str, records: list[TrialRecord]) -> Iterator[Path]:
    """An earlier one of that name gets its date as a suffix. It is dropped only if the new one has all that it had."""
    folder = paths.finished_studies() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        new = Path(scratch, "new")
        write_records(new, records)
        yield new
        write_sealed(new / WRITTEN, json.dumps(_checksums(new)).encode())
        if not folder.exists():
            new.rename(folder)
            return
        aside = folder.with_name(f"{name}.{datetime.fromtimestamp(folder.stat().st_mtime):%Y%m%d-%H%M%S}")
        while aside.exists():
            aside = aside.with_name(f"{aside.name}+")
        is_superseded = _contents(folder) <= _contents(new) and _carry_over_own_files(folder, new)
        folder.rename(aside)
        new.rename(folder)
    if is_superseded:
        shutil.rmtree(aside)
    else:
        print(f"The earlier {name} had trials or files that this one lacks, and is now {aside}.")


def _carry_over_own_files(old: Path, new: Path) -> bool:
    """Copy what the user has added. False if something of theirs has no place there, as a file of ours they edited."""
    written, present = _written(old), _checksums(old)
    # An earlier release listed nothing. Whatever lies under a name that we write may then be ours.
    added = [
        name
        for name in present
        if name not in written and not (new / (name if written else Path(name).parts[0])).exists()
    ]
    for name in added:
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old / name, new / name, follow_symlinks=False)
    return all(name in added or written.get(name) == checksum for name, checksum in present.items())


def _checksums(folder: Path) -> dict[str, str | None]:
    files = [path for path in folder.rglob("*") if path.name != WRITTEN and (path.is_symlink() or not path.is_dir())]
    return {str(path.relative_to(folder)): file_checksum(path) if path.is_file() else None for path in files}


def _contents(folder: Path) -> set[str]:
    found = {"unreadable"}
    with suppress(UserError):
        found = {record.key for record in read_records(folder)}
        found.update(each.data["hash"] for each in read_evaluations(folder))
    return found


def _copy(source: str, target: str) -> None:
    """Weights are large, and are only ever replaced whole, so they are linked where that can be done.

    A symbolic link leads into DVC's cache, which `dvc gc` empties, so its content is copied.
    """
    if source.endswith(".safetensors") and not Path(source).is_symlink():
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)
