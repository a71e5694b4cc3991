"""From a name and options to a model."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch

from capsmodels.common.options import as_plain, option_names, read_options
from capsmodels.errors import OptionError, suggest
from capsmodels.models.base import MODELS, Blueprint, Model, Preset
from capsmodels.models.parts import PARTS, chosen_parts


def untrained_model(
    name: str,
    input_shape: Sequence[int] | None = None,
    num_classes: int | None = None,
    *,
    class_names: Sequence[str] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    **options: Any,
) -> Model:
    """An untrained model. `capsmodels.storage.pretrained` has the public function, and says what the arguments mean."""
    resolved = resolve_options(name, **options)
    preset = _preset(name, options.get("preset"))
    if num_classes is None:
        num_classes = preset.num_classes if class_names is None else len(class_names)
    shape = _checked_shape(preset.input_shape if input_shape is None else input_shape)
    model = MODELS.get(name)(Blueprint(name, shape, _checked_classes(num_classes, class_names), resolved))
    for key, values, least in (("input_mean", input_mean, -math.inf), ("input_std", input_std, 0)):
        if values is not None:
            if len(values) != shape[0] or not all(least < value < math.inf for value in values):
                kind = "positive number" if least == 0 else "number"
                raise OptionError(key, f"expected one {kind} for each of {shape[0]} channels, but got {values}.")
            model.get_buffer(key).copy_(torch.as_tensor(values).view(-1, 1, 1))
    if input_mean is not None and model.has_decoder:
        model.start_decoder()
    model.mark_untrained()
    return model


def resolve_options(name: str, /, **options: Any) -> dict[str, Any]:
    """Every option of the model and its routing, checked, with the preset and the defaults filled in.

    Args:
        name: One of `list_models()`.
        **options: As for `create_model`.

    Example:
        >>> capsmodels.resolve_options("capsnet", preset="cifar10")["primary_types"]
        64
    """
    model_class = MODELS.get(name)
    preset = _preset(name, options.pop("preset", None))
    # A preset's routing options go with its routing, so choosing another routing leaves them behind.
    given = {**preset.options, **options}
    resolved = as_plain(_without_unused(read_options(model_class.Options, given), options))
    for registry, part in chosen_parts(resolved):
        resolved |= as_plain(read_options(registry.get(part).Options, given))
    for key in options:
        if key not in resolved:
            raise OptionError(key, _why_unknown(key, name, resolved))
    return resolved


def options_in_use(name: str, resolved: dict[str, Any]) -> set[str]:
    """Those that can change this model, given the others."""
    presets = {"preset"} if MODELS.get(name).presets else set()
    return (resolved.keys() | presets) - _unused(read_options(MODELS.get(name).Options, resolved)).keys()


def _unused(settings: Any) -> dict[str, str]:
    return settings.without_effect() if hasattr(settings, "without_effect") else {}


def _without_unused(settings: Any, typed: dict[str, Any]) -> Any:
    """Refuse an option that would change nothing. One that came with a preset goes back to its default."""
    unused = _unused(settings)
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    changed = {key: defaults[key] for key in unused if getattr(settings, key) != defaults[key]}
    if idle := changed.keys() & typed.keys():
        key = min(idle)
        raise OptionError(key, f"has no effect {unused[key]}. Leave it out.")
    return dataclasses.replace(settings, **changed) if changed else settings


def _preset(name: str, preset: Any) -> Preset:
    presets = MODELS.get(name).presets
    if preset is None:
        return Preset({})
    if not isinstance(preset, str) or preset not in presets:
        hint = suggest(preset, presets) if presets else "It has none."
        raise OptionError("preset", f"{name} has no preset {preset!r}. {hint}")
    return presets[preset]


def _why_unknown(key: str, name: str, resolved: dict[str, Any]) -> str:
    for kind in PARTS.keys() & resolved.keys():
        if owners := [part for part in PARTS[kind].names() if key in option_names(PARTS[kind].get(part).Options)]:
            own = f"{resolved[kind] or 'its own'} {kind}"
            return f"{own} cannot honour it. Remove it, or set `{kind}` to {' or '.join(owners)}."
    return f"{name} has no such option. {suggest(key, ['preset', *resolved])}"


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    if not isinstance(shape, Sequence) or len(shape) != 3 or not all(map(_is_count, shape)):
        raise OptionError("input_shape", f"expected (channels, height, width), each at least 1, but got {shape!r}.")
    return int(shape[0]), int(shape[1]), int(shape[2])


def _checked_classes(count: int, names: Sequence[str] | None) -> tuple[str, ...]:
    if not _is_count(count):
        raise OptionError("num_classes", f"expected a whole number of at least 1, but got {count!r}.")
    if names is not None and len(names) != count:
        raise OptionError("class_names", f"expected {count} names, one a class, but got {len(names)}.")
    return tuple(map(str, range(count) if names is None else names))
