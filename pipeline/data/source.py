"""What a data set hands to `prepare`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from capsmodels.common.names import natural_order, plain_header
from capsmodels.data.description import Description
from capsmodels.data.layout import Layout
from capsmodels.data.splitting.assignment import TEST as TEST  # Plugins import these from here.
from capsmodels.data.splitting.assignment import TRAIN as TRAIN
from capsmodels.data.splitting.assignment import VAL as VAL
from capsmodels.data.splitting.leaks import Grouping
from capsmodels.errors import UserError, by_cause

MAX_CLASSES = 10_000


@dataclass
class Source:
    """What a data source's `load` returns. The first four fields are needed, and unlisted ones are the pipeline's.

    Attributes:
        images: An array [N, C, H, W] or in any other `data.layout`, or the paths of N files.
        labels: [N], positions in `class_names`.
        class_names: One a class.
        splits: [N], each `TRAIN`, `VAL` or `TEST`. A split that has no images is taken out of `TRAIN`.
        groups: [N]. Images with the same number stay in one split.
        columns: What else is known of each image, as text, for `evaluate.by` and `data.hold_out`.
        folder, table: The folder or file that was read. A change in it makes `prepare` run again.

    Example:
        >>> import numpy as np
        >>> from pipeline.data.source import TRAIN, Source
        >>> source = Source(np.zeros((2, 1, 28, 28), np.uint8), np.arange(2), ["cat", "dog"], np.full(2, TRAIN))
    """

    images: np.ndarray | Sequence[str]
    labels: np.ndarray
    class_names: list[str]
    splits: np.ndarray
    groups: np.ndarray | None = None
    folder: Path | None = None
    table: Path | None = None
    problems: list[str] = field(default_factory=list)  # Refused, together with any unreadable images.
    warnings: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    names: Sequence[str] | None = None  # For an array: where each image is to be found.
    keep_size: bool = True  # For an array. Otherwise a size is chosen as it is for files.
    description: Description | None = None  # For an array: what `load_source` has found. Pictures are bytes by then.
    layout: Layout | None = None  # For an array: the axes that it had, once it has been made [N, C, H, W].
    grouping: Grouping | None = None  # Where `groups` came from, if they have names.
    lines: Sequence[str] | None = None  # For a table: where each image's row is.
    subfolders: dict[str, list[str]] = field(default_factory=dict)  # As `subfolder_columns` gives them.
    remedies: list[str] = field(default_factory=list)  # How to undo the groups that were found, if they leave too few.
    leads: np.ndarray | None = None  # Where the groups are only copies: the least one of a group decides its split.
    is_official: bool = False  # A standard set with its published splits, which stay as they are.

    @property
    def has_files(self) -> bool:
        return not isinstance(self.images, np.ndarray)

    @property
    def files(self) -> list[str]:
        """Each image's path, or nothing for an array."""
        return list(map(str, self.images)) if self.has_files else [""] * len(self.labels)

    def name_of(self, index: int) -> str:
        if self.names is not None:
            return self.names[index]
        return str(self.images[index]) if self.has_files else f"image {index}"

    def place_of(self, index: int) -> str:
        return self.name_of(index) if self.lines is None else self.lines[index]

    def subset(self, keep: np.ndarray) -> Self:
        """Only the images for which `keep` is true. A class that loses them all is gone."""

        def kept(values: Any) -> Any:
            return values[keep] if isinstance(values, np.ndarray) else values and list(compress(values, keep))

        remaining = np.ones(len(self.class_names), bool)
        remaining[np.setdiff1d(self.labels, self.labels[keep])] = False
        return replace(
            self,
            **{name: kept(getattr(self, name)) for name in ("images", "splits", "groups", "names", "lines")},
            labels=(remaining.cumsum() - 1)[self.labels[keep]],
            class_names=list(compress(self.class_names, remaining)),
            columns={name: kept(cells) for name, cells in self.columns.items()},
            subfolders={name: kept(cells) for name, cells in self.subfolders.items()},
        )

    @classmethod
    def with_official_test(
        cls, train: tuple[np.ndarray, np.ndarray], test: tuple[np.ndarray, np.ndarray], class_names: Iterable[str]
    ) -> Self:
        """From the images and labels of each part."""
        return cls(
            images=np.concatenate([train[0], test[0]]),
            labels=np.concatenate([train[1], test[1]]).astype(np.int64),
            class_names=list(class_names),
            splits=np.repeat([TRAIN, TEST], [len(train[1]), len(test[1])]),
            is_official=True,
        )


def number_classes(names: Iterable[str], origin: Path) -> dict[str, int]:
    """Each class's number, in the order a person would list them: 2 before 10."""
    distinct = set(names)
    if len(distinct) > MAX_CLASSES:
        raise UserError(f"{origin}: {len(distinct):,} classes is past the limit of {MAX_CLASSES:,}. Check the labels.")
    return {name: number for number, name in enumerate(natural_order(distinct))}


def find_column(columns: Iterable[str], names: Collection[str], role: str, origin: object) -> str | None:
    """The column whose header, without case, spaces and punctuation, is among `names`."""
    found = [column for column in columns if plain_header(column) in names]
    if len(found) > 1:
        both = " and ".join(map(repr, found))
        raise UserError(f"{origin}: {both} could each be the {role}. Rename one or set data.columns.{role}.")
    return found[0] if found else None


def refuse(origin: object, problems: Sequence[str], *remedies: str) -> None:
    """Stop with all the problems at once, if there are any."""
    if problems:
        heading = f"{origin}: {len(problems):,} {'problem' if len(problems) == 1 else 'problems'}"
        raise UserError(
            "\n".join([heading, *(f"  {problem}" for problem in by_cause(problems)), *filter(None, remedies)])
        )
