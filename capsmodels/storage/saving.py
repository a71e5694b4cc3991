"""Model files: safetensors, with a JSON description in the metadata. Loading never unpickles."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError
from capsmodels.models.base import Model
from capsmodels.models.baselines import PlainModule
from capsmodels.models.factory import untrained_model
from capsmodels.models.stored_options import as_they_were_meant
from capsmodels.storage import limits
from capsmodels.storage.edited_models import tensors_to_save
from capsmodels.storage.probe import check_probe, plugins_in, probe_scores

FORMAT_VERSION = 2  # Version 1 has no tensor `input_scale`, and is written for a model without one.
# One entry, since safetensors orders several at random and equal models should give equal bytes.
METADATA_KEY = "capsmodels"
_LONGEST_HEADER = 100_000_000  # Bytes; safetensors refuses more.
REGISTER_IT = (
    'Give its class a name with capsmodels.register_model("NAME")(CLASS), and train it as fit("NAME", ...). To keep '
    "only its weights, use safetensors.torch.save_model(module, path)."
)


def save_model(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the model, complete, to `path`. A file already there is replaced only once the new one is whole.

    Args:
        model: A model of this library, also inside DDP, `DataParallel` or `torch.compile`.
        path: The file, usually ending in `.safetensors`.

    Example:
        >>> capsmodels.save_model(model, "model.safetensors")
    """
    content = model_to_bytes(model)
    try:
        write_atomically(Path(path).resolve(), content)
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}). Choose another place or free space.") from None


def load_model(path: str | os.PathLike[str], *, accept_changes: bool = False) -> Model:
    """The model that `save_model` wrote, on the CPU and in eval mode.

    Args:
        path: A model file. If the model uses a plugin, import that first.
        accept_changes: Load it even though its plugin now gives other scores than when it was saved.

    Example:
        >>> capsmodels.save_model(model, "model.safetensors")
        >>> capsmodels.load_model("model.safetensors").name
        'orthcaps_s'
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Give the path of a saved model.") from None
    return model_from_bytes(content, str(path), accept_changes=accept_changes)


def model_to_bytes(model: nn.Module) -> bytes:
    """The content of the file that `save_model` would write.

    Args:
        model: As for `save_model`.

    Example:
        >>> content = capsmodels.model_to_bytes(model)
    """
    model = unwrapped(model)
    if isinstance(model, PlainModule) and not hasattr(model, "construct"):
        raise UserError(f"This {model.name} cannot be saved, since a model file holds no code. {REGISTER_IT}")
    description = {
        "format_version": 1 if model.input_scale is None else FORMAT_VERSION,
        "name": model.name,
        "input_shape": model.input_shape,
        "class_names": model.class_names,
        "options": model.options,
        "input_range": model.input_range,
        "metadata": model.metadata,
    }
    try:
        tensors = tensors_to_save(model, _creator(description))
    except UserError as error:
        raise UserError(f"This {model.name} cannot be saved: {error}") from None
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {key: each.to("cpu", copy=True, memory_format=torch.contiguous_format) for key, each in tensors.items()}
    description["probe"] = probe_scores(_in_float32(description, copies)) if plugins_in(model) else None
    return safetensors.torch.save(copies, {METADATA_KEY: json.dumps(description)})


def model_from_bytes(content: bytes, source: str = "the model", *, accept_changes: bool = False) -> Model:
    """As `load_model`, from the content of a model file.

    Args:
        content: What `model_to_bytes` gave.
        source: What error messages call it.
        accept_changes: As for `load_model`.

    Example:
        >>> capsmodels.model_from_bytes(capsmodels.model_to_bytes(model)).num_classes
        3
    """
    try:
        header, tensors = _read_safetensors(content, source)
        model = _build(description := _description(header, source), tensors, source)
    except limits.OverLimit as error:
        raise UserError(f"{source}: {error}. It is damaged, or too large to use: ask for it again.") from None
    if "probe" in description and not accept_changes:  # Older files have none.
        is_as_probed = description["probe"] is None or model.input_mean.dtype == torch.float32
        check_probe(model if is_as_probed else _in_float32(description, tensors), description["probe"], source)
    return model


def _in_float32(description: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    """As every machine runs it alike: on the CPU, and without the hooks of the model that was saved."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model = _creator(description)()
    model.load_state_dict(tensors)
    model.input_range = description["input_range"]
    return model


def unwrapped(model: nn.Module) -> Model:
    if isinstance(found := model_or_module(model), Model):
        return found
    raise UserError(
        f"This {type(found).__name__} is no model of this library, and `fit` has not trained it. {REGISTER_IT}"
    )


def model_or_module(given: Any) -> nn.Module:
    """What is inside torch's wrappers. A plain module that `fit` has trained stands for its model."""
    if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model_or_module(given.module)
    if (compiled := getattr(given, "_orig_mod", None)) is not None:
        return model_or_module(compiled)
    if isinstance(given, Model):
        return given
    if not isinstance(given, nn.Module):
        raise UserError(f"model: expected a name, a model or an nn.Module, but got {type(given).__name__}.")
    from capsmodels.data.given_modules import fitted_model_of  # It takes pydantic, which serving a model does not.

    return fitted_model_of(given) or given


def _creator(description: dict[str, Any]) -> Callable[[], Model]:
    name, shape, names, options = (description[key] for key in ("name", "input_shape", "class_names", "options"))
    return functools.partial(
        untrained_model, name, shape, len(names), class_names=names, **as_they_were_meant(name, options, shape[1] == 1)
    )


def _read_safetensors(content: bytes, source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        header = json.loads(content[8 : 8 + min(int.from_bytes(content[:8], "little"), _LONGEST_HEADER)])
        limits.check_tensor_count(len(header) - 1)
        return header, safetensors.torch.load(content)
    except limits.OverLimit:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it is truncated, or is not a safetensors file ({error!s:.200})"
        raise UserError(f"{source}: {cause}. Copy it again, or save it with capsmodels.save_model.") from None


def _description(header: dict[str, Any], source: str) -> dict[str, Any]:
    try:
        description = json.loads(header["__metadata__"][METADATA_KEY])
        version = int(description["format_version"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        cause = "it is a safetensors file, but not a capsmodels model"
        raise UserError(f"{source}: {cause}. Save models with capsmodels.save_model.") from None
    if version > FORMAT_VERSION:
        cause = f"its format version is {version}, and this capsmodels reads up to {FORMAT_VERSION}"
        raise UserError(f"{source}: {cause}. Upgrade capsmodels.")
    return description


def _build(description: dict[str, Any], tensors: dict[str, Tensor], source: str) -> Model:
    try:
        limits.check_options(description["options"])
        create = _creator(description)
        with torch.device("meta"), limits.counting_tensors():  # Shapes first, which take no memory.
            shapes_only = create()
            if "input_scale" in tensors:
                shapes_only.input_scale = torch.empty(2, *shapes_only.input_mean.shape)
        expected = {key: tensor.shape for key, tensor in shapes_only.state_dict().items()}
        if wrong := expected.items() ^ {key: tensor.shape for key, tensor in tensors.items()}.items():
            raise ValueError(f"tensor {min(wrong)[0]} is missing, extra or of the wrong shape")
        largest = limits.largest_tensor(shapes_only)
        with torch.random.fork_rng(devices=[]):
            model = create()
        model.metadata, model.largest_tensor = dict(description["metadata"]), largest
        model.to(tensors["input_mean"].dtype).load_state_dict(tensors)
        model.input_range = description.get("input_range", _range_of_an_older_file(model))
    except limits.OverLimit:
        raise
    except UserError as error:
        remedy = "If it uses a model or routing of your own, import that file first."
        raise UserError(f"{source}: cannot be built. {error!s:.500} {remedy}") from None
    except (KeyError, TypeError, ValueError, ArithmeticError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{source}: its description is damaged ({cause:.200}). Copy or save it again.") from None
    return model.eval()


def _range_of_an_older_file(model: Model) -> tuple[float, float] | None:
    """It records none. But a normalisation with the statistics of pixels in [0, 1] says that the model takes those."""
    mean, std = model.input_mean, model.input_std
    return (0, 1) if ((mean >= 0) & (mean <= 1) & (std < 1)).all() else None
