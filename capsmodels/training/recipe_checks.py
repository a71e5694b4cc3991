"""The settings of a recipe that depend on the model or the data."""

import torch
from torch import Tensor

from capsmodels.common.shapes import is_a_signal
from capsmodels.data.description import Description
from capsmodels.errors import OptionError, suggest
from capsmodels.models.backbone import Backbone
from capsmodels.models.base import Model
from capsmodels.models.losses import ClassLoss
from capsmodels.training.recipe import Recipe


def for_its_input(recipe: Recipe, description: Description) -> Recipe:
    """`augment.shift` is on by default, and so is dropped where it cannot apply. The other changes are refused."""
    if description.are_pictures:
        return recipe
    has_one_axis = min(description.shape[1:]) == 1
    for key in ("colour", "flip", "rotate", "scale", "crop", "erase") if has_one_axis else ("colour",):
        if getattr(recipe.augment, key):
            raise OptionError(f"augment.{key}", "it is for pictures, and these arrays are none. Leave it out.")
    if is_a_signal(description.shape):
        return recipe
    return recipe.model_copy(update={"augment": recipe.augment.model_copy(update={"shift": 0})})


def refuse_unusable(recipe: Recipe, model: Model, has_several_labels: bool) -> None:
    """A setting that could not apply is refused. `model` may be on the meta device."""
    if recipe.backbone_learning_rate and not any(isinstance(m, Backbone) and not m.frozen for m in model.modules()):
        remedy = "Set the options `backbone` and `freeze_backbone: false`, or leave it out."
        raise OptionError("backbone_learning_rate", f"this {model.name} has no backbone that learns. {remedy}")
    for key in ("class_weights", "label_smoothing"):
        if getattr(recipe, key) and not isinstance(model, ClassLoss):
            raise OptionError(key, f"{model.name} has a loss of its own, which this cannot reach. Leave it out.")
    if recipe.augment.mixup and has_several_labels:
        raise OptionError("augment.mixup", "these images hold several objects already. Leave it out.")
    side, augment = min(model.input_shape[1:]), recipe.augment
    if (augment.crop or 0) > side:
        raise OptionError("augment.crop", f"it is {augment.crop}, but the images have {side} pixels. Lower it.")
    if augment.shift >= (side := model.input_shape[2] if model.takes_signals else side):
        unit = "steps" if model.takes_signals else "pixels"
        raise OptionError("augment.shift", f"it would move an input of {side} {unit} out of sight. Lower it.")
    if recipe.choose_by != "accuracy" and has_several_labels:
        raise OptionError("choose_by", f"{recipe.choose_by} needs one label an image. Use accuracy.")
    given = recipe.class_weights
    if isinstance(given, list) and len(given) != model.num_classes:
        raise OptionError("class_weights", f"expected {model.num_classes} weights, one a class, but got {len(given)}.")
    if isinstance(given, dict) and (unknown := given.keys() - set(model.class_names)):
        name = min(unknown)
        raise OptionError("class_weights", f"there is no class {name!r}. {suggest(name, model.class_names):.300}")


def class_weights(recipe: Recipe, class_names: list[str], labels: Tensor) -> Tensor | None:
    """[classes], scaled so that the training images' weights average 1, and the learning rate means what it did."""
    if not (given := recipe.class_weights):
        return None
    if isinstance(given, str):
        weights = 1 / labels.bincount(minlength=len(class_names)).clamp_min(1)
    else:
        listed = [given.get(name, 1.0) for name in class_names] if isinstance(given, dict) else given
        weights = torch.tensor(listed, device=labels.device)
    return weights / weights[labels].mean()
