"""The few numbers and names that are kept of each image, from one pass over a data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from capsmodels.data.datasets import Origin, named_labels
from capsmodels.data.description import Description
from capsmodels.data.examples import Examples
from capsmodels.data.fingerprints import Fingerprints, prepared_signatures
from capsmodels.data.labels import Labels, one_a_row
from capsmodels.data.reader import Chunk
from capsmodels.data.splitting.file_names import named_part
from capsmodels.data.splitting.groups import subfolder_columns
from capsmodels.data.splitting.leaks import FILE_NAMES, NONE, Grouping, guess_groups
from capsmodels.errors import OptionError, suggest


@dataclass
class Survey:
    description: Description
    _parts: list[tuple[np.ndarray, Fingerprints, np.ndarray]] = field(default_factory=list)
    _labels: list[Any] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)

    def add(self, chunk: Chunk) -> None:
        assert chunk.fingerprints is not None
        own = chunk.fingerprints.signatures
        if not chunk.are_plain_bytes:
            own = prepared_signatures(chunk.pixels.numpy(), self.description.are_pictures, self.description.scale)
        self._parts.append((chunk.positions, chunk.fingerprints, own))
        self._labels += chunk.labels
        self.origins += chunk.origins

    @property
    def positions(self) -> np.ndarray:
        """Of the images that could be read."""
        return np.concatenate([positions for positions, _, _ in self._parts])

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.joined([found for _, found, _ in self._parts])

    @property
    def signatures(self) -> np.ndarray:
        """[N, 2]: of each image as it came, and as it was prepared."""
        return np.concatenate([np.stack([found.signatures, own], axis=1) for _, found, own in self._parts])

    def labels(self, examples: Examples) -> Labels:
        if examples.traced is None:
            assert examples.labels is not None
            return examples.labels
        values = one_a_row(self._labels, examples.role)
        return named_labels(values, self.origins, examples.traced.listed_names, examples.role)

    def paths(self) -> tuple[list[str], list[str]]:
        """Each image's file and its folder within its class, or nothing where that is not known."""
        origins = self.origins or [Origin()] * len(self.positions)
        return [origin.file or "" for origin in origins], [origin.subfolder for origin in origins]


def choose_groups(
    setting: str | None,
    given: Sequence[str] | None,
    paths: tuple[Sequence[str], Sequence[str]],
    labels: np.ndarray,
    splits: np.ndarray,
    notify: Callable[[str], object],
) -> Grouping | None:
    """Those that the argument `group` names, or else those that came with the data, or else what its paths show."""
    files, levels = paths[0] if any(paths[0]) else [], subfolder_columns(paths[1])
    if setting == NONE:
        return None
    if setting is None and given is not None:
        return Grouping("the group that you gave", given, False)
    if setting is None:
        return guess_groups({}, levels, files, labels, splits, "`group`", notify)
    if setting in levels:
        return Grouping(setting, levels[setting], False)
    if files and (cells := named_part(setting, files, "group")):
        return Grouping(FILE_NAMES, cells, False)
    hint = suggest(setting, [*levels, "name part 1", NONE]) if files else "Give (images, labels, groups) instead."
    raise OptionError("group", f"the data has no {setting!r}. {hint}")
