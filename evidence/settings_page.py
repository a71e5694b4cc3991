"""Writes docs/settings.md from the settings classes: `python -m evidence.settings_page`."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from capsmodels.common.settings import StrictSettings, leaf_types
from pipeline.settings import reading
from pipeline.study.settings import Study

PAGE = Path("docs/settings.md")
_PLAIN = {int: "integer", float: "number", bool: "`true` or `false`", str: "text", NoneType: "`null`", Any: "any"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_INTRODUCTION = f"""\
# Settings

Every key of `params.yaml`. Each file in `studies/` is a complete `params.yaml`; copy one over it to use it.
`python -m evidence.settings_page` writes this page from the code, and a test keeps the two in step.

- The file is YAML 1.2, read as DVC reads it: `1e-3` is a number and `off` is text. DVC needs it in UTF-8.
- DVC needs the headings `data`, `task`, `train`, `ablations` and `evaluate`. Write `ablations: {{}}` for none.
- A list of seeds or sizes may be written as its lone value.
- Anchors and `<<:` merges work. A top-level key of your own, such as `defaults:`, is allowed if it holds an anchor.
- An unknown key, a wrong type, a value out of range or a model that cannot be built is refused before Ray starts.
- The limits are {reading.MAX_BYTES // 1024} KiB, {reading.MAX_DEPTH} levels of nesting, and {reading.MAX_VALUES:,} \
values with anchors expanded.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for name, field in Study.model_fields.items():
        lines += [f"## `{name}`\n\n{field.description}\n"]
        if rows := list(_rows_within(name, field)):
            lines += ["| Key | Type | Default | Meaning |\n|---|---|---|---|", *rows, ""]
    return "\n".join(lines)


def _rows_within(key: str, parent: FieldInfo) -> Iterator[str]:
    prefix = f"{key}.NAME" if get_origin(parent.annotation) is dict else key
    for section in filter(_is_section, leaf_types(parent.annotation)):
        for name, field in section.model_fields.items():
            kind = _type(field.annotation, field.metadata)
            cells = [f"`{prefix}.{name}`", kind, _default(field), field.description or ""]
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
            yield from _rows_within(f"{prefix}.{name}", field)


def _type(annotation: Any, constraints: list[Any]) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        inner = [bound for item in arguments[1:] for bound in getattr(item, "metadata", [item])]
        return _type(arguments[0], constraints + inner)
    if origin in (Union, UnionType):
        return " or ".join(_type(argument, constraints) for argument in arguments)
    if origin is Literal:
        return ", ".join(f"`{argument}`" for argument in arguments)
    if origin in (list, tuple):
        return f"list of {_type(arguments[0], [])}"
    if origin is dict or _is_section(annotation):
        return "mapping"
    bounds = [
        f" {sign} {getattr(constraint, name)}"
        for name, sign in _BOUNDS.items()
        for constraint in constraints
        if hasattr(constraint, name) and annotation in (int, float)
    ]
    return _PLAIN.get(annotation, "text") + ",".join(bounds)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, StrictSettings):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(to_jsonable_python(value), ensure_ascii=False)}`"


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, StrictSettings)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
