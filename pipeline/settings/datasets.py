"""The `datasets` section of `params.yaml`: by label, what differs for each of a study's data sets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from capsmodels.common.settings import StrictSettings
from capsmodels.errors import UserError

Changes = dict[str, Any]


class DatasetChanges(StrictSettings):
    data: Changes = Field({}, description="What differs from `data`. `null` puts a key back to its default.")
    task: Changes = Field({}, description="What differs from `task`.")
    evaluate: Changes = Field({}, description="What differs from `evaluate`, such as the positive class.")
    variants: dict[str, Changes] = Field(
        {}, description="By variant, its own `options`, `recipe`, `folds` and `searches` on this data set."
    )


def usable_as_folders(named: dict[str, Any]) -> dict[str, Any]:
    for name in named:
        if not re.fullmatch(r"\w[\w-]{0,63}", name):
            raise ValueError(f"{name!r} names a folder, so use up to 64 letters, digits, _ and -")
    return named


def _distinct(named: dict[str, Any]) -> dict[str, Any]:
    if len(set(map(str.casefold, named))) < len(named):
        raise ValueError("two labels differ only in case, and would share a folder on some systems. Rename one")
    return named


Datasets = Annotated[dict[str, DatasetChanges], AfterValidator(usable_as_folders), AfterValidator(_distinct)]


def with_changes(section: StrictSettings, changes: Changes) -> dict[str, Any]:
    """The section as it would be written for that data set."""
    return _merged(section.model_dump(exclude_unset=True, by_alias=True), changes)


def _merged(written: dict[str, Any], changes: dict[Any, Any]) -> dict[str, Any]:
    merged = dict(written)
    for key, value in ((str(key), value) for key, value in changes.items()):
        if value is None:
            merged.pop(key, None)
        else:
            inner = merged.get(key)
            merged[key] = _merged(inner if isinstance(inner, dict) else {}, value) if isinstance(value, dict) else value
    return merged


@contextmanager
def naming(label: str) -> Iterator[None]:
    """An error within says which data set it is about. The label of a study's only one is empty."""
    try:
        yield
    except UserError as error:
        raise (UserError(f"datasets.{label}: {error}") if label else error) from None
