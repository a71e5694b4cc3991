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


class Variant(StrictSettings):
    model: str | None = Field(None, description="The model's name. By default, the variant's own name.")
    options: dict[str, Any] = Field(default_factory=dict, description="Options of the model.")
    recipe: dict[str, Any] = Field(default_factory=dict, description="What differs from `train.recipe`.")
    folds: list[FoldSettings] = Field(
        default_factory=list, description="Under `data.folds`: each fold's own settings, as a sweep has chosen them."
    )


class TrainSettings(StrictSettings):
    seeds: Seeds = Field([0, 1, 2, 3, 4], description="Every variant is trained once with each seed.")
    recipe: Recipe = Field(default_factory=Recipe, description="How every variant is trained.")
    variants: dict[str, Variant] = Field(min_length=1, description="The models to compare, by name.")
