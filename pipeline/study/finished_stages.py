"""A training stage whose trials are all finished. If nothing has changed, it exports them without importing torch."""

import functools
import os
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from capsmodels.common.installed import read_files
from pipeline import paths
from pipeline.console import plain_console
from pipeline.records import TrialRecord
from pipeline.store.code import digest, read_sources
from pipeline.store.exporting import export_trials
from pipeline.store.folders import TrialStore
from pipeline.study.planning import digest_of_files, listing
from pipeline.study.ranking import print_rankings


def export_if_finished(stage: str) -> bool:
    store = TrialStore(paths.trial_store())
    note, code = store["plan"].note(_name(stage)), _code()
    if not note or note["code"] != code:
        return False
    records = [TrialRecord(**fields) for fields in note["trials"]]
    if note["state"] != _state(records, store, note["uses_more"]):
        return False
    count = len({record.key for record in records})
    print(f"{stage}: {count} trials, {count} already finished, 0 to train.")
    export_trials(records, store, paths.exported(stage))
    print_rankings(records, plain_console())
    return True


def note_finished(stage: str, records: list[TrialRecord], store: TrialStore, uses_more: bool) -> None:
    """`uses_more` if its trials depend on files that settings or plugins name."""
    state = _state(records, store, uses_more)
    note = {"trials": list(map(asdict, records)), "code": _code(), "uses_more": uses_more, "state": state}
    store["plan"].write_note(_name(stage), note)


def dvc_process() -> psutil.Process | None:
    """The one that runs this stage, if any does."""
    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            if any(Path(word).name == "dvc" for word in parent.cmdline()[:3]):
                return parent
    return None


def _name(stage: str) -> str:
    return f"finished-{digest(stage)}"


@functools.cache
def _code() -> str:
    """With the settings, as they were when the stage began."""
    return digest_of_files(read_sources() | read_files(Path(), paths.PARAMS.name))


def _state(records: list[TrialRecord], store: TrialStore, uses_more: bool) -> str:
    """What is not listed here, such as a tracking server, is trusted to stay as it is for one run of DVC only."""
    watched = [paths.PREPARED, paths.mlflow_database(), *(store[record.key].path for record in records)]
    switches = {
        name: value
        for name, value in os.environ.items()
        if re.match("MLFLOW_(TRACKING_URI|EXPERIMENT_NAME)|DVC_EXP", name)
    }
    process = dvc_process() or psutil.Process()
    run = [process.pid, process.create_time()] if uses_more or "MLFLOW_TRACKING_URI" in switches else None
    return digest([str(Path.cwd()), listing(watched), switches, run])
