"""pydantic's findings, reworded as one message that names each key, the reason and the nearest valid name."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from capsmodels.errors import OptionError, UserError, suggest

Settings = TypeVar("Settings", bound=BaseModel)


def validate(cls: type[Settings], raw: Any, source: object) -> Settings:
    """`raw` as a `cls`. `source` says where it came from. A validator's `OptionError` extends the key."""
    try:
        return cls.model_validate(raw)
    except ValidationError as error:
        reasons: dict[str, list[str]] = {}
        for finding in error.errors():
            if finding["type"] != "default_factory_not_called":
                key, reason = _describe(finding, raw)
                reasons.setdefault(key, []).append(reason)
        # A union fails once for each of its members.
        lines = [(key, "; or ".join(dict.fromkeys(found))) for key, found in reasons.items()]
        text = [f"{key}: {reason}" if key else reason for key, reason in lines]
        raise UserError(f"{source}: {text[0]}" if len(text) == 1 else "\n  ".join([f"{source}:", *text])) from None


def _describe(finding: ErrorDetails, raw: Any) -> tuple[str, str]:
    key, kind, given, context = _key(finding, raw), finding["type"], finding["input"], finding.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, OptionError):
        return f"{key}.{cause.key}".strip("."), cause.reason
    if isinstance(cause, Exception):
        return key, str(cause)
    if kind == "missing":
        return key, "is required"
    if kind == "too_short" and not given:
        return key, "is empty; give at least one value"
    if kind == "union_tag_invalid":
        return key, f"unknown name {context['tag']!r}. {suggest(context['tag'], _quoted(context['expected_tags']))}"
    if kind in ("literal_error", "enum") and len(choices := _quoted(context["expected"])) > 1:
        return key, f"unknown value {_shown(given)}. {suggest(given, choices)}"
    if kind in ("model_type", "dict_type", "model_attributes_type"):
        return key, f"should be lines of `key: value`, not {_shown(given)}"
    hint = ". Put it in quotes" if kind == "string_type" and not isinstance(given, list | dict | None) else ""
    return key, f"{finding['msg'].removeprefix('Input ').split(', unable to')[0]}, not {_shown(given)}{hint}"


def _key(finding: ErrorDetails, raw: Any) -> str:
    """The dotted key as the user wrote it: pydantic's path also holds the names of union members."""
    key, location = "", finding["loc"]
    for depth, step in enumerate(location, start=1):
        if isinstance(raw, dict) and step in raw:
            key, raw = f"{key}.{step}", raw[step]
        elif isinstance(raw, list) and isinstance(step, int) and step < len(raw):
            key, raw = f"{key}[{step}]", raw[step]
        elif finding["type"] == "missing" and depth == len(location) and isinstance(step, str):
            key = f"{key}.{step}"
    return key.removeprefix(".")


def _quoted(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)


def _shown(value: Any) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
