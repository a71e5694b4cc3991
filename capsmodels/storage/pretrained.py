"""The public `create_model`: a new model, one with weights that ship in the package, or one to fine-tune."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from capsmodels.common.options import option_names
from capsmodels.common.shipped import is_a_path, shipped_weights
from capsmodels.data.seen_images import inherited
from capsmodels.errors import OptionError, UserError, suggest
from capsmodels.models.base import MODELS, Model
from capsmodels.models.parts import chosen_parts
from capsmodels.storage.saving import load_model
from capsmodels.storage.sizing import create_if_it_fits
from capsmodels.storage.starting_weights import backbone_weights, load_backbone, take_weights


def create_model(
    name: str,
    input_shape: Sequence[int] | None = None,
    num_classes: int | None = None,
    *,
    pretrained: str | os.PathLike[str] | None = None,
    class_names: Sequence[str] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    **options: Any,
) -> Model:
    """Build a model: a new one, a pretrained one, or one to fine-tune.

    Args:
        name: One of `list_models()`.
        input_shape: (C, H, W). By default the preset's, or else MNIST's.
        num_classes: By default the number of `class_names`, or else as for `input_shape`.
        pretrained: A data set's name, or a model file. Alone, it gives that model in eval mode. With other arguments it
            gives a model to fine-tune, and `metadata["init_from"]["not_taken"]` lists the tensors that did not fit.
        class_names: One a class.
        input_mean, input_std: One value a channel. The model normalises its input with them.
        **options: Those of the model and its routing, or `preset`.

    Example:
        >>> capsmodels.create_model("orthcaps_s", (3, 32, 32), 5, routing="dynamic")(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """
    arguments: dict[str, Any] = {"input_shape": input_shape, "num_classes": num_classes, "class_names": class_names}
    arguments |= {"input_mean": input_mean, "input_std": input_std}
    given = {key: value for key, value in arguments.items() if value is not None}
    if pretrained is None:
        model = create_if_it_fits(name, **given, **options)
        if torch.get_default_device().type != "meta":
            load_backbone(model, backbone_weights(model.options))
        return model
    trained = load_model(pretrained_file(name, pretrained))
    if trained.name != name:
        raise OptionError("pretrained", f"{pretrained} holds {trained.name}, not {name}.")
    return _to_fine_tune(trained, os.fspath(pretrained), given, options) if given or options else trained


def pretrained_file(name: str, pretrained: Any) -> Path:
    """The file of a model's pretrained weights, from a data set's name or from a path."""
    MODELS.get(name)  # Refuses an unknown name.
    files = shipped_weights(name)
    if isinstance(pretrained, str) and pretrained in files:
        return files[pretrained]
    if isinstance(pretrained, str | os.PathLike) and is_a_path(Path(pretrained)):
        return Path(pretrained).expanduser()
    hint = suggest(pretrained, files) if files else "None ship for this model; `capsmodels list` shows which do."
    raise OptionError("pretrained", f"{name} has no weights named {pretrained!r}. {hint}")


def _to_fine_tune(trained: Model, source: str, given: dict[str, Any], options: dict[str, Any]) -> Model:
    from capsmodels.data.description import KEY as DESCRIPTION  # It takes pydantic, which serving a model does not.

    given.setdefault("input_shape", trained.input_shape)
    if given.get("num_classes", trained.num_classes) == trained.num_classes:
        given.setdefault("class_names", trained.class_names)
    model = create_if_it_fits(trained.name, **given, **_inherited_options(trained, options) | options)
    chosen = {key: model.get_buffer(key).clone() for key in given.keys() & {"input_mean", "input_std"}}
    try:
        not_taken = take_weights(model, trained)
    except UserError as error:
        raise OptionError("pretrained", f"{source}: {error}") from None
    model.load_state_dict(chosen, strict=False)
    if chosen:  # It may be meant for another scale.
        model.input_range = None
    if model.input_shape[0] == trained.input_shape[0] and not chosen:
        model.input_scale = trained.input_scale
    model.metadata["init_from"] = {"source": source, "not_taken": not_taken}
    model.metadata |= inherited(trained.metadata)
    if model.input_shape == trained.input_shape and DESCRIPTION in trained.metadata and not chosen:
        model.metadata[DESCRIPTION] = trained.metadata[DESCRIPTION]
    return model


def _inherited_options(trained: Model, options: dict[str, Any]) -> dict[str, Any]:
    """The trained model's options. A preset replaces them all, and another routing or rule those of its own."""
    if "preset" in options:
        return {}
    own = {key: trained.options[key] for key in option_names(trained.Options)}
    for registry, part in set(chosen_parts(own)) & set(chosen_parts(own | options)):
        own |= {key: trained.options[key] for key in option_names(registry.get(part).Options)}
    return own
