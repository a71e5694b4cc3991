"""Weights that come from elsewhere: a backbone's, and those of a trained model that is to be fine-tuned."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsmodels.errors import OptionError, UserError
from capsmodels.models.backbone import Backbone, import_timm
from capsmodels.models.base import Model

CLASS_TENSORS = ("encoder.classes.", "decoder.layers.0.", "output.")  # They mean nothing for other classes.


def backbone_weights(options: dict[str, Any]) -> dict[str, Tensor] | None:
    """For a model with these resolved options, from the hub or from a file. None if it is to have none."""
    name, source = options.get("backbone"), options.get("backbone_weights", "random")
    if not name or source == "random":
        return None
    if source != "pretrained":
        return _from_file(name, Path(source).expanduser())
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            return import_timm().create_model(name, pretrained=True, num_classes=0).state_dict()
    except Exception as error:  # The hub's client has many kinds, for every way in which a network can fail.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        remedy = "Check the network, or set `backbone_weights` to a file."
        raise OptionError("backbone", f"the weights of {name} could not be fetched ({cause}). {remedy}") from None


def load_backbone(model: Model, weights: dict[str, Tensor] | None) -> None:
    for module in model.modules():
        if weights and isinstance(module, Backbone):
            module.network.load_state_dict(weights)


def take_weights(model: Model, trained: Model) -> list[str]:
    """Copy each layer of `trained` that fits into `model`, and return the names of the model's other tensors."""
    taken = fitting_weights(model, trained)
    model.load_state_dict(model.state_dict() | taken)
    model.input_range = trained.input_range
    return [key for key in model.state_dict() if key not in taken]


def fitting_weights(model: Model, trained: Model) -> dict[str, Tensor]:
    """Whole layers only, and the class layer only for the same classes. Less than half of the rest is refused."""
    if model.options.get("backbone") != trained.options.get("backbone"):
        raise UserError(f"its backbone is not this model's. {_differences(model, trained)}")
    offered, own = trained.state_dict(), model.state_dict()
    if model.input_shape[0] != trained.input_shape[0]:
        offered |= _for_other_channels(trained, model.input_shape[0])
    layers = defaultdict(list)
    for key in own:
        layers[key.rpartition(".")[0]].append(key)
    taken = {
        key: offered[key]
        for keys in layers.values()
        if all(key in offered and offered[key].shape == own[key].shape for key in keys)
        for key in keys
        if model.class_names == trained.class_names or not key.startswith(CLASS_TENSORS)
    }
    body = {key: each.numel() for key, each in offered.items() if not key.startswith((*CLASS_TENSORS, "decoder."))}
    share = sum(count for key, count in body.items() if key in taken) / sum(body.values())
    if share < 0.5:
        raise UserError(f"only {share:.0%} of its weights fit this model. {_differences(model, trained)}")
    return taken


def _for_other_channels(trained: Model, channels: int) -> dict[str, Tensor]:
    """The normalisation and the first convolution, changed so that they answer a grey image as they did."""
    changed = {key: trained.get_buffer(key).mean().expand(channels, 1, 1) for key in ("input_mean", "input_std")}
    key, first = next(trained.named_parameters())
    if first.ndim == 4 and first.shape[1] == trained.input_shape[0] and not trained.options.get("backbone"):
        changed[key] = first.detach().sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels
    return changed


def _differences(model: Model, trained: Model) -> str:
    if model.name != trained.name:
        return f"It is {trained.name}, not {model.name}."
    theirs = [f"{key}={value}" for key, value in trained.options.items() if model.options.get(key) != value]
    if model.name == "cnn" and trained.options["match"] and not theirs:
        widths = [each.shape[0] for each in trained.parameters() if each.ndim == 4]
        return f"A matched cnn's widths follow the images and the classes. Set channels={widths} in place of `match`."
    if theirs:
        return f"It has {', '.join(theirs)}. Use those options."
    return f"It is for images of {'×'.join(map(str, trained.input_shape))} and {trained.num_classes} classes."


def _from_file(name: str, file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise OptionError("backbone_weights", f'there is no file {file}. Give one, "pretrained" or "random".')
    timm = import_timm()
    try:
        offered = dict(timm.models.load_state_dict(str(file), weights_only=True))
    except Exception:  # Whatever a parser makes of another kind of file.
        cause = "is damaged, or holds more than tensors. Save the network's state_dict() alone."
        raise OptionError("backbone_weights", f"{file} {cause}") from None
    # Checked here, since timm would leave whatever the file lacks at random.
    with torch.device("meta"):
        needed, whole = (timm.create_model(name, num_classes=classes).state_dict() for classes in (0, None))
    wrong = [key for key, each in needed.items() if getattr(offered.get(key), "shape", None) != each.shape]
    # Torchvision's older files do not count batches.
    counters = {key: torch.tensor(0) for key in wrong if key.endswith("num_batches_tracked")}
    if wrong := [key for key in wrong if key not in counters] + [key for key in offered if key not in whole]:
        cause = f"tensor {wrong[0]} is missing, extra or of the wrong shape"
        raise OptionError("backbone_weights", f"{file} does not fit {name}: {cause}. Give that network's weights.")
    return {key: (offered | counters)[key] for key in needed}
