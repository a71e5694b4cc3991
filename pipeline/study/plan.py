"""From `params.yaml` to lists of trials: each setting is checked, and has every default filled in."""

import copy
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import capsmodels
from capsmodels.common.settings import StrictSettings, dotted
from capsmodels.common.validation import validate
from capsmodels.errors import OptionError, UserError, suggest
from capsmodels.models.base import MODELS
from capsmodels.training.recipe import Recipe
from capsmodels.training.recipe_checks import for_its_input
from capsmodels.training.trainer import Trainer
from pipeline import paths
from pipeline.data.prepared import PreparedData
from pipeline.extensions import TASKS
from pipeline.store.code import Code, code_of, digest, edits_under, files_read, model_code
from pipeline.store.keys import Trial
from pipeline.study.planned import check_planned, planned_questions
from pipeline.study.settings import AblationSettings, Study
from pipeline.tasks import TaskSettings
from pipeline.training.building import build_trainer
from pipeline.training.settings import FoldSettings
from pipeline.training.starting_weights import INIT_FROM, read_starting_weights, refuse_seen_test_images, short_checksum

MOST_TRIALS = 100_000
SYMBOLS = {"options.prune_threshold": "θ"}


class Changeable(StrictSettings):
    """Validated as one, so that a message gives the key as the user wrote it."""

    model: str
    options: dict[str, Any]
    recipe: Recipe
    task: TaskSettings


@dataclass(frozen=True)
class Plan:
    settings: list[Trial]  # as `resolve` leaves them
    seeds: list[int]
    stage: str = "sweep"
    by_fold: dict[str, list[Trial]] = field(default_factory=dict)  # by group, where each fold has settings of its own
    added: dict[str, list[int]] = field(default_factory=dict)  # by group, the seeds that `settle` has added

    def trials(self, data: PreparedData) -> list[Trial]:
        check_size(len(self.settings) * len(self.seeds) * len(data.fold_numbers), f"{paths.PARAMS}: data.folds")
        trials = []
        for setting in self.settings:
            folds = [with_data_and_code(each, data) for each in self._in_each_fold(setting, data)]
            for seed, trial in itertools.product(self.seeds + self.added.get(setting.group, []), folds):
                name = trial.name + (f" dataset={trial.dataset}" if trial.dataset else "")
                name += f" seed={seed}" + (f" fold={trial.fold}" if trial.fold else "")
                trials.append(replace(trial, seed=seed, name=name, stage=self.stage))
        return trials

    def _in_each_fold(self, setting: Trial, data: PreparedData) -> list[Trial]:
        if not (own := self.by_fold.get(setting.group)):
            return [replace(setting, fold=fold) for fold in data.fold_numbers]
        hashes = [fold.training_hash for fold in data.folds]
        if len(own) != len(hashes) or any(a.data_hash not in ("", b) for a, b in zip(own, hashes, strict=True)):
            raise UserError(
                f"{paths.PARAMS}: train.variants.{setting.variant}.folds: these settings were chosen on other folds "
                "than the data has now, so test images may have helped choose them. Remove them, and sweep again."
            )
        return own


def plan_of(resolvers: Iterable[Callable[..., Trial]], study: Study, seeds: list[int], stage: str = "sweep") -> Plan:
    """Each resolver is `resolve`, with all its arguments given but `fold`."""
    plan = Plan([], seeds, stage)
    for resolver in resolvers:
        plan.settings.append(setting := resolver())
        if folds := study.train.variants[setting.variant].folds:
            plan.by_fold[setting.group] = [resolver(fold=number) for number in range(1, len(folds) + 1)]
    return plan


def trial_code(trial: Trial) -> Code:
    trainer = {"trainer": str(Trainer.version)} | edits_under(build_trainer.__module__)
    return trainer | model_code(trial.model, trial.options) | code_of(TASKS, trial.task["name"])


def task_files(task: dict[str, Any]) -> dict[str, str]:
    return files_read(TASKS.get(task["name"]).files(TaskSettings(**task)), task["options"])


def with_data_and_code(trial: Trial, data: PreparedData) -> Trial:
    """Fill in the parts of its key that are not settings."""
    code = trial_code(trial)
    try:
        recipe = for_its_input(Recipe(**trial.recipe), data.description)
        weights = read_starting_weights(trial.model, trial.options, trial.recipe["init_from"])
        if INIT_FROM in weights:
            refuse_seen_test_images(weights[INIT_FROM], data, trial.recipe["init_from"])
    except UserError as error:
        raise UserError(f"{trial.name}: {error}") from None
    files = {setting: short_checksum(content) for setting, content in weights.items()} | task_files(trial.task)
    trial = replace(
        trial,
        recipe=trial.recipe | {"augment": recipe.augment.model_dump()},
        code_files=code,
        code_hash=digest(code),
        files=files,
    )
    own = data.identity(trial.fold)
    return replace(trial, data_hash=own.training_hash, normalisation=[list(own.mean), list(own.std)])


def plan_study(study: Study) -> dict[str, Plan]:
    """Of one of a study's `parts`, by stage name.

    Every stage plans them all, so that a slip in the last ablation shows before the first epoch.
    """
    variants = study.train.variants
    if unknown := study.execution.variants.keys() - variants.keys():
        name = min(unknown)
        raise UserError(f"{paths.PARAMS}: execution.variants: unknown variant {name!r}. {suggest(name, variants)}")
    check_size(len(variants) * len(study.train.seeds), f"{paths.PARAMS}: train")
    resolvers = (partial(resolve, study, name, f"{paths.PARAMS}: train.variants.{name}") for name in variants)
    plans = {"train": plan_of(resolvers, study, study.train.seeds, "train")}
    for name, ablation in study.ablations.items():
        source = f"{paths.PARAMS}: ablations.{name}"
        plans[f"ablate@{name}"] = plan = plan_ablation(study, ablation, source, f"ablate@{name}")
        if any(key.partition(".")[0] == "task" for setting in plan.settings for key in setting.overrides):
            raise UserError(f"{source}: a study is evaluated on one task. Vary it with `capsmodels sweep`.")
    check_planned(study, {stage: [setting.group for setting in plan.settings] for stage, plan in plans.items()})
    for (stage, group), seeds in planned_questions(study).items():
        if added := [seed for seed in seeds if seed not in plans[stage].seeds]:
            plans[stage].added[group] = added
    return plans


def plan_ablation(study: Study, ablation: AblationSettings, source: str, stage: str = "sweep") -> Plan:
    seeds = ablation.seeds or study.train.seeds
    if ablation.settings:
        check_size(len(ablation.settings) * len(seeds), source)
    labelled = ablation.settings.items() if ablation.settings else expand(ablation.grid or {}, len(seeds), source)
    resolvers = (
        partial(resolve, study, ablation.variant, f"{source} ({label})", label, changes, ablation.recipe)
        for label, changes in labelled
    )
    plan, labels = plan_of(resolvers, study, seeds, stage), dict[str, str]()
    for setting in plan.settings:
        if twin := labels.get(setting.inputs):
            raise UserError(f"{source}: {twin!r} and {setting.group!r} are the same model and recipe. Remove one.")
        labels[setting.inputs] = setting.group
    return plan


def resolve(
    study: Study,
    variant: str,
    source: str,
    label: str = "",
    changes: Any = None,
    recipe: Any = None,
    fold: int | None = None,
) -> Trial:
    """A trial with no seed or code yet, and no data but that which its fold's settings were chosen on.

    The study's recipe comes first, then the variant's, the fold's, `recipe`, and `changes`.
    """
    if variant not in study.train.variants:
        raise UserError(f"{source}: unknown variant {variant!r}. {suggest(variant, study.train.variants)}")
    own, changes = study.train.variants[variant], dotted(changes or {})
    raw = {
        "model": own.model or variant,
        "options": copy.deepcopy(own.options),
        "recipe": study.train.recipe.model_dump(),
        "task": study.task.model_dump(),
    }
    chosen = own.folds[fold - 1] if fold else FoldSettings()
    for_fold = dotted(chosen.model_dump(include={"options", "recipe"}))
    for layer in (dotted(own.recipe, "recipe."), for_fold, dotted(recipe or {}, "recipe."), changes):
        for key, value in layer.items():
            assign(raw, key, value, source)
    checked = validate(Changeable, raw, source)
    try:
        MODELS.get(checked.model)
    except OptionError as error:
        hint = "" if own.model else " A variant with a name of its own needs `model:`."
        raise UserError(f"{source}: {error.reason}{hint}") from None
    try:
        options = _resolve_options(checked.model, checked.options)
    except OptionError as error:
        raise UserError(f"{source}: options.{error.key}: {error.reason}") from None
    resolved = json.loads(json.dumps(checked.model_dump() | {"options": options}))
    names = {"name": f"{variant} {label}" if label else variant, "variant": variant, "group": label or variant}
    names["dataset"] = study.dataset
    return Trial(
        **resolved | names, seed=0, data_hash=chosen.chosen_on or "", code_hash="", overrides=changes, fold=fold
    )


def _resolve_options(model: str, options: dict[str, Any]) -> dict[str, Any]:
    """Where null is no value of an option, it takes the option away: `alpha: null` beside `routing: dynamic`."""
    try:
        return capsmodels.resolve_options(model, **options)
    except OptionError as error:
        if options.get(error.key, "absent") is not None:
            raise
        return _resolve_options(model, {name: value for name, value in options.items() if name != error.key})


def assign(settings: dict[str, Any], key: str, value: Any, source: str) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        settings = settings.setdefault(parent, {})
        if not isinstance(settings, dict):
            raise UserError(f"{source}: {key}: {parent} is a single value, with no keys under it.")
    settings[last] = value


def axes_of(grid: dict[str, Any], source: str) -> dict[str, list[Any]]:
    axes = {key: values if isinstance(values, list) else [values] for key, values in dotted(grid).items()}
    if not axes:
        raise UserError(f"{source}: the grid is empty. List some values, such as `options.alpha: [1, 1.5]`.")
    for key, values in axes.items():
        if not values:
            raise UserError(f"{source}: {key} is empty. Give it at least one value.")
    return axes


def check_size(trials: int, source: str) -> None:
    if trials > MOST_TRIALS:
        raise UserError(
            f"{source}: that makes {trials:,} trials, and the limit is {MOST_TRIALS:,}. "
            "List fewer values, or sample them with `capsmodels sweep --search`."
        )


def expand(grid: dict[str, Any], seeds: int, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The label and the changes of every combination."""
    axes = axes_of(grid, source)
    check_size(math.prod(map(len, axes.values())) * seeds, source)
    for values in itertools.product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        yield label_of(changes), changes


def label_of(changes: dict[str, Any]) -> str:
    short, parts = [key.rpartition(".")[2] for key in changes], []
    for (key, value), name in zip(changes.items(), short, strict=True):
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        parts.append(f"{SYMBOLS.get(key, name if short.count(name) == 1 else key)}={text}")
    return " ".join(parts)
