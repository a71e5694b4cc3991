"""YAML 1.2 with the parser that DVC uses, so that both see the same values."""

import re
import unicodedata
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node

from capsmodels.common.validation import Settings, validate
from capsmodels.errors import UserError
from pipeline.paths import PARAMS
from pipeline.settings.text import read_text

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
_QUOTED_OR_COMMENT = re.compile(r""""[^"]*"|'[^']*'|(^|[ \t])#.*""")
_ODD_SPACE = r"[\u00a0\u2000-\u200b\u202f\u3000]"
_STRAY_SPACE = re.compile(rf"(?:^|[ :,\[{{-])({_ODD_SPACE})|({_ODD_SPACE})(?:$|[ :,\]}}#])")


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Run this in a project's folder; `capsmodels init DIR` makes one.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a settings file may hold at most {MAX_BYTES // 1024} KiB.")
    settings = _parse(read_text(path), str(path))
    if settings is None:
        raise UserError(f"{path}: the file is empty. Copy one of studies/*.yaml over it.")
    if not isinstance(settings, dict):
        raise UserError(f"{path}: expected lines of `key: value` at the top level.")
    return settings


def keys_with_anchors(path: Path) -> list[str]:
    """The top-level keys under which an anchor is set, in a file that `read_yaml` has accepted."""

    def has_anchor(node: Node) -> bool:
        children = [value for _, value in node.value] if isinstance(node, MappingNode) else []
        return node.anchor is not None or any(map(has_anchor, children))

    with warnings.catch_warnings(action="ignore", category=YAMLWarning):
        root = YAML(typ="safe", pure=True).compose(read_text(path))
    return [str(key.value) for key, value in root.value if has_anchor(value)]


def parse_value(text: str) -> Any:
    """One value from a command line, read as it would be in `params.yaml`."""
    return _parse(text, repr(text))


def _parse(text: str, source: str) -> Any:
    text = re.sub(r"\r\n?", "\n", text)
    for number, line in enumerate(text.split("\n"), start=1):
        # Web pages indent with spaces that YAML reads as letters. Within a name or a path they may be meant.
        if stray := _STRAY_SPACE.search(_QUOTED_OR_COMMENT.sub("", line)):
            name = unicodedata.name(stray[1] or stray[2]).lower()
            raise UserError(f"{source}, line {number}: found the character {name!r}. Retype it as a plain space.")
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            _check_limits(text, source)
            return YAML(typ="safe").load(text)
    except UserError:
        raise
    except MarkedYAMLError as error:
        raise UserError(_describe(error, text, source)) from None
    # Tags and dates reach Python's own constructors, which fail in their own ways.
    except (YAMLError, ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise UserError(f"{source}: broken YAML: {' '.join(str(error).split())}") from None


def _check_limits(text: str, source: str) -> None:
    """Measure depth and size with every alias expanded, before anything is built."""
    anchored: dict[str, tuple[int, int]] = {}  # The values and the height under each anchor.
    open_nodes: list[tuple[str | None, int]] = []
    heights: list[int] = []
    values = 0
    for event in YAML(typ="safe").parse(text):
        height = 0
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            heights.append(0)
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values_before = open_nodes.pop()
            height = heights.pop() + 1
            if anchor:
                anchored[anchor] = (values - values_before, height)
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                raise UserError(f"{source}: the anchor &{event.anchor} contains itself.")
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
        elif isinstance(event, events.ScalarEvent):
            values += 1
        if heights:
            heights[-1] = max(heights[-1], height)
        if len(open_nodes) + height > MAX_DEPTH:
            raise UserError(f"{source}: settings may be nested at most {MAX_DEPTH} deep.")
        if values > MAX_VALUES:
            raise UserError(f"{source}: settings may hold at most {MAX_VALUES:,} values, with anchors expanded.")


def _describe(error: MarkedYAMLError, text: str, source: str) -> str:
    problem = ", ".join(part for part in (error.context, error.problem) if part)[:300]
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return f"{source}: broken YAML: {problem}"
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    hint = ""
    if "\t" in line:
        hint = " Indent with spaces, not tabs."
    elif "\\" in line:
        hint = " Put text with backslashes in 'single quotes'."
    elif error.context_mark and error.context_mark.line != mark.line:
        hint = f" It may begin on line {error.context_mark.line + 1}."
    return f"{source}, line {mark.line + 1}: broken YAML: {problem}.{hint}\n    {line[:200]}".rstrip()


def load_section(cls: type[Settings], name: str) -> Settings:
    """One section of the study's file, for a stage that needs no other. Checking them all would need torch."""
    return validate(cls, read_yaml(PARAMS).get(name) or {}, f"{PARAMS}: {name}")
