"""The `train` section of `params.yaml`."""

from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from capsmodels.common.settings import OneOrMany, StrictSettings
from capsmodels.training.recipe import Recipe


def _distinct_seeds(seeds: list[int]) -> list[int]:
    if not seeds:
        raise ValueError("needs at least one seed")
    for seed, count in Counter(seeds).items():
        if count > 1:
            raise ValueError(f"seed {seed} is listed {count} times, which would count one trial as several")
        if not 0 <= seed < 2**32:
            raise ValueError(f"seed {seed} is outside 0 to {2**32 - 1}")
    return seeds


Seeds = Annotated[OneOrMany[int], AfterValidator(_distinct_seeds)]


class FoldSettings(StrictSettings):
    options: dict[str, Any] = Field(default_factory=dict, description="What differs from the variant's options.")
    recipe: dict[str, Any] = Field(default_factory=dict, description="What differs from the variant's recipe.")
    chosen_on: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="The hash of the images that they were chosen on. If the fold has others now, they are refused.",
    )


class FinishedSearch(StrictSettings):
    space: dict[str, list[Any]] = Field(description="What was drawn from, by key.")
    samples: int = Field(ge=1, description="How many settings were drawn.")
    finished: int = Field(ge=1, description="How many of them were trained to the end.")
    epochs: int = Field(ge=1, description="The epochs of all of them together.")
    winner: dict[str, Any] = Field(description="The values that were best on validation, by key.")
    val_score: float = Field(description="Their score there.")
    fold: int | None = Field(None, description="Under `data.folds`, the fold that was searched.")


class VariantSettings(StrictSettings):
    options: dict[str, Any] = Field(default_factory=dict, description="Options of the model.")
    recipe: dict[str, Any] = Field(default_factory=dict, description="What differs from `train.recipe`.")
    folds: list[FoldSettings] = Field(
        default_factory=list, description="Under `data.folds`: each fold's own settings, as a sweep has chosen them."
    )
    searches: list[FinishedSearch] = Field(
        default_factory=list,
        description="How these settings were chosen, for the report. `capsmodels sweep --each-variant` writes it.",
    )


class Variant(VariantSettings):
    model: str | None = Field(
        None, description="The name of a model, of a timm network or of a plugin. By default, the variant's own name."
    )

    def changed_by(self, own: VariantSettings) -> "Variant":
        changes = {key: _overlaid(getattr(self, key), getattr(own, key)) for key in ("options", "recipe")}
        lists = {key: getattr(own, key) for key in own.model_fields_set & {"folds", "searches"}}
        return self.model_copy(update=changes | lists)


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return {key: value for key, value in under.items() if key not in over} | {
        key: _overlaid(under.get(key), value) for key, value in over.items()
    }


class TrainSettings(StrictSettings):
    seeds: Seeds = Field([0, 1, 2, 3, 4], description="Every variant is trained once with each seed.")
    recipe: Recipe = Field(default_factory=Recipe, description="How every variant is trained.")
    variants: dict[str, Variant] = Field(min_length=1, description="The models to compare, by name.")
