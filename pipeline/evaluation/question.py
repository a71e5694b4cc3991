"""What every question is made of: its settings, and its answer for one model."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from capsmodels.common.settings import StrictSettings

OUTCOME, ROWS = "outcome_", "rows_"  # how the names of the arrays of `Answer.keep` start
DISTURBED = "disturbed"  # In an answer's details: why a timing is missing. The next evaluation tries it again.


class QuestionSettings(StrictSettings):
    """The base of a question's `Settings`: a pydantic model of its keys under `evaluate`, which refuses unknown keys.

    Attributes:
        enabled: Whether the question is asked at all.
        ablations: `auto`, `all` or `none`: which ablations are measured too.

    Example:
        >>> from pipeline.evaluation.question import QuestionSettings
        >>> class Settings(QuestionSettings):
        ...     sigma: float = 0.2
        >>> Settings(sigma=0.5).enabled
        True
    """

    enabled: bool = Field(True, description="Whether to measure this at all.")
    ablations: Literal["auto", "all", "none"] = Field(
        "auto",
        description="Which ablations are measured too, beside the variants. "
        "`auto`: those that turn an option that this question is about.",
    )


class NotApplicable(Exception):
    """The question makes no sense for this model or task. The message fills the model's cell in the report.

    Example:
        >>> from pipeline.evaluation.question import NotApplicable
        >>> def measure(subject, settings):
        ...     if not subject.model.has_decoder:
        ...         raise NotApplicable("has no decoder")
    """


@dataclass
class Answer:
    """What a question's `measure` returns for one model.

    Attributes:
        metrics: Numbers by name. They reach the report and MLflow.
        details: Curves and the like, as JSON.
        arrays: NumPy arrays of numbers or text, such as pictures.
        images: How many test images it rests on.
        not_applicable: The reason, if the question did not fit this model.
        key: The measurement's. The pipeline fills it in.

    Example:
        >>> from pipeline.evaluation.question import Answer
        >>> answer = Answer({"accuracy": 0.5}, images=2)
        >>> answer.keep([0, 1], right=[True, False])
    """

    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    images: int = 0
    not_applicable: str | None = None
    key: str | None = None

    def keep(self, rows: ArrayLike | None, **outcomes: ArrayLike) -> None:
        """Keep a number for each image under each name, so that models can be compared image by image.

        `rows` are the images' positions in the test split, as `Subject.rows` gives them; `None` for other images.
        """
        for name, values in outcomes.items():
            self.arrays[OUTCOME + name] = np.asarray(values)
            if rows is not None:
                self.arrays[ROWS + name] = np.asarray(rows, dtype=np.int32)
