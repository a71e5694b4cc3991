"""`capsmodels trials`: look after the trial store."""

import argparse
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cli.repro import current_data
from pipeline.console import plain_console
from pipeline.store.folders import Locks, TrialStore
from pipeline.store.keys import Catalogue, Trial, differences
from pipeline.store.outputs import refill_store
from pipeline.study.archive import REPORT, finished
from pipeline.study.plan import plan_study, with_data_and_code
from pipeline.study.settings import load_study
from pipeline.tracking.tracker import Tracker


def run(arguments: argparse.Namespace) -> None:
    commands = {"list": _list, "clean": _clean, "keep": _keep, "sync": _sync}
    commands[arguments.subcommand](TrialStore(paths.trial_store()), arguments)


def _list(store: TrialStore, arguments: argparse.Namespace) -> None:
    keys = list(store)
    # Only reading, so the data is taken as it stands: a run may be under way.
    needed = _needed(store, arguments.prepared or paths.PREPARED) if keys else set()
    _print_table(store, keys, needed)
    spare = _size(store, set(keys) - needed)
    print(f"{len(keys)} trials, {_size(store, keys)}. Not needed by {paths.PARAMS}: {spare}.")


def _clean(store: TrialStore, arguments: argparse.Namespace) -> None:
    unneeded, has_waited = sorted(set(store) - _needed(store, arguments.prepared)), False
    tracked = Tracker(store, load_study().execution.experiment, [], print).trials_with_runs(unneeded)
    spare = [key for key in unneeded if key in tracked or not store[key].history]
    if unsent := len(unneeded) - len(spare):
        print(f"{unsent} unneeded trials are kept, as MLflow lacks their runs. Run `capsmodels trials sync`.")
    while True:
        with store.active_stages() as active:
            if not (active and arguments.yes):
                return _remove_spare(store, spare, arguments.yes)
        if not has_waited:
            has_waited = True
            print(f"Another run is using {store.root}. Waiting for it to end; Ctrl-C gives up.", flush=True)
        time.sleep(0.5)


def _remove_spare(store: TrialStore, spare: list[str], confirmed: bool) -> None:
    _print_table(store, spare, set())
    # A file with other links stays on the disk.
    files = [path.stat() for key in spare for path in store[key].path.rglob("*") if path.is_file()]
    freed, shared = (sum(file.st_size for file in files if (file.st_nlink > 1) == linked) for linked in (False, True))
    if confirmed:
        for key in spare:
            store[key].remove()
        print(f"Removed {len(spare)} trials and freed {decimal(freed)}.")
    else:
        print(f"Removing {len(spare)} trials would free {decimal(freed)}. Add --yes to do it.")
    if shared:
        print(f"Another {decimal(shared)} of weights stays on the disk, as their copies in mlartifacts/ share it.")


def _keep(store: TrialStore, arguments: argparse.Namespace) -> None:
    """Every trial on today's data, so those of sweeps too."""
    parts = load_study().parts()
    for part in parts:
        plan_study(part)
    datasets, catalogue, kept = current_data(parts, arguments.prepared), Catalogue(store), dict[str, Trial]()
    refill_store(store, print)
    outdated = set[str]()
    for stored, data in product(catalogue.trials(), datasets.values()):
        with suppress(UserError):  # A file that it read is gone.
            today = with_data_and_code(stored, data)
            if today.inputs != stored.inputs:
                continue
            key = catalogue.differing_in_code(today, arguments.any_version)
            if not key and catalogue.differing_in_code(today, any_version=True):
                outdated.add(today.key)
            if key and key not in kept:
                kept[key] = today
                print(f"{stored.name}: {'; '.join(differences(stored, today))}")
    if outdated:
        print(f"{len(outdated)} trials are from versions whose results have been corrected since, and are not kept.")
    if not arguments.yes:
        print(f"{len(kept)} trials differ only in code. Add --yes to keep them, if it cannot change what they learn.")
        return
    for key, trial in kept.items():
        catalogue.keep(key, trial)
    print(f"Kept {len(kept)} trials. The report will say that other code trained them.")


def _sync(store: TrialStore, arguments: argparse.Namespace) -> None:
    notices = list[str]()
    with Locks(store) as locks, Tracker(store, load_study().execution.experiment, [], notices.append) as tracker:
        locks.announce(["sync"])
        for key in (key for key in store if not store.is_locked(key)):
            tracker.update(key)
        reports = {name: folder / REPORT for name, folder in finished().items()}
        tracker.reports = {name: report for name, report in reports.items() if report.exists()}
    if notices:
        raise UserError(notices[0])
    print(f"MLflow is up to date with {len(list(store))} trials.")


def _needed(store: TrialStore, prepared: Path | None) -> set[str]:
    parts, catalogue = load_study().parts(), Catalogue(store)
    plans = [(part.dataset, plan) for part in parts for plan in plan_study(part).values()]
    data = current_data(parts, prepared)
    return {catalogue.locate(trial).key for label, plan in plans for trial in plan.trials(data[label])}


def _size(store: TrialStore, keys: Iterable[str]) -> str:
    return decimal(sum(store[key].size() for key in keys))


def _print_table(store: TrialStore, keys: list[str], needed: set[str]) -> None:
    table = Table("Key", "Trial", "State", "Epochs", "Size", "Needed", box=None)
    table.columns[0].no_wrap = True
    names = {key: (store[key].note("description") or {"trial": {"name": "?"}})["trial"]["name"] for key in keys}
    for key in sorted(keys, key=names.__getitem__):
        folder = store[key]
        cells = [folder.state.value, str(len(folder.history)), _size(store, [key]), "yes" if key in needed else "no"]
        table.add_row(key, Text(names[key]), *cells)
    if keys:
        plain_console().print(table)
