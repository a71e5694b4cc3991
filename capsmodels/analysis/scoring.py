"""`evaluate` and `compare`: trained models on a program's own data, with the pipeline's intervals and verdicts."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from capsmodels import metrics, statistics
from capsmodels.analysis.prediction import open_model
from capsmodels.analysis.scored_set import Scored, labels_for, marks_of, scored_by
from capsmodels.common.devices import choose_device
from capsmodels.common.names import printable
from capsmodels.common.randomness import seeded
from capsmodels.common.tables import Cells, ShownAsTable
from capsmodels.common.validation import validate
from capsmodels.data.choices import Choices
from capsmodels.data.description import description_of
from capsmodels.data.examples import open_examples
from capsmodels.data.given_modules import model_to_score
from capsmodels.data.images.preparation import Fit
from capsmodels.data.layout import Layout
from capsmodels.data.reader import Reader
from capsmodels.data.seen_images import ROLES, new_images
from capsmodels.data.splitting.assignment import TEST
from capsmodels.data.survey import choose_groups
from capsmodels.errors import OptionError, UserError, suggest
from capsmodels.models.base import Model
from capsmodels.storage.saving import model_or_module

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Measure = Literal["accuracy", "balanced_accuracy", "auc"]
HEADINGS = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "auc": "AUC"}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(ShownAsTable):
    """What `evaluate` returns. It shows as a table.

    Attributes:
        accuracy: The share of images whose top class is their label.
        balanced_accuracy: The mean over the classes of that share.
        auc: The mean over the classes of the area under the ROC curve. NaN if only one class is present.
        intervals: The 95% interval `(low, high)` of each of those three, by name, over the choice of images.
        labels: [N], each image's class number, in the order of the data.
        scores: [N, classes], the model's scores.
        counted: [N], False for an image that was left out because the model has seen it or its group.
        class_names: The model's.
        notes: What a reader of the figures should know.

    Example:
        >>> found = capsmodels.evaluate(model, (images, labels))
        >>> low, high = found.intervals["accuracy"]
        >>> low <= found.accuracy == found.correct.mean().item() <= high
        True
    """

    accuracy: float
    balanced_accuracy: float
    auc: float
    intervals: dict[str, tuple[float, float]]
    labels: np.ndarray
    scores: np.ndarray
    counted: np.ndarray
    class_names: list[str]
    notes: list[str]

    @property
    def predicted(self) -> np.ndarray:
        """[N], each image's top class."""
        return self.scores.argmax(1)

    @property
    def correct(self) -> np.ndarray:
        """[N], whether that is its label."""
        return self.predicted == self.labels

    def plot(self) -> "Figure":
        """The confusion matrix, as a matplotlib figure."""
        from capsmodels.analysis.plotting import confusions

        return confusions(self.labels[self.counted], self.predicted[self.counted], self.class_names)

    def cells(self) -> Cells:
        rows = [
            [heading, f"{getattr(self, key):.4f}", "{:.4f} to {:.4f}".format(*self.intervals[key])]
            for key, heading in HEADINGS.items()
            if not math.isnan(getattr(self, key))
        ]
        return Cells(["Measure", "Value", "95% interval"], rows, self.notes)


@dataclass(frozen=True, repr=False, eq=False)
class Comparisons(ShownAsTable, Mapping[str, statistics.Comparison]):
    """What `compare` returns: by name, each entry after the first against the first. It shows as a table.

    Each has `difference`, its 95% interval `low` and `high`, and a `verdict`: `higher`, `lower`, `equivalent` or
    `undecided`.

    Attributes:
        means: The measure of every entry, the first included, as the mean over its seeds.
        measure: What was compared.
        notes: What a reader of the figures should know.

    Example:
        >>> found = capsmodels.compare({"one": [model], "other": [other_model]}, (images, labels))
        >>> found["other"].low <= found["other"].difference <= found["other"].high
        True
    """

    _comparisons: dict[str, statistics.Comparison]
    means: dict[str, float]
    measure: Measure
    notes: list[str]

    def __getitem__(self, name: str) -> statistics.Comparison:
        return self._comparisons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._comparisons)

    def __len__(self) -> int:
        return len(self._comparisons)

    def cells(self) -> Cells:
        rows, advice = [], []
        for name, mean in self.means.items():
            shown, found = printable(str(name), 60), self.get(name)
            if found is None:
                rows.append([shown, "baseline", f"{mean:.4f}", "", ""])
                continue
            interval = f"{found.low:+.4f} to {found.high:+.4f}"
            rows.append([shown, found.verdict, f"{mean:.4f}", f"{found.difference:+.4f}", interval])
            if found.verdict == "undecided" and (size := found.needed()):
                wanted = f"{size.seeds} unused seed(s) an entry and {size.images:,} images"
                advice.append(f"A new study of about {wanted} would decide {shown}.")
        headings = ["Model", "Verdict", HEADINGS[self.measure], "Difference", "95% interval"]
        return Cells(headings, rows, [*self.notes, *advice], text_columns=2)


def evaluate(
    model: Any,
    data: Any,
    *,
    batch_size: int = 256,
    device: str | torch.device = "auto",
    layout: Layout | None = None,
    resize: Fit | None = None,
    group: str | None = None,
) -> Evaluation:
    """Score a model on labelled images.

    Images that the model was trained or validated on are left out of the figures, with the rest of their groups and
    with a warning. If there are no others, they are all scored, and the table says so.

    Args:
        model: A model, a result of `fit`, the path of a model file, the name of pretrained weights, or any `nn.Module`
            that returns logits.
        data: In any form that `fit` takes. With groups, the intervals are over the groups.
        batch_size: Images scored at once.
        device: `auto` takes a GPU if there is one.
        layout, resize: As for `predict`.
        group: As for `fit`.

    Example:
        >>> found = capsmodels.evaluate(model, (images, labels))
        >>> found.scores.shape
        (60, 3)
    """
    choices = validate(Choices, {"layout": layout, "resize": resize, "group": group}, "evaluate")
    network = _opened(model, data, choices)
    test = _TestSet(data, [network], choices, batch_size, choose_device(device))
    (scores,), values, intervals = test.scores, {}, {}
    for measure in HEADINGS:
        if measure == "auc" and test.has_one_class:
            values[measure], intervals[measure] = math.nan, (math.nan, math.nan)
        else:
            values[measure] = float(metrics.image_parts(test.parts(scores, measure)).mean())
            intervals[measure] = statistics.mean_share_interval(test.parts(scores, measure), test.groups)
    facts = {"labels": test.labels, "scores": scores, "counted": test.counted, "class_names": network.class_names}
    return Evaluation(**values, intervals=intervals, **facts, notes=test.notes)  # type: ignore[arg-type]


def compare(
    models: Mapping[str, Any],
    data: Any,
    *,
    measure: Measure = "accuracy",
    margin: float = statistics.MARGIN,
    batch_size: int = 256,
    device: str | torch.device = "auto",
    layout: Layout | None = None,
    resize: Fit | None = None,
    group: str | None = None,
) -> Comparisons:
    """Judge each entry after the first against the first, on the same images.

    The intervals allow for the luck of the seeds and of the images, and hold together for the whole table.

    Args:
        models: By name, a list of models or results of `fit`, each with its own seed. Every entry needs as many.
        data: In any form that `fit` takes. Images that any of the models has seen are left out, as in `evaluate`.
        measure: `accuracy`, `balanced_accuracy` or `auc`.
        margin: An entry is `equivalent` if its whole interval lies within this of zero.
        batch_size: Images scored at once.
        device: `auto` takes a GPU if there is one.
        layout, resize, group: As for `evaluate`.

    Example:
        >>> found = capsmodels.compare({"one": [model], "other": [other_model]}, (images, labels))
        >>> list(found)
        ['other']
    """
    if measure not in HEADINGS:
        raise OptionError("measure", f"there is no measure {measure!r}. {suggest(measure, HEADINGS)}")
    choices = validate(Choices, {"layout": layout, "resize": resize, "group": group}, "compare")
    entries = _entries(models, data, choices)
    everyone = [model for seeds in entries.values() for model in seeds]
    test = _TestSet(data, everyone, choices, batch_size, choose_device(device))
    if measure == "auc" and test.has_one_class:
        raise OptionError("measure", "auc needs images of two classes. Use accuracy.")
    outcomes = []
    for name, scores in zip(entries, np.split(np.stack(test.scores), len(entries)), strict=True):
        if len({each.tobytes() for each in scores}) < len(scores):
            raise UserError(f"models: two of {name!r} give the very same scores. Train each anew, with its own `seed`.")
        outcomes.append([metrics.image_parts(test.parts(each, measure)) for each in scores])
    weights = None if measure == "accuracy" else metrics.image_weights(test.parts(test.scores[0], measure))
    found = statistics.compare(np.array(outcomes), test.groups, weights=weights, margin=margin, bound=1)
    means, count = dict(zip(entries, np.mean(outcomes, axis=(1, 2)).tolist(), strict=True)), len(outcomes[0])
    seeds_note = f"{count} seeds each." if count > 1 else "One seed each, so the verdicts hold for these weights only."
    return Comparisons(dict(zip(list(entries)[1:], found, strict=True)), means, measure, [seeds_note, *test.notes])


def _opened(model: Any, data: Any, choices: Choices) -> Model:
    if isinstance(model, str | os.PathLike):
        return open_model(model)
    found = model_or_module(model if isinstance(model, torch.nn.Module) else getattr(model, "model", model))
    return found if isinstance(found, Model) else model_to_score(found, data, choices.layout)


def _entries(models: Mapping[str, Any], data: Any, choices: Choices) -> dict[str, list[Model]]:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise UserError('models: expected at least two entries by name, as in {"cnn": cnns, "capsules": capsules}.')
    listed = {name: given if isinstance(given, list | tuple) else [given] for name, given in models.items()}
    if len(counts := {len(seeds) for seeds in listed.values()}) > 1 or 0 in counts:
        found = ", ".join(f"{name!r} has {len(seeds)}" for name, seeds in listed.items())
        raise UserError(f"models: {found}. Give every entry the same number of seeds, and at least one.")
    entries = {name: [_opened(each, data, choices) for each in seeds] for name, seeds in listed.items()}
    for name, own in entries.items():
        seeds = [model.metadata["seed"] for model in own if "seed" in model.metadata]
        if len(set(seeds)) < len(seeds):
            cause = f"several of {name!r} were trained with seed {max(seeds, key=seeds.count)}, and so share their luck"
            raise UserError(f"models: {cause}. Give each `fit` its own `seed`, or compare one of them.")
    return entries


class _TestSet:
    """Every model's scores on the data, and which of its images are new to them all."""

    def __init__(
        self, data: Any, models: Sequence[Model], choices: Choices, batch_size: int, device: torch.device
    ) -> None:
        descriptions, remarks = [description_of(model).with_fit(choices.resize) for model in models], list[str]()
        with seeded(0, device):
            examples = open_examples(data, "data", descriptions[0].axes(choices.layout, models[0].input_shape))
        if examples.labels:
            labels_for(models, examples.labels)  # So that a slip in them shows at once.
        scored: list[Scored] = []
        for number, (model, description) in enumerate(zip(models, descriptions, strict=True)):
            with seeded(0, device):
                reader = Reader.of_new(examples, description, model.input_shape)
                is_first_of_its_kind = description not in descriptions[:number]
                scored.append(scored_by(model, reader, batch_size, device, remarks.append, is_first_of_its_kind))
        self.scores, surveys = [each.scores for each in scored], [each.survey for each in scored if each.survey]
        self.labels, paths = labels_for(models, surveys[0].labels(examples)), surveys[0].paths()
        splits = np.full(len(examples), TEST)
        grouping = choose_groups(choices.group, examples.groups, paths, self.labels, splits, remarks.append)
        marks = marks_of(
            surveys, grouping, paths, [models[0].class_names[label] for label in self.labels], choices.group
        )
        groups = grouping.numbers if grouping else None
        self.counted, seen = new_images([model.metadata for model in models], marks, groups, ROLES, "pass group='none'")
        self.groups = None if groups is None else groups[self.counted]
        self.has_one_class = len(np.unique(self.labels[self.counted])) < 2
        in_groups = "" if self.groups is None else f" in {len(np.unique(self.groups)):,} groups"
        chosen = [grouping.explanation("`group`", "count as one")] if grouping and grouping.is_guess else []
        self.notes = [f"{self.counted.sum():,} images{in_groups}.", *chosen, *seen, *dict.fromkeys(remarks)]
        for note in self.notes[1 + len(chosen) :]:
            warnings.warn(note, stacklevel=3)

    def parts(self, scores: np.ndarray, measure: str) -> metrics.ClassParts:
        """Of the counted images."""
        scores, labels = scores[self.counted], self.labels[self.counted]
        if measure == "auc":
            return metrics.auc_by_class(scores, labels)
        # Accuracy is the recall of all the images as one class.
        return metrics.recall_by_class(scores.argmax(1) == labels, labels if measure != "accuracy" else 0 * labels)
