"""The base of every settings class."""

from collections.abc import Iterator
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator, model_validator

from capsmodels.errors import OptionError, UserError, suggest

T = TypeVar("T")
KEYED_BY_CLASS = ("class_weights", "class_names")  # Each is one value, whose keys are the user's text.

OneOrMany = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
"""A list that may be written as its lone value."""


class StrictSettings(BaseModel):
    """A part of `params.yaml`. Unknown keys are refused, and each field's description goes into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, raw: Any) -> Any:
        if isinstance(raw, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in raw:
                if key not in known:
                    raise OptionError(str(key), f"unknown key. {suggest(key, known)}")
        return raw

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if value is None and _is_mapping(annotation):
            return {}  # A heading whose lines are all commented out.
        if isinstance(value, dict) and get_origin(annotation) is dict and _is_mapping(get_args(annotation)[1]):
            return {name: {} if entry is None else entry for name, entry in value.items()}
        leaves = set(leaf_types(annotation))
        has_flag = any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value]))
        if has_flag and leaves & {int, float} and not leaves & {bool, Any}:
            raise ValueError("should be a number, not true or false")  # pydantic would read them as 1 and 0.
        return value


def dotted(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{options: {alpha: 1}}` and `{options.alpha: 1}` both give the latter."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        is_section = isinstance(value, dict) and str(name).rpartition(".")[2] not in KEYED_BY_CLASS
        entries = dotted(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
        if twice := entries.keys() & flat.keys():
            raise UserError(f"{min(twice)} is given twice. Keep one.")
        flat |= entries
    return flat


def leaf_types(annotation: Any) -> Iterator[Any]:
    """The plain types inside an annotation: `list[int] | None` gives int and NoneType."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        yield from leaf_types(arguments[0])
    elif arguments:
        for argument in arguments:
            yield from leaf_types(argument)
    else:
        yield NoneType if annotation is None else annotation


def _is_mapping(annotation: Any) -> bool:
    return get_origin(annotation) is dict or (isinstance(annotation, type) and issubclass(annotation, StrictSettings))
