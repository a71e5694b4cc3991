"""A stage's finished trials, from the store to `outputs/`."""

import json
import shutil
from pathlib import Path

from pipeline.records import TrialRecord, weights_path, write_records
from pipeline.store.folders import TrialStore, write_sealed

NOTES_FILE = "store-notes"
EXPORTED_NOTES = ("description", "result", "kept")


def export_trials(records: list[TrialRecord], store: TrialStore, folder: Path) -> None:
    """As copies: DVC would undo a link, and either copy can mend the other."""
    notes = {record.key: {name: store[record.key].note(name) for name in EXPORTED_NOTES} for record in records}
    with store.lock("outputs"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for record in records:
            shutil.copyfile(store[record.key].weights, weights_path(folder, record.key))
        write_sealed(folder / NOTES_FILE, json.dumps(notes).encode())
        write_records(folder, records)
