"""How a model is trained: `train.recipe` in `params.yaml`."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from capsmodels.common.settings import StrictSettings


class Augment(StrictSettings):
    shift: int = Field(
        2,
        ge=0,
        le=1024,
        description="Move a picture by up to this many whole pixels along each axis, and a signal by as many steps.",
    )
    flip: bool = Field(False, description="Mirror half of the images left to right.")
    rotate: float = Field(0.0, ge=0, le=180, description="Rotate by up to this many degrees either way.")
    scale: float = Field(0.0, ge=0, lt=1, description="Zoom by a factor between 1 − scale and 1 + scale.")
    erase: float = Field(0.0, ge=0, le=1, description="Share of images in which a random rectangle is blacked out.")
    crop: int | None = Field(
        None,
        ge=1,
        description="Take a random window whose shorter side is at least this many pixels, enlarged to the full size.",
    )
    colour: float = Field(
        0.0, ge=0, le=1, description="Multiply brightness, contrast and saturation, each by a factor within 1 ± this."
    )
    mixup: float = Field(
        0.0, ge=0, description="Blend pairs of images and their labels, by a share from Beta(mixup, mixup). Try 0.2."
    )


class Recipe(StrictSettings):
    epochs: int = Field(3, ge=1, le=100_000, description="Passes over the training split.")
    training_images: int | None = Field(
        None,
        ge=2,
        description="Train on a stratified subset of this size, which the seed draws. An epoch keeps its number of "
        "steps, so the subset is repeated. `null` is the whole training split.",
    )
    batch_size: int = Field(64, ge=2, description="Images a step, over all of a trial's workers.")
    learning_rate: float = Field(3e-3, gt=0, description="The peak of `one_cycle`, or the start of `exponential`.")
    backbone_learning_rate: float | None = Field(
        None, gt=0, description="In place of `learning_rate`, for a backbone that is not frozen."
    )
    weight_decay: float = Field(0.05, ge=0, description="Spares Householder vectors, norms and biases.")
    optimiser: Literal["adamw", "adam", "muon", "sgd"] = Field(
        "adamw",
        description="`adam` adds the decay to the gradient. `muon` orthogonalises the steps of hidden convolution "
        "filters, and is `adamw` for the rest. `sgd` has Nesterov momentum of about 0.9 and adds the decay to the "
        "gradient, so it wants a higher rate and a lower decay, such as 0.1 and 0.0005.",
    )
    schedule: Literal["one_cycle", "exponential"] = Field(
        "one_cycle", description="`exponential` is the CapsNet paper's: the rate × 0.96^(step / 2000)."
    )
    warmup: float = Field(0.3, gt=0, lt=1, description="Share of the steps over which `one_cycle` rises.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="`auto` is bfloat16 where the hardware makes it faster. The run records what was used."
    )
    tf32: Literal["convolutions", "all", "none"] = Field(
        "convolutions",
        description="Which float32 operations of a training step may use TF32 on a GPU. `convolutions` is torch's "
        "default, and `all` adds matrix products. It changes nothing on a CPU.",
    )
    repeatable: bool = Field(
        True,
        description="On a GPU, one seed gives the same weights in every run. `false` lets cuDNN time its algorithms "
        "and take the fastest, which round differently from run to run. It changes nothing on a CPU.",
    )
    balanced_sampling: bool = Field(False, description="Draw every class equally often.")
    class_weights: Literal["balanced"] | list[PositiveFloat] | dict[str, PositiveFloat] | None = Field(
        None,
        description="How much each class's images count in the loss: `balanced` is 1 / the class's size. Or a list "
        "in the order of the classes, or weights by class name, where the others get 1. Only their ratios matter.",
    )
    label_smoothing: float = Field(0.0, ge=0, lt=1, description="Share of each label that is spread over all classes.")
    choose_by: Literal["accuracy", "balanced_accuracy", "auc"] = Field(
        "accuracy", description="The validation figure that chooses the epoch and the seed, and ranks a sweep."
    )
    stop_at_accuracy: float | None = Field(
        None, gt=0, le=1, description="Finish after the first epoch that reaches this validation accuracy."
    )
    patience: int | None = Field(
        None, ge=1, description="Finish after this many epochs in a row that do not beat the best on validation."
    )
    init_from: str | None = Field(
        None,
        min_length=1,
        description="Start from these weights: a pretrained name such as `mnist`, or a model file. Layers that fit are "
        "taken, and the class layer is new unless the classes are the same.",
    )
    augment: Augment = Field(default_factory=Augment, description="Random changes to the training images.")

    @field_validator("class_weights", mode="before")
    @classmethod
    def _as_plain_values(cls, weights: Any) -> Any:
        """YAML reads the class name 7 as a number, and a program may give an array."""
        if isinstance(weights, dict):
            return {str(name): weight for name, weight in weights.items()}
        return weights.tolist() if hasattr(weights, "tolist") else weights
