"""The store: one folder a trial, with all that is known of it. MLflow and the stages' outputs follow it.

Every file is replaced atomically. `result` is written last and marks completion. Each job has a lock of its own,
which the kernel frees however its holder dies.
"""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError
from pipeline.records import checksum, too_new
from pipeline.redaction import redact

FORMAT_VERSION = 1
KEY_LENGTH = 20
KEY_PATTERN = "[0-9a-f]" * KEY_LENGTH
RESULTS = ("result.spare", "result")  # A few kilobytes that stand for hours of work, so they are kept twice.

Notify = Callable[[str], None]


class DamagedFileError(UserError):
    def __str__(self) -> str:
        return f"{self.args[0]} is truncated or damaged"


def write_sealed(path: Path, content: bytes) -> None:
    """A file that shows whether it is whole: a line of JSON with a version and a checksum, then the content."""
    header = json.dumps({"format_version": FORMAT_VERSION, "sha256": checksum(content)})
    write_atomically(path, header.encode() + b"\n" + content)


def read_sealed(path: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        first_line, _, content = path.read_bytes().partition(b"\n")
        header = json.loads(first_line)
        is_newer, expected = header["format_version"] > FORMAT_VERSION, header.get("sha256")
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(path) from None
    if is_newer:
        raise too_new(path, header["format_version"], FORMAT_VERSION)
    if checksum(content) != expected:
        raise DamagedFileError(path)
    return content


class State(StrEnum):
    NEW = "not started"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped early"
    FAILED = "failed"
    FINISHED = "finished"


class TrialFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.weights, self.log = path / "weights.safetensors", path / "trial.log"

    @property
    def state(self) -> State:
        if (self.path / "result").exists():
            return State.FINISHED
        if ending := self.note("ending"):
            return State(ending["state"])
        return State.INTERRUPTED if (self.path / "description").exists() else State.NEW

    @property
    def history(self) -> list[dict[str, float]]:
        """The epochs that are safely on disk."""
        return (self.note("result") or self.note("progress") or {"history": []})["history"]

    def note(self, name: str) -> dict[str, Any] | None:
        """A small JSON file, or None if it is absent or damaged."""
        with suppress(DamagedFileError):
            return json.loads(read_sealed(self.path / name) or "null")
        return None

    def write_note(self, name: str, content: dict[str, Any]) -> bool:
        """Returns whether that changed it."""
        if changed := json.dumps(self.note(name)) != json.dumps(content):
            write_sealed(self.path / name, json.dumps(content).encode())
        return changed

    def append_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now(UTC).isoformat(timespec='milliseconds')} {redact(text)}\n")

    def logged_period(self) -> tuple[float, float] | None:
        """When it first started and last did anything, in seconds since 1970."""
        with suppress(OSError, ValueError), self.log.open(encoding="utf-8") as file:
            return datetime.fromisoformat(file.readline().partition(" ")[0]).timestamp(), self.log.stat().st_mtime
        return None

    def describe(self, trial: dict[str, Any], stage: str, provenance: dict[str, str]) -> bool:
        """A shared trial goes by the name that `train` gives it, or else by its first."""
        known: dict[str, Any] = self.note("description") or provenance | {"trial": trial, "stage": stage}
        if stage == "train":
            names = {name: trial[name] for name in ("name", "variant", "group", "overrides", "dataset")}
            known |= {"trial": known["trial"] | names, "stage": stage}
        return self.write_note("description", known)

    def begin(self) -> None:
        (self.path / "ending").unlink(missing_ok=True)
        for leftover in self.path.glob(".*.partial"):
            leftover.unlink(missing_ok=True)

    def end(self, state: State, cause: str) -> None:
        """Record why a trial ended without a result."""
        self.write_note("ending", {"state": state, "cause": redact(cause)})

    def load_checkpoint(self) -> bytes | None:
        return read_sealed(self.path / "checkpoint")

    def save_checkpoint(self, checkpoint: bytes, history: list[dict[str, float]]) -> None:
        write_sealed(self.path / "checkpoint", checkpoint)
        self.write_note("progress", {"history": history})

    def drop_checkpoint(self) -> None:
        for name in ("progress", "checkpoint"):
            (self.path / name).unlink(missing_ok=True)

    def finish(self, weights: bytes, result: dict[str, Any]) -> None:
        write_atomically(self.weights, weights)
        for name in RESULTS:
            self.write_note(name, result | {"weights_sha256": checksum(weights)})
        self.drop_checkpoint()

    def has_whole_weights(self, result: dict[str, Any] | None) -> bool:
        expected = result and result["weights_sha256"]
        return self.weights.exists() and checksum(self.weights.read_bytes()) == expected

    def verified_result(self, notify: Notify) -> dict[str, Any] | None:
        """The result, if it and the weights are whole. Damage is mended, or else the trial is set to run again."""
        marker = self.path / "result"
        if not marker.exists():
            return None
        result = self.note("result")
        if result is None and (result := self.note("result.spare")):
            notify(f"{DamagedFileError(marker)}. Restored it from its spare copy.")
            self.write_note("result", result)
        if self.has_whole_weights(result):
            return result
        notify(f"{DamagedFileError(self.weights if result else marker)}. That trial will be trained again.")
        marker.unlink(missing_ok=True)
        return None

    def load_measurement(self, key: str) -> bytes | None:
        """None if it is absent or damaged, since it can be made again."""
        with suppress(DamagedFileError):
            return read_sealed(self.path / "measurements" / key)
        return None

    def save_measurement(self, key: str, answer: bytes) -> None:
        write_sealed(self.path / "measurements" / key, answer)

    def drop_measurement(self, key: str) -> None:
        (self.path / "measurements" / key).unlink(missing_ok=True)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.path.rglob("*"))

    def remove(self) -> None:
        (self.path / "result").unlink(missing_ok=True)
        shutil.rmtree(self.path)


class TrialStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __getitem__(self, key: str) -> TrialFolder:
        return TrialFolder(self.root / key)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(path.name for path in self.root.glob(KEY_PATTERN)))

    def log_path(self, stage: str) -> Path:
        return self.root / "logs" / f"{stage}.log"

    def unwritable(self, cause: str | None) -> UserError:
        return UserError(
            f"Cannot write to the trial store {self.root}: {cause}. Finished trials and checkpoints are intact. "
            "Make room, for example with `capsmodels trials clean`, and run again."
        )

    def lock(self, name: str) -> BaseFileLock:
        return FileLock(self.root / "locks" / name, thread_local=False)

    def is_locked(self, name: str) -> bool:
        with Locks(self) as locks:
            return not locks.claim(name)

    @contextmanager
    def active_stages(self) -> Iterator[list[str]]:
        """The stages and sweeps that are running now. No other starts within the block."""
        with self.lock("stages"):
            for path in (self.root / "locks").glob("stage *"):
                if not self.is_locked(path.name):
                    path.unlink(missing_ok=True)
            yield [path.name.split()[1] for path in (self.root / "locks").glob("stage *")]


class Locks:
    """The jobs that this run has taken."""

    def __init__(self, store: TrialStore) -> None:
        self.store, self.held = store, dict[str, BaseFileLock]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for key in list(self.held):
            self.release(key)

    def claim(self, key: str) -> bool:
        """False if another run has it."""
        if key not in self.held:
            with suppress(Timeout):
                (lock := self.store.lock(key)).acquire(timeout=0)
                self.held[key] = lock
        return key in self.held

    def release(self, key: str) -> None:
        self.held.pop(key).release()

    def announce(self, stages: list[str]) -> list[str]:
        """Count among the active stages. Returns the others."""
        with self.store.active_stages() as others:
            for stage in stages:
                self.claim(f"stage {stage} {uuid.uuid4().hex}")
        return others
