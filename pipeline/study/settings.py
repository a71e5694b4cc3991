"""All of `params.yaml`."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, SerializeAsAny, field_validator, model_validator

from capsmodels.common.settings import StrictSettings
from capsmodels.common.validation import validate
from capsmodels.errors import OptionError, UserError, suggest
from pipeline.cluster.settings import ExecutionSettings
from pipeline.data.settings import DataSettings
from pipeline.evaluation.exports import LONGEST_STEM, file_stem
from pipeline.evaluation.settings import MEASURES, EvaluateSettings, with_questions
from pipeline.paths import PARAMS
from pipeline.settings.datasets import Datasets, usable_as_folders, with_changes
from pipeline.settings.reading import keys_with_anchors, read_yaml
from pipeline.store.code import read_sources
from pipeline.tasks import TaskSettings
from pipeline.training.settings import Seeds, TrainSettings, VariantSettings


def _usable_name(name: str) -> str:
    if file_stem(name) != name:
        raise ValueError(f"{name!r} names a folder, so use up to {LONGEST_STEM} letters, digits, spaces and _ . + -")
    return name


Name = Annotated[str, AfterValidator(_usable_name)]


class AblationSettings(StrictSettings):
    variant: str = Field(description="The variant that is changed. Everything else about it is held equal.")
    grid: dict[str, Any] | None = Field(
        None, description="Lists of values under `model`, `options` or `recipe`. Every combination is trained."
    )
    settings: dict[str, dict[str, Any]] | None = Field(
        None, description="In place of a grid: changes to `model`, `options` or `recipe`, by label."
    )
    seeds: Seeds | None = Field(None, description="By default, `train.seeds`.")
    recipe: dict[str, Any] = Field(default_factory=dict, description="What differs from the variant's recipe.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.grid is not None and self.settings is not None:
            raise ValueError("has both `grid` and `settings`; keep one")
        if not (self.grid or self.settings):
            raise ValueError("is empty; give it a `grid` or `settings` with at least one entry")
        return self


Ablations = Annotated[dict[str, AblationSettings], AfterValidator(usable_as_folders)]


class SearchSettings(StrictSettings):
    samples: int = Field(ge=1, description="How many settings Optuna draws.")
    grace_epochs: int = Field(1, ge=1, description="Epochs that every trial gets before it can be stopped.")
    reduction_factor: int = Field(3, ge=2, description="At each rung, one trial in this many goes on.")
    seed: int = Field(0, ge=0, lt=2**32, description="Of the sampler. The models take the first of the seeds.")


class SweepSettings(AblationSettings):
    """An ad-hoc sweep: an ablation that is in no `params.yaml`, and may be sampled."""

    name: Name | None = Field(None, description="What `capsmodels compare` calls it.")
    search: SearchSettings | None = Field(None, description="Sample the grid, whose values may then be ranges.")


class Settled(StrictSettings):
    comparison: str = Field(description="Its name in `evaluate.comparisons`.")
    setting: str = Field(description="One of that comparison's `variants`.")
    seeds: int = Field(ge=1, description="The look that this setting and the baseline have reached.")
    dataset: str = Field("", description="Its label in `datasets`, if the study has several.")
    looks: list[int] = Field([], description="All the looks that were planned. They can no longer change.")


class Study(StrictSettings):
    name: Name = Field(
        "",
        description="The study's name, on its report and its MLflow runs, and of its folder in `results/studies/`. "
        "By default that of the data set, or of its folder or file, or the labels of `datasets`.",
    )
    data: DataSettings = Field(default_factory=DataSettings, description="The images, and how they are split.")
    task: TaskSettings = Field(default_factory=TaskSettings, description="How stored images become model inputs.")
    datasets: Datasets = Field(
        {},
        description="Several data sets, by label. Every variant and ablation runs on each, and not on `data` alone.",
    )
    train: TrainSettings = Field(description="The models, their seeds and their recipe.")
    ablations: Ablations = Field({}, description="Changes to one variant, by name. Each is a stage, `ablate@NAME`.")
    evaluate: SerializeAsAny[EvaluateSettings] = Field(
        default_factory=lambda: with_questions()(), description="What is measured. Changing it retrains nothing."
    )
    execution: ExecutionSettings = Field(
        default_factory=ExecutionSettings, description="Where jobs run. Changing it repeats none."
    )
    settled: list[Settled] = Field(
        [], description="The seeds that `capsmodels settle` has added. It writes this list, and `dvc repro` follows it."
    )

    _dataset: str = PrivateAttr("")

    @property
    def dataset(self) -> str:
        """Its label, if this is one of the `parts` of a study with several data sets."""
        return self._dataset

    def parts(self) -> list["Study"]:
        """The study of each data set, which is what is planned and evaluated. With only one, that is this study."""
        parts = []
        for label, changes in self.datasets.items():
            own = {key: with_changes(getattr(self, key), changed) for key, changed in changes if key != "variants"}
            own["train"] = self._train_on(label)
            settled = [entry.model_copy(update={"dataset": ""}) for entry in self.settled if entry.dataset == label]
            sections = dict(self) | own | {"datasets": {}, "settled": settled}
            parts.append(validate(Study, sections, f"{PARAMS}: datasets.{label}"))
            parts[-1]._dataset = label
        return parts or [self]

    def _train_on(self, label: str) -> dict[str, Any]:
        variants: dict[str, Any] = dict(self.train.variants)
        for name, changes in self.datasets[label].variants.items():
            key = f"datasets.{label}.variants"
            if name not in variants:
                raise UserError(f"{PARAMS}: {key}: unknown variant {name!r}. {suggest(name, variants)}")
            own = validate(VariantSettings, changes, f"{PARAMS}: {key}.{name}")
            variants[name] = variants[name].changed_by(own)
        return dict(self.train) | {"variants": variants}

    @field_validator("evaluate", mode="before")
    @classmethod
    def _know_the_plugins(cls, raw: Any) -> Any:
        given = raw.model_dump() if isinstance(raw, StrictSettings) else {} if raw is None else raw
        return with_questions().model_validate(given)

    @model_validator(mode="after")
    def _datasets_fit(self) -> Self:
        for label, changes in self.datasets.items():
            if "device" in changes.evaluate:
                raise OptionError(
                    f"datasets.{label}.evaluate.device", "all are measured on one. Set `evaluate.device`."
                )
        for entry in self.settled:
            if entry.dataset not in (self.datasets or [""]):
                cause = (
                    f"`datasets` has no {entry.dataset!r}" if entry.dataset else "the study now has several data sets"
                )
                raise OptionError(
                    "settled", f"{cause}. Give each entry the `dataset` that it was settled on, or remove it."
                )
        return self

    @model_validator(mode="after")
    def _comparisons_can_be_made(self) -> Self:
        if self.datasets:
            return self  # Each of its parts is checked.
        for name, plan in self.evaluate.comparisons.items():
            key, labels = f"evaluate.comparisons.{name}", [plan.baseline, *plan.variants]
            for label in (label for label in labels if label not in self.train.variants):
                if label.partition("/")[0] not in self.ablations:  # Its settings are known once they are planned.
                    known = [*self.train.variants, *(f"{ablation}/SETTING" for ablation in self.ablations)]
                    raise OptionError(key, f"unknown variant {label!r}. {suggest(label, known)}")
            if len(set(labels)) < len(labels):
                raise OptionError(key, "names a variant twice. Give each once, and the baseline only as `baseline`.")
            if lacking := self._lacking_for(plan.measure):
                raise OptionError(key, f"{plan.measure} needs {lacking}. Set that, or choose another measure.")
        for entry in self.settled:
            planned = self.evaluate.comparisons.get(entry.comparison)
            if planned is None or entry.setting not in planned.variants:
                reason = f"`evaluate.comparisons` has no {entry.comparison!r} with the variant {entry.setting!r}"
                raise OptionError("settled", f"{reason}. Correct the entry, or remove it.")
        return self

    def _lacking_for(self, measure: str) -> str | None:
        if not getattr(self.evaluate, MEASURES[measure]).enabled:
            return f"`evaluate.{MEASURES[measure]}.enabled: true`"
        if MEASURES[measure] not in self.evaluate.questions:
            return f"`{MEASURES[measure]}` in `evaluate.only`"
        if measure == "attacked_accuracy" and not any(self.evaluate.adversarial.epsilons):  # type: ignore[attr-defined]
            return "a value above 0 in `evaluate.adversarial.epsilons`"
        if measure == "affine_accuracy" and self.task.name != "placed":
            return "`task.name: placed`"
        return "`data.hold_out`" if measure.startswith(("unseen", "familiar")) and not self.data.hold_out else None

    @model_validator(mode="after")
    def _name_after_the_data(self) -> Self:
        if not self.name:
            place = self.data.location.absolute()
            own = place.stem if place.suffix.lower() in (".csv", ".tsv", ".txt", ".npz") else place.name
            name = own if self.data.name in ("folder", "csv", "npz") else self.data.name
            self.__dict__["name"] = file_stem("+".join(self.datasets) or name)
        return self


def load_study(path: Path = PARAMS) -> Study:
    read_sources()  # Before the plugins are imported, so that keys are made from the code that runs.
    raw = read_yaml(path)
    for key in keys_with_anchors(path):
        # A key such as `defaults:` only holds anchors. One that looks like a section is a section, or a slip.
        if not difflib.get_close_matches(key.lower(), Study.model_fields, cutoff=0.8):
            raw.pop(key, None)
    study = validate(Study, raw, path)
    study.parts()
    return study
