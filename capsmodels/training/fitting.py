"""`fit`: the pipeline's trainer, on a program's own data."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from capsmodels.common.devices import choose_device, moved_to
from capsmodels.common.randomness import seed_everything, seeded
from capsmodels.common.tables import Cells, ShownAsTable
from capsmodels.common.validation import validate
from capsmodels.data.choices import Choices
from capsmodels.data.description import KEY, Description
from capsmodels.data.given_modules import model_to_fit, remember_fitted
from capsmodels.data.images.preparation import Fit
from capsmodels.data.kind import Kind, normalisation
from capsmodels.data.layout import Layout
from capsmodels.data.pixels import give_description
from capsmodels.data.seen_images import with_seen_images
from capsmodels.data.splitting.leaks import Copies
from capsmodels.data.training_splits import HeldSplit, TrainingSplits, training_splits
from capsmodels.errors import OptionError, UserError
from capsmodels.models.backbone import Backbone, backbone_side
from capsmodels.models.base import Model
from capsmodels.models.baselines import constructed
from capsmodels.models.factory import resolve_options
from capsmodels.models.losses import ClassLoss
from capsmodels.storage.pretrained import pretrained_file
from capsmodels.storage.saving import load_model, model_or_module
from capsmodels.storage.sizing import create_if_it_fits
from capsmodels.storage.starting_weights import backbone_weights, load_backbone, take_weights
from capsmodels.training.checkpoint_file import (
    GIVEN_WEIGHTS,
    CheckpointFile,
    file_of_seed,
    remembering_start,
    starting_checksum,
    weights_checksum,
)
from capsmodels.training.held_images import HeldImages
from capsmodels.training.lanes import MOST_SIDE_BY_SIDE, epoch_side_by_side
from capsmodels.training.progress import Progress
from capsmodels.training.recipe import Recipe
from capsmodels.training.recipe_checks import for_its_input
from capsmodels.training.subsets import training_subset
from capsmodels.training.trainer import Trainer, best_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CPU = torch.device("cpu")
LARGEST_BLOCK_KEPT = 31 * 2**20


@dataclass(frozen=True, repr=False)
class FitResult(ShownAsTable):
    """What `fit` returns. It shows as a table of the epochs.

    Attributes:
        model: The model with the weights of its best epoch, in eval mode.
        history: One dictionary an epoch, with `epoch`, `train_loss`, `train_accuracy`, `val_loss` and `val_accuracy`.

    Example:
        >>> result = capsmodels.fit("orthcaps_s", (images, labels), epochs=1)
        Split ...
        >>> result.best_epoch, result.history[0]["epoch"]
        (1, 1)
    """

    model: Model
    history: list[dict[str, float]]

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights were kept, counted from 1."""
        return int(best_row(self.history)["epoch"])

    def plot(self) -> "Figure":
        """The learning curves, as a matplotlib figure."""
        from capsmodels.analysis.plotting import learning_curves

        return learning_curves(self.history, self.best_epoch)

    def cells(self) -> Cells:
        chosen = {"val_balanced_accuracy": "Validation balanced accuracy", "val_auc": "Validation AUC"}
        columns = {"train_loss": "Training loss", "train_accuracy": "Training accuracy"}
        columns |= {"val_loss": "Validation loss", "val_accuracy": "Validation accuracy"}
        columns |= {key: heading for key, heading in chosen.items() if key in self.history[0]}
        rows = [
            [str(row["epoch"]), *(format(row[key], ".2%" if key.endswith("accuracy") else ".4f") for key in columns)]
            for row in self.history
        ]
        return Cells(["Epoch", *columns.values()], rows, [f"The model has the weights of epoch {self.best_epoch}."])


def fit(
    model: str | nn.Module | Callable[..., nn.Module],
    train: Any,
    val: Any = None,
    *,
    seed: int | None = None,
    seeds: Sequence[int] | None = None,
    device: str | torch.device = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    options: dict[str, Any] | None = None,
    layout: Layout | None = None,
    kind: Kind | None = None,
    resize: Fit | None = None,
    group: str | None = None,
    copies: Copies = "similar",
    **recipe: Any,
) -> Any:
    """Train a model, and keep the epoch that is best on validation. Returns a `FitResult`, or with `seeds` a list.

    Args:
        model: A name from `list_models()` or of a timm network, which is built for the data. Or a model or any
            `nn.Module` that returns logits, which is trained in place. Or a class or function that builds such a
            module, which is called anew for each seed.
        train: A torch `Dataset` of (image, label), or `(images, labels)`, or `(images, labels, groups)`. Images are
            PIL images, or arrays or tensors in any `layout`. Labels are [N] class numbers from 0 or class names, or
            one-hot rows [N, classes].
        val: Validation data, in any of those forms. Copies of its images are not trained on. By default a tenth of
            `train` is split off, and each group and the copies of each picture stay on one side.
        seed: Decides the starting weights of a named model, the order of the batches and the augmentation. By
            default it is 0.
        seeds: In place of `seed`, several that train side by side. Each result equals that of `seed=`. A model that
            is given is copied for each, and each has a `checkpoint` file of its own.
        device: `auto` takes a GPU if there is one. The model is returned on the device that it came from.
        checkpoint: A file that is written after each epoch. The same call then carries on from it.
        options: The options of a named model, such as `{"routing": "dynamic"}`.
        layout: The axes of an array, where its shape leaves them open: `NCHW`, `NHWC`, `NHW`, or for signals `NCL`,
            `NLC` or `NL`.
        kind: `pictures`, or `values` for arrays that only have a picture's shape. By default the values tell.
        resize: `pad`, `crop` or `stretch`, for pictures of other proportions. By default they are padded.
        group: Where the paths of an `ImageFolder` name its groups: `subfolder 1`, `name part 2`, a regular expression
            such as `(person[0-9]+)_`, or `none`. By default they are looked for.
        copies: Which pictures are copies: `similar`, `identical`, or `ignore` for none.
        **recipe: The keys of `train.recipe`, such as `epochs=10`, `learning_rate=0.01` or `augment={"flip": True}`.

    Example:
        >>> result = capsmodels.fit("orthcaps_s", (images, labels), epochs=2)
        Split off ... for validation.
        epoch 1/2 ...
        >>> result.model(images[:4]).shape
        torch.Size([4, 3])
    """
    settings, place = _recipe(model, recipe), choose_device(device)
    numbers = _seeds(seed, seeds)
    if options and not isinstance(model, str):
        raise OptionError("options", "they are for a model that is given by name. Pass them to `create_model`.")
    side = backbone_side(resolve_options(model, **options or {})) if isinstance(model, str) else None
    reading = {"layout": layout, "kind": kind, "resize": resize, "group": group, "copies": copies}
    choices = validate(Choices, reading, "fit")
    builds = isinstance(model, str) or (callable(model) and not isinstance(model, nn.Module))
    given = model if builds else model_or_module(model)
    with seeded(0, place), torch.inference_mode(False), torch.enable_grad():
        data = training_splits(train, val, given if isinstance(given, Model) else None, choices, side)
        settings = for_its_input(settings, data.description)
        if settings.choose_by == "auc" and len(np.unique(data.val.labels)) < 2:
            raise OptionError("choose_by", "auc needs two classes among the validation images. Use accuracy.")
        if not builds and len(numbers) > 1:
            print("Every seed starts from the weights of the model that was given, so only their batches differ.")
        results, errors = dict[int, FitResult](), dict[int, Exception]()
        for first in range(0, len(numbers), MOST_SIDE_BY_SIDE):
            with ExitStack() as stack:
                runs = dict[Trainer, CheckpointFile | None]()
                for number in numbers[first : first + MOST_SIDE_BY_SIDE]:
                    own, file = given, checkpoint
                    if seeds is not None:
                        own, file = (
                            given if builds else copy.deepcopy(given),
                            checkpoint and file_of_seed(checkpoint, number),
                        )
                    begun = _begun(own, options or {}, data, settings, number, place, file)
                    runs.update([stack.enter_context(begun)])
                errors |= _run(runs, names_seeds=seeds is not None)
                for trainer in (each for each in runs if each.seed not in errors):
                    steady = _source(data.train._replace(reader=data.steady), place) if data.steady else None
                    trainer.keep_best_epoch(steady)
                    results[trainer.seed] = FitResult(trainer.model.eval(), trainer.history)
    if errors:
        raise errors[numbers[0]] if seeds is None else _of_failed_seeds(errors, results)
    return results[numbers[0]] if seeds is None else list(results.values())


def _seeds(seed: Any, seeds: Any) -> list[int]:
    if seeds is None:
        seeds, key = [0 if seed is None else seed], "seed"
    elif seed is not None:
        raise OptionError("seeds", "`seed` is given too. Give one of them.")
    elif isinstance(seeds, Iterable) and (seeds := list(seeds)):
        key = "seeds"
    else:
        raise OptionError("seeds", f"expected a list such as [0, 1, 2], but got {seeds!r}.")
    for place, each in enumerate(seeds):
        if not isinstance(each, int | np.integer) or not 0 <= each < 2**63:
            raise OptionError(key, f"expected a whole number of at least 0, but got {each!r}.")
        if each in seeds[:place]:
            raise OptionError(key, f"{each} stands twice, and would give the same model twice. Remove one.")
    return list(map(int, seeds))


def _of_failed_seeds(errors: dict[int, Exception], results: dict[int, FitResult]) -> Exception:
    error: Any = next(iter(errors.values()))
    error.results = results
    failed = ", ".join(map(str, errors))
    error.add_note(f"Failed seeds: {failed}. This error's `results` has those of the other {len(results)}, by seed.")
    return error


@contextmanager
def _begun(
    model: Any,
    options: dict[str, Any],
    data: TrainingSplits,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    checkpoint: str | os.PathLike[str] | None,
) -> Iterator[tuple[Trainer, CheckpointFile | None]]:
    """One seed's trainer, where its checkpoint left off."""
    training, size = data.train, recipe.training_images
    subset = training.subset(training_subset(training.labels, size, seed)) if size else training
    seed_everything(seed, CPU)
    network, was_given = _model_for(model, options, data, recipe), isinstance(model, nn.Module)
    network.class_names = data.class_names
    started = starting_checksum(network, checkpoint) if was_given and checkpoint is not None else None
    earlier = _start_from(network, recipe.init_from)
    with (
        _checkpoint_file(checkpoint, network, started, recipe, seed, data) as file,
        _ready_to_train(network, device, data.description),
    ):
        sources = _source(subset, device), _source(data.val, device)
        trainer = Trainer(network, *sources, recipe, seed, epoch_images=len(training.labels))
        # Before the first step, since a model that was given keeps what it has learned after Ctrl-C.
        network.metadata |= with_seen_images(earlier, training.marks, data.val.marks, data.are_known)
        if file:
            file.resume(trainer)
        network.zero_grad()
        yield trainer, file


def _source(split: HeldSplit, device: torch.device) -> HeldImages:
    return HeldImages(split.reader, torch.from_numpy(split.labels).to(device))


def _recipe(model: Any, given: dict[str, Any]) -> Recipe:
    known = resolve_options(model) if isinstance(model, str) else {}
    if misplaced := given.keys() & {"preset", *known} - Recipe.model_fields.keys():
        key = min(misplaced)
        raise OptionError(key, f"it is an option of the model. Pass options={{{key!r}: {given[key]!r}}}.")
    if isinstance(given.get("init_from"), os.PathLike):
        given = given | {"init_from": os.fspath(given["init_from"])}
    return validate(Recipe, given, "fit")


def _normalisation(data: TrainingSplits) -> tuple[list[float], list[float]]:
    return normalisation(data.train.moments, data.description.are_pictures)


def _model_for(model: Any, options: dict[str, Any], data: TrainingSplits, recipe: Recipe) -> Model:
    if isinstance(model, str):
        return _build(model, options, data, recipe)
    if isinstance(model, Model):
        return _standardised(model, data)
    if not isinstance(model, nn.Module):
        model = constructed(model, data.description.shape, len(data.class_names), {})
    return model_to_fit(model, data.description, data.class_names)


def _standardised(model: Model, data: TrainingSplits) -> Model:
    """A new model that was given cannot know where values that are no pixels will lie once they are scaled."""
    if not data.description.are_pictures and KEY not in model.metadata and model.input_range is None:
        for buffer, values in zip((model.input_mean, model.input_std), _normalisation(data), strict=True):
            buffer.copy_(torch.tensor(values).view_as(buffer))
    return model


def _build(name: str, options: dict[str, Any], data: TrainingSplits, recipe: Recipe) -> Model:
    """As a trial's model is built, so that one seed gives both the same weights."""
    mean, std = _normalisation(data)
    facts = {"input_shape": data.description.shape, "class_names": data.class_names}
    model = create_if_it_fits(name, **facts, input_mean=mean, input_std=std, **options)
    if recipe.init_from is None:
        load_backbone(model, backbone_weights(model.options))
    return model


def _start_from(model: Model, init_from: str | None) -> dict[str, Any]:
    """Returns the metadata that says which images the starting weights have seen."""
    if init_from is None:
        return model.metadata
    try:
        trained = load_model(pretrained_file(model.name, init_from))
        model.metadata["init_from"] = {"source": init_from, "not_taken": take_weights(model, trained)}
    except UserError as error:
        raise OptionError("init_from", getattr(error, "reason", str(error))) from None
    return trained.metadata


@contextmanager
def _checkpoint_file(
    path: str | os.PathLike[str] | None,
    model: Model,
    started: str | None,
    recipe: Recipe,
    seed: int,
    data: TrainingSplits,
) -> Iterator[CheckpointFile | None]:
    """`started` is None for a named model. Its own weights follow from the seed, but for the processor's rounding."""
    if path is None:
        yield None
        return
    run = {"model": model.name, "options": model.options, "recipe": recipe.model_dump(mode="json"), "seed": seed}
    for role, split in (("training", data.train), ("validation", data.val)):
        run |= {f"{role} data": split.digest(), f"{role} images' checksum": split.checksum()}
    run["the list of frozen tensors"] = [name for name, each in model.named_parameters() if not each.requires_grad]
    run[GIVEN_WEIGHTS] = started
    run["the checksum of the weights that were loaded"] = weights_checksum(
        _loaded_weights(model, started is not None, recipe)
    )
    with remembering_start(model, path, started) if started else nullcontext():
        yield CheckpointFile(path, run)


def _loaded_weights(model: Model, was_given: bool, recipe: Recipe) -> dict[str, torch.Tensor]:
    if recipe.init_from is not None:
        not_taken = model.metadata["init_from"]["not_taken"]
        return {name: each for name, each in model.state_dict().items() if name not in not_taken}
    if was_given or model.options.get("backbone_weights") == "random":
        return {}
    backbones = (module for module in model.modules() if isinstance(module, Backbone))
    return {name: each for module in backbones for name, each in module.network.state_dict().items()}


@contextmanager
def _ready_to_train(model: Model, device: torch.device, description: Description) -> Iterator[None]:
    """Within the block the model takes pixels. Afterwards it takes what the data holds, and its loss is plain again."""
    if model.input_mean.dtype != torch.float32:
        raise UserError(f"The model is in {model.input_mean.dtype}. Call model.float(), and choose with `precision`.")
    try:
        model.input_scale = None
        with moved_to(model, device):
            yield
    finally:
        give_description(model, description)
        if isinstance(model, ClassLoss):
            model.shape_loss()
        remember_fitted(model)


def _run(runs: dict[Trainer, CheckpointFile | None], names_seeds: bool) -> dict[int, Exception]:
    """Returns the errors of the seeds that failed."""
    progress = Progress(next(iter(runs)).recipe.epochs, min(len(trainer.history) for trainer in runs))
    # Once it has freed a block this large, glibc keeps a step's memory for the next, and spares it the page faults.
    torch.empty(LARGEST_BLOCK_KEPT, dtype=torch.uint8)
    errors = dict[Trainer, Exception]()
    while unfinished := [trainer for trainer in runs if not (trainer.finished or trainer in errors)]:
        errors |= epoch_side_by_side(unfinished, lambda _, epochs_done: progress.step(epochs_done))
        for trainer in (each for each in unfinished if each not in errors):
            if file := runs[trainer]:
                file.save(trainer.checkpoint())
            progress.epoch_ended(trainer.history[-1], f"seed {trainer.seed}  " if names_seeds else "")
    return {trainer.seed: error for trainer, error in errors.items()}
