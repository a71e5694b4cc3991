"""What makes two trials the same, how a stored trial is found, and why one is stale."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import capsmodels
from capsmodels.common.settings import dotted
from capsmodels.models.stored_options import as_they_were_meant
from capsmodels.training.recipe import Recipe
from pipeline.store.code import digest, versions_in
from pipeline.store.folders import KEY_LENGTH, State, TrialStore
from pipeline.tasks import TaskSettings

SETTINGS = ("model", "options", "recipe", "task", "seed")
KEPT = ("code_hash", "code_files", "normalisation")
MOST_FILES_NAMED = 3


@dataclass(frozen=True)
class Trial:
    """One setting, trained with one seed. Settings are resolved: every default is filled in."""

    model: str
    options: dict[str, Any]
    recipe: dict[str, Any]
    task: dict[str, Any]
    seed: int
    data_hash: str  # of the training and validation splits
    code_hash: str
    # What people call it, which is no part of the key.
    name: str
    variant: str
    group: str
    overrides: dict[str, Any] = field(default_factory=dict)
    stage: str = "sweep"
    fold: int | None = None  # The key has its data, and so needs no number.
    dataset: str = ""  # Nor a label.
    normalisation: list[list[float]] | None = None  # mean and deviation; version 0.1 did not record them
    files: dict[str, str] = field(default_factory=dict)  # the checksum of each file that it reads
    code_files: dict[str, str] = field(default_factory=dict)  # what `code_hash` is made of
    stored_as: str | None = None  # the key of an equal trial that the store has

    @cached_property
    def inputs(self) -> str:
        """A digest of all that decides the result but code, and the normalisation that code derives."""
        return digest([*(getattr(self, name) for name in SETTINGS), self.data_hash, self.files])

    @cached_property
    def key(self) -> str:
        return self.stored_as or digest([self.inputs, self.normalisation, self.code_hash], KEY_LENGTH)


class Catalogue:
    """The store's trials as today's settings spell them, so that a new option at its default changes nothing."""

    def __init__(self, store: TrialStore) -> None:
        self.store = store

    def locate(self, trial: Trial) -> Trial:
        """The trial, under the key that the store knows it by."""
        if self.store[trial.key].state != State.FINISHED:
            for key, stored in self._index[trial.inputs]:
                if stored.key == trial.key:
                    return replace(trial, stored_as=key)
        return trial

    def differing_in_code(self, trial: Trial, any_version: bool = False) -> str | None:
        """The key of the latest trial with saved work that differs in nothing else, a finished one first.

        A version is raised because results move, so by default the two must have the same versions.
        """
        own = self.store[self.locate(trial).key]
        for key, stored in self._index[trial.inputs]:
            folder = self.store[key]
            is_further = own.state != State.FINISHED and (folder.state == State.FINISHED or not own.history)
            fits = any_version or versions_in(stored.code_files) == versions_in(trial.code_files)
            if fits and is_further and folder.history and stored.normalisation in (None, trial.normalisation):
                return key
        return None

    def trials(self) -> list[Trial]:
        return [stored for name, found in self._index.items() for _, stored in found if name == stored.inputs]

    def keep(self, key: str, trial: Trial) -> None:
        """Let the trial stored under `key` stand for `trial`, as long as the code stays as it is now."""
        self.store[key].write_note("kept", {name: getattr(trial, name) for name in KEPT} | {"versions_checked": True})

    def why_stale(self, trial: Trial) -> list[str]:
        """How it differs from the nearest finished trial that has its settings or its name."""
        earlier = self._index[trial.inputs] + self._index[trial.name]
        finished = [stored for key, stored in earlier if self.store[key].state == State.FINISHED]
        return min((differences(stored, trial) for stored in finished), key=len, default=[])

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, Trial]]]:
        """By inputs and by name. Finished trials come first, and the latest first among them."""
        index, store = defaultdict(list), self.store
        rank = {key: (store[key].state == State.FINISHED, store[key].logged_period() or ()) for key in store}
        for key in sorted(rank, key=rank.__getitem__, reverse=True):
            described, kept = store[key].note("description"), store[key].note("kept")
            # One whose model or option is gone can be no trial of today's.
            with suppress(ValueError, TypeError):
                own = _with_todays_defaults(Trial(**(described or {}).get("trial", {})))
                for stored in [*_as_kept(own, kept), own]:
                    index[stored.inputs].append((key, stored))
                    index[stored.name].append((key, stored))
        return index


def _as_kept(trial: Trial, note: dict[str, Any] | None) -> list[Trial]:
    """Earlier releases kept trials across versions without asking, and so kept results that they had corrected."""
    if not note:
        return []
    kept = replace(trial, **{name: note[name] for name in KEPT})
    return (
        [kept] if note.get("versions_checked") or versions_in(kept.code_files) == versions_in(trial.code_files) else []
    )


def differences(old: Trial, new: Trial) -> list[str]:
    before, after = (dotted({name: asdict(each)[name] for name in SETTINGS}) for each in (old, new))
    found = [
        f"{key} was {json.dumps(before[key])} and is {json.dumps(after[key])}"
        for key in sorted(before.keys() & after.keys())
        if before[key] != after[key]
    ]
    if old.data_hash != new.data_hash:
        found.append("the training data changed")
    elif old.normalisation not in (None, new.normalisation):
        found.append("the data's mean or deviation changed")
    if old.files != new.files:
        found.append(f"the file of {_changed(old.files, new.files)} changed")
    if old.code_hash != new.code_hash and old.model == new.model:
        found.append(f"the code of {_changed(old.code_files, new.code_files)} changed")
    return found


def _changed(old: dict[str, str], new: dict[str, str]) -> str:
    names = sorted(name for name, _ in new.items() - old.items() or old.items() - new.items())
    hidden = len(names) - MOST_FILES_NAMED
    return ", ".join(names[:MOST_FILES_NAMED]) + (f" and {hidden} more" if hidden > 0 else "")


def _with_todays_defaults(trial: Trial) -> Trial:
    filled = {
        "options": capsmodels.resolve_options(trial.model, **as_they_were_meant(trial.model, trial.options)),
        "recipe": Recipe(**trial.recipe).model_dump(),
        "task": TaskSettings(**trial.task).model_dump(),
    }
    return replace(trial, **json.loads(json.dumps(filled)), stored_as=None)
