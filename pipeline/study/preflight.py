"""Build each model before Ray starts: to refuse what cannot train, and to start the longest trials first."""

import json
from contextlib import suppress

import torch

import capsmodels
from capsmodels.data.seen_images import knows_its_images
from capsmodels.errors import OptionError, UserError
from capsmodels.storage.sizing import require_room
from capsmodels.training.recipe import Recipe
from capsmodels.training.recipe_checks import refuse_unusable
from capsmodels.training.subsets import check_subset
from pipeline.cluster.settings import ExecutionSettings, cluster_address
from pipeline.data.prepared import PreparedData
from pipeline.paths import PARAMS
from pipeline.store.keys import Trial
from pipeline.tasks import Task, TaskSettings, build_task
from pipeline.training.building import build_model
from pipeline.training.starting_weights import INIT_FROM, metadata_of, read_starting_weights, tensors_not_taken

MOST_MODELS_BUILT = 64  # A wide grid should not wait for this. Its other faults fail their own trials.
COPIES_TO_TRAIN = 4  # A parameter, its gradient and the optimiser's two moments.


def check_buildable(trials: list[Trial], data: PreparedData, settings: ExecutionSettings) -> list[str]:
    """Returns a line for each model that takes only a part of its starting weights."""
    problems, notices, built = {}, [], _one_of_each_model(trials)
    models: dict[str, capsmodels.Model] = {}
    distinct = {str(trial.task): trial.task for trial in trials}
    tasks = {key: build_task(TaskSettings(**task), data) for key, task in distinct.items()}
    has_several_labels = {key: _has_several_labels(task, data) for key, task in tasks.items()}
    for trial in trials:
        task, architecture = tasks[str(trial.task)], _architecture(trial)
        try:
            _check_sizes_of_data(trial, data, settings)
            if built.get(architecture) is trial:
                with torch.device("meta"):  # It allocates nothing.
                    models[architecture] = model = build_model(trial.model, trial.options, task, data)
                _check_size(model, settings)
                notices += _check_init_from(trial, model)
            if architecture in models:
                _check_recipe(trial, models[architecture], has_several_labels[str(trial.task)])
        except UserError as error:
            can_be_resized = getattr(error, "key", None) == "input_shape" and data.description.are_pictures
            remedy = " Set data.image_size." if can_be_resized else ""
            problems[_place_in_the_settings(trial)] = f"{error}{remedy}"
        except Exception:
            continue  # A fault in a model's code fails its own trials, with a log, and spares the others.
    if problems:
        raise UserError("\n  ".join([f"{PARAMS}:", *map(": ".join, list(problems.items())[:MOST_MODELS_BUILT])]))
    return notices


def longest_first(trials: list[Trial], datasets: dict[str, PreparedData]) -> list[Trial]:
    """A long trial that starts last leaves the other cores idle."""
    epoch_costs: dict[str, int] = {}
    for architecture, trial in _one_of_each_model(trials).items():
        with suppress(Exception):
            data = datasets[trial.dataset]
            model = build_model(trial.model, trial.options, build_task(TaskSettings(**trial.task), data), data)
            epoch_costs[architecture] = capsmodels.summary(model).multiply_adds * data.size("train")
    return sorted(trials, key=lambda trial: -epoch_costs.get(_architecture(trial), 0) * trial.recipe["epochs"])


def _architecture(trial: Trial) -> str:
    return json.dumps(
        [trial.model, trial.options, trial.task, trial.recipe["init_from"], trial.dataset], sort_keys=True
    )


def _one_of_each_model(trials: list[Trial]) -> dict[str, Trial]:
    return dict(list({_architecture(trial): trial for trial in reversed(trials)}.items())[-MOST_MODELS_BUILT:])


def _place_in_the_settings(trial: Trial) -> str:
    if trial.stage == "train":
        return f"train.variants.{trial.variant}"
    return f"{trial.stage.replace('ablate@', 'ablations.')} ({trial.group})"


def _check_size(model: capsmodels.Model, settings: ExecutionSettings) -> None:
    """The memory of a cluster's workers is not known yet, but the driver too has to hold the weights."""
    trains_here = not cluster_address(settings)
    needed = sum(
        each.nbytes * (COPIES_TO_TRAIN if trains_here and each.requires_grad else 1) for each in model.parameters()
    )
    require_room(model, needed, "to train" if trains_here else "for its weights", "data.image_size")


def _check_init_from(trial: Trial, model: capsmodels.Model) -> list[str]:
    if (source := trial.recipe["init_from"]) is None:
        return []
    content, notices = read_starting_weights(trial.model, trial.options, source)[INIT_FROM], []
    if left := tensors_not_taken(model, content):
        notices.append(f"{trial.group} starts from {source}, but for these tensors, which are new: {', '.join(left)}.")
    if not knows_its_images(metadata_of(content)):
        notices.append(f"{source} has no record of its training images. Make sure that it has seen no test image.")
    return notices


def _check_recipe(trial: Trial, model: capsmodels.Model, has_several_labels: bool) -> None:
    try:
        refuse_unusable(Recipe(**trial.recipe), model, has_several_labels)
    except OptionError as error:
        raise UserError(f"recipe.{error}") from None


def _check_sizes_of_data(trial: Trial, data: PreparedData, settings: ExecutionSettings) -> None:
    if size := trial.recipe["training_images"]:
        try:
            check_subset(
                size, data.test.labels[data.folds[trial.fold - 1].rows["train"]] if trial.fold else data.train.labels
            )
        except OptionError as error:
            raise UserError(f"recipe.{error}") from None
    own = settings.variants.get(trial.variant)
    if own and min(trial.recipe["batch_size"], data.size("train")) < 2 * own.workers:
        raise UserError(f"each of {own.workers} workers needs two images a step. Raise recipe.batch_size.")
    if trial.recipe["choose_by"] == "auc" and not data.folds and len(set(data.val.labels.tolist())) < 2:
        raise UserError("recipe.choose_by: auc needs two classes in the validation split.")


def _has_several_labels(task: Task, data: PreparedData) -> bool:
    with suppress(Exception):  # A fault in a task's code fails its trials, with a log.
        return task.bind_split(data.test if data.folds else data.val).fixed_batch(torch.arange(1)).labels.ndim > 1
    return False
