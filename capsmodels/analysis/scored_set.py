"""One pass of a model over a test set. `evaluate`, `compare` and the command `evaluate` all go through it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch

from capsmodels.analysis.prediction import Warn, classify, inputs_of
from capsmodels.common.devices import evaluating, moved_to
from capsmodels.data.files import FileReader
from capsmodels.data.labels import Labels, class_numbers
from capsmodels.data.reader import Reader
from capsmodels.data.seen_images import Marks, hashed_names
from capsmodels.data.splitting.file_names import possible_groups
from capsmodels.data.splitting.groups import subfolder_columns
from capsmodels.data.splitting.leaks import Grouping, names_of_relatives
from capsmodels.data.survey import Survey
from capsmodels.errors import UserError
from capsmodels.models.base import Model


class Scored(NamedTuple):
    scores: np.ndarray  # [images, classes]
    survey: Survey | None


def scored_by(
    model: Model, reader: Reader | FileReader, batch_size: int, device: torch.device, warn: Warn, surveyed: bool = True
) -> Scored:
    scores, survey = [], Survey(reader.description) if surveyed else None
    with moved_to(model, device), evaluating(model):
        for chunk, batch in inputs_of(reader, model, batch_size, warn, surveyed):
            scores.append(classify(model, batch).float().nan_to_num().cpu())
            if survey:
                survey.add(chunk)
    return Scored(torch.cat(scores).numpy(), survey)


def labels_for(models: Sequence[Model], labels: Labels) -> np.ndarray:
    first, *others = (class_numbers(labels, model.class_names, "data", not model.names_its_classes) for model in models)
    if not all(np.array_equal(first, each) for each in others):
        raise UserError("models: they number their classes differently. Train them all on the same classes.")
    return first


def marks_of(
    surveys: Sequence[Survey],
    grouping: Grouping | None,
    paths: tuple[Sequence[str], Sequence[str]],
    classes: Sequence[str],
    group_setting: str | None,
) -> Marks:
    """A few test images do not show which part of their paths is the group, so unless that is said, any may be."""
    files, folders = paths
    names = names_of_relatives(grouping, files, classes)
    if any(files) and group_setting is None and not (grouping and not grouping.is_guess):
        names += [*subfolder_columns(folders).values(), *zip_longest(*map(possible_groups, files), fillvalue="")]
    return Marks(np.hstack([survey.signatures for survey in surveys]), hashed_names(names))
