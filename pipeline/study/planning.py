"""The stage `plan`, which runs every time. When nothing has changed, it sees that without importing torch."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from capsmodels.common.atomic import write_atomically
from capsmodels.common.installed import read_files
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.extensions import SOURCES
from pipeline.settings.datasets import naming
from pipeline.settings.reading import read_yaml
from pipeline.store.code import digest, read_sources, stamp
from pipeline.store.folders import TrialStore
from pipeline.store.imports import is_ours

# They change with every run, and data that lies in the project's own folder has them beside it.
OWN_FILES = (
    "outputs",
    "results",
    "mlartifacts",
    "mlflow.db",
    "mlflow.db.lock",
    "dvc.lock",
    "dvc_plots",
    "params.yaml",
    "plugins",
)


def write_plan() -> None:
    notes = TrialStore(paths.trial_store())["plan"]
    sources = read_sources() | read_files(Path(), paths.PARAMS.name)
    inputs = [str(Path.cwd()), str(Path.home()), digest_of_files(sources)]
    last = notes.note("last")
    if last and last["state"] == [*inputs, listing(map(Path, last["data"])), _written()]:
        return
    from pipeline.study.manifests import manifests_of
    from pipeline.study.settings import load_study

    study, data, manifests = load_study(), list[Path](), dict[str, dict[str, dict[str, Any]]]()
    unread, is_gone = None, True
    for part in study.parts():
        with naming(part.dataset):
            manifests[part.dataset] = manifests_of(part)
            try:
                data += _raw_files(part.data)
            except UserError as error:
                if not (paths.PREPARED / part.dataset).is_dir():
                    raise
                unread, is_gone = error, is_gone and not part.data.location.exists()
    wanted = {label: own["prepare"] for label, own in manifests.items()}
    data_listing = _listing_as_prepared(wanted, unread, is_gone) if unread else listing(data)
    for stale in paths.PLAN.glob("*"):
        stale.unlink()
    for stage in next(iter(manifests.values())):
        manifest = {"datasets": {label: own[stage] for label, own in manifests.items()}}
        content = manifest | ({"data": data_listing} if stage == "prepare" else {})
        write_atomically(paths.PLAN / f"{stage}.json", json.dumps(content, indent=1).encode())
    write_atomically(paths.ABLATION_INDEX, json.dumps(list(study.ablations)).encode())
    # Only a plugin's own code can say which files it would read next time.
    reads_more = bool(unread) or any(
        any(each.get("files") for each in own.values())
        or any(name.endswith(".py") and not is_ours(name) for name in own["evaluate"]["code"])
        for own in manifests.values()
    )
    notes.write_note(
        "last", {} if reads_more else {"data": list(map(str, data)), "state": [*inputs, data_listing, _written()]}
    )


def _raw_files(settings: Any) -> list[Path]:
    source = SOURCES.get(settings.name)
    with redirect_stdout(None):  # `prepare` says what a source finds.
        files = source.files(settings)
    may_need_none = files == [settings.location] and source.__module__.startswith(paths.PLUGINS.name)
    if files and not may_need_none and not any(file.exists() for file in files) and paths.PREPARED.is_dir():
        raise UserError(f"data.path: {files[0]} does not exist. Correct the path.")
    return files


def _listing_as_prepared(wanted: dict[str, Any], unread: UserError, is_gone: bool) -> str:
    """Without the raw files, as after `dvc pull`, `prepare` must not run: DVC would first delete what it has left."""
    earlier: dict[str, Any] = {"datasets": {}, "data": ""}
    with suppress(FileNotFoundError):
        earlier = json.loads((paths.PLAN / "prepare.json").read_bytes())
    if any(
        own["settings"] != wanted[label]["settings"] for label, own in earlier["datasets"].items() if label in wanted
    ):
        raise unread
    if not ((is_gone and earlier["datasets"] == wanted) or _is_frozen("prepare")):
        raise UserError(f"{unread}\nTo go on with {paths.PREPARED} as it is, run: dvc freeze prepare && dvc repro")
    print(f"The raw data cannot be read, so the study goes on with {paths.PREPARED} as it is.")
    return earlier["data"]


def _is_frozen(stage: str) -> bool:
    return bool(read_yaml(Path("dvc.yaml"))["stages"].get(stage, {}).get("frozen"))


def planned_backbone_side(label: str) -> int | None:
    """The side that the backbones on this data set want. `prepare` reads it here, since it runs without torch."""
    with suppress(FileNotFoundError):  # Before any plan there are no models to suit.
        return json.loads((paths.PLAN / "prepare.json").read_bytes())["datasets"].get(label, {}).get("backbone_side")
    return None


def listing(places: Iterable[Path]) -> str:
    """A digest of the names, sizes and times of those files, and of all in those folders. It reads none of them."""
    visited = {os.path.realpath(name) for name in OWN_FILES}
    found = hashlib.sha256()
    for place in places:
        for entry in _entries(place, visited):
            found.update(repr(entry).encode())
    return found.hexdigest()[:16]


def _entries(path: Path, visited: set[str]) -> Iterator[object]:
    """Links are followed, each folder is visited once, and what is missing is left for `prepare` to report."""
    with suppress(OSError):
        if not path.is_dir():
            yield str(path), stamp(path)
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            yield str(path)
            for inner in sorted(os.scandir(path), key=lambda entry: entry.name):
                if not inner.name.startswith(".") and os.path.join(real, inner.name) not in visited:  # noqa: PTH118
                    yield from _entries(Path(inner), visited)


def _written() -> str:
    return digest_of_files(read_files(Path(), str(paths.PLAN), str(paths.ABLATION_INDEX)))


def digest_of_files(files: dict[str, bytes]) -> str:
    return digest({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
