"""Model and routing options: frozen dataclasses whose annotations and bounds are checked here."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from capsmodels.errors import OptionError

T = TypeVar("T")
_REFUSED = object()
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a mapping",
    type(None): "null",
}


def option(default: T, *, least: float = -math.inf, most: float = math.inf) -> T:
    """A dataclass field whose number, or each of whose numbers, must lie within the bounds."""
    return dataclasses.field(default=default, metadata={"least": least, "most": most})


def option_names(options_class: type) -> list[str]:
    return [field.name for field in dataclasses.fields(options_class)]


def read_options(options_class: type[T], given: Mapping[str, Any]) -> T:
    """Build the dataclass from those entries of `given` that it declares."""
    annotations = typing.get_type_hints(options_class)
    values = {}
    for field in dataclasses.fields(options_class):  # type: ignore[arg-type]
        if field.name not in given:
            continue
        annotation = annotations[field.name]
        value = _convert(given[field.name], annotation)
        if value is _REFUSED:
            raise OptionError(field.name, f"expected {_describe(annotation)}, but got {given[field.name]!r}.")
        _check_bounds(field, value)
        values[field.name] = value
    return options_class(**values)


def as_plain(options: Any) -> dict[str, Any]:
    """The options as JSON holds them."""
    return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(options).items()}


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        converted = (_convert(value, member) for member in arguments)
        return next((each for each in converted if each is not _REFUSED), _REFUSED)
    if origin is Literal:
        return value if value in arguments else _REFUSED
    if origin is tuple:
        items = tuple(_convert(item, arguments[0]) for item in (value if isinstance(value, list | tuple) else [value]))
        return _REFUSED if _REFUSED in items else items
    if annotation in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        return annotation(value) if is_number and (annotation is float or value == int(value)) else _REFUSED
    return value if isinstance(value, origin or annotation) else _REFUSED


def _describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple:
        return f"a list, each entry {_describe(arguments[0])}"
    return _TYPE_NAMES.get(origin or annotation, str(annotation))


def _check_bounds(field: dataclasses.Field, value: Any) -> None:
    least, most = field.metadata.get("least", -math.inf), field.metadata.get("most", math.inf)
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not least <= number <= most:
            bound = f"at least {least:g}" if number < least else f"at most {most:g}"
            raise OptionError(field.name, f"must be {bound}, but got {number:g}.")
