"""The tensors to save of a model that may have been edited: pruned, reparametrised, or given other layers.

A file holds a name, options and tensors, and loading builds the layers anew. An edit survives only in the tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from capsmodels.common.devices import evaluating
from capsmodels.errors import UserError
from capsmodels.kernels import reference_paths
from capsmodels.models.base import Model

PROBED_IMAGES = 4
TOLERANCE = 1e-4  # of each output
NOT_STRUCTURE = ("training", "metadata", "largest_tensor", "is_channels_last")
REMEDY = (
    "A model file holds only a name, options and weights. Make the change through options or in a model of your own "
    "(see Plugins in the manual), or save the state_dict() with torch.save."
)


def tensors_to_save(model: Model, create: Callable[[], Model]) -> dict[str, Tensor]:
    """Those with which a model from `create` gives this one's scores. If none do, the model is refused."""
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        fresh = create()
    fresh.input_scale = model.input_scale
    own, tensors = model.state_dict(), {}
    with evaluating(model):
        for key, expected in fresh.state_dict().items():
            tensor = own[key] if key in own else _computed(model, key)
            if not isinstance(tensor, Tensor) or tensor.shape != expected.shape:
                raise UserError(f"it has no tensor {key} of {list(expected.shape)}, as its options ask for. {REMEDY}")
            tensors[key] = tensor.detach()
        theirs = _structure(fresh)
        edited = [name for name, layer in _structure(model).items() if theirs.pop(name, None) != layer] + list(theirs)
        if edited and not _compute_the_same(model, create, tensors):
            raise UserError(f"{edited[-1] or 'it'} was changed, so a loaded copy would give other results. {REMEDY}")
    return tensors


def _computed(model: Model, key: str) -> Any:
    """Pruning and the older weight norms set their tensor before each pass, so after a step it is out of date."""
    path, _, name = key.rpartition(".")
    try:
        layer = model.get_submodule(path)
    except AttributeError:
        return None
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return hook.apply_mask(layer)
        if isinstance(hook, WeightNorm) and hook.name == name:
            return hook.compute_weight(layer)
        if isinstance(hook, SpectralNorm) and hook.name == name:
            return hook.compute_weight(layer, do_power_iteration=False)
    return getattr(layer, name, None)


def _structure(model: Model) -> dict[str, tuple[type, dict[str, str]]]:
    def settings(layer: nn.Module) -> dict[str, str]:
        return {key: repr(each) for key, each in vars(layer).items() if key[0] != "_" and key not in NOT_STRUCTURE}

    return {name: (type(layer), settings(layer)) for name, layer in model.named_modules(remove_duplicate=False)}


def _compute_the_same(model: Model, create: Callable[[], Model], tensors: dict[str, Tensor]) -> bool:
    """Some edits change nothing at test time, such as `SyncBatchNorm` or another dropout rate."""
    like = model.input_mean
    with torch.random.fork_rng(devices=[]):
        rebuilt = create().to(like).eval()
        rebuilt.load_state_dict(tensors, assign=True)  # Laid out alike, they are rounded alike.
        images = torch.rand(PROBED_IMAGES, *model.input_shape, generator=torch.Generator().manual_seed(0))
    low, high = model.input_range or (0, 1)
    images = model.from_pixels((low + (high - low) * images).to(like))
    pairs = zip(_outputs(model, images), _outputs(rebuilt, images), strict=False)
    return all(a.shape == b.shape and a.float().allclose(b.float(), TOLERANCE, 1e-30, equal_nan=True) for a, b in pairs)


def _outputs(model: Any, images: Tensor) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]), reference_paths():
        return [model(images), *([model.decode(model.encode(images))] if model.has_decoder else [])]
