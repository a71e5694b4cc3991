"""The `evaluate` section of `params.yaml`: the common settings, and one block for each question."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from capsmodels.common.settings import OneOrMany, StrictSettings
from capsmodels.errors import OptionError, UserError, suggest
from pipeline.extensions import QUESTIONS, load_plugins

# Each measure that a comparison can take, and the question that measures it.
MEASURES = {
    "accuracy": "accuracy",
    "unseen_accuracy": "accuracy",
    "familiar_accuracy": "accuracy",
    "affine_accuracy": "affine",
    "attacked_accuracy": "adversarial",
    "corrupted_accuracy": "corruption",
    "pose_r2": "equivariance",
    "pose_gain": "equivariance",
    "hue_r2": "equivariance",
    "hue_gain": "equivariance",
}


class PlannedComparison(StrictSettings):
    measure: Literal[tuple(MEASURES)] = Field(  # type: ignore[valid-type]
        "accuracy",
        description="`unseen_` and `familiar_accuracy` need `data.hold_out`, `affine_accuracy` the `placed` task, and "
        "hue needs colour. `attacked_accuracy` is under all attacks at the middle ε, and `corrupted_accuracy` the "
        "mean over the corruptions. A gain is the R² of the fitted map minus that of no map.",
    )
    variants: OneOrMany[str] = Field(
        min_length=1, description="Variants, or `ABLATION/SETTING`. Each is compared with the baseline, as one table."
    )
    baseline: str = Field(description="A variant, or `ABLATION/SETTING`.")
    margin: float | None = Field(
        None,
        gt=0,
        description="By default `evaluate.other_margin` for R², attacks and corruption, and else `evaluate.margin`.",
    )


class EvaluateSettings(StrictSettings):
    only: OneOrMany[str] | None = Field(
        None,
        description="The questions to ask, such as `[accuracy, cost]`. By default, all that apply to the input and "
        "are `enabled`. Accuracy is always measured.",
    )
    batch_size: int = Field(128, ge=1, description="Images in one forward pass. It sets the memory that is needed.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` uses a GPU when there is one.")
    margin: float = Field(
        0.01, gt=0, lt=1, description="Test accuracies are `equivalent` if their difference is shown to be within this."
    )
    other_margin: float = Field(
        0.05, gt=0, description="The same for other measures, such as R² or accuracy under attack."
    )
    by: OneOrMany[str] = Field([], description="Columns of your table by whose values test accuracy is broken down.")
    comparisons: dict[str, PlannedComparison] = Field(
        {}, description="Comparisons that you fix before training, by name. The report gives each its verdict."
    )
    looks: OneOrMany[Annotated[int, Field(ge=1, le=1000)]] | None = Field(
        None,
        description="The numbers of seeds to which `capsmodels settle` may take those comparisons. Each look widens "
        "their intervals. By default the seeds double twice, as in `[10, 20]`. `[]` plans no further look.",
    )

    @field_validator("only")
    @classmethod
    def _names_questions(cls, names: list[str] | None) -> list[str] | None:
        if unknown := set(names or ()) - set(QUESTIONS.names()):
            raise ValueError(f"there is no question {min(unknown)!r}. {suggest(min(unknown), QUESTIONS.names())}")
        return names

    @model_validator(mode="after")
    def _only_enabled_ones(self) -> Self:
        if off := [name for name in self.only or () if not getattr(self, name).enabled]:
            raise OptionError("only", f"names {off[0]}, which has `enabled: false`. Remove one of the two.")
        return self

    @property
    def questions(self) -> list[str]:
        """Those that the settings ask for."""
        named = QUESTIONS.names() if self.only is None else ["accuracy", *self.only]
        return [name for name in QUESTIONS.names() if name in named and getattr(self, name).enabled]


def with_questions() -> type[EvaluateSettings]:
    """The section with a block for each question, those of plugins too."""
    load_plugins()
    blocks: dict[str, Any] = {}
    for name in QUESTIONS.names():
        if name in EvaluateSettings.model_fields or name == "questions":
            raise UserError(f"plugins/{name}.py: `evaluate` has a key of that name already. Rename the file.")
        question = QUESTIONS.get(name)
        blocks[name] = (
            question.Settings,
            Field(question.Settings(), description=(question.__doc__ or name).split("\n")[0]),
        )
    return create_model("EvaluateSettings", __base__=EvaluateSettings, **blocks)
