"""Which of our own files have been edited, and so are no longer what their versions stand for.

`recorded_code.json` holds two digests of each file, from when its numbers were last checked against its version: of its
bytes, which is quick, and of its meaning, which decides.
"""

import ast
import hashlib
import json
import re
from functools import cache
from pathlib import Path

from capsmodels.common.installed import fingerprint, installed_files

RECORD = "pipeline/store/recorded_code.json"
# These decide which jobs run and where, and show their results. What they decide about a job is in its key already.
AROUND_THE_JOBS = (
    "stages/",
    "capsmodels/cli/",
    *(f"capsmodels/analysis/{name}.py" for name in ("plotting", "capsule_plots")),
    *(f"pipeline/{folder}/" for folder in ("cli", "cluster", "report", "store", "study", "tracking")),
)
_COMMENT_OR_SPACE_IN_C = re.compile(rb"(?://[^\n]*|/\*.*?\*/|\s)+", re.DOTALL)


def job_files() -> dict[str, bytes]:
    return {
        name: content
        for name, content in installed_files().items()
        if Path(name).suffix in (".py", ".c", ".h") and not name.startswith(AROUND_THE_JOBS)
    }


@cache
def edited_files() -> dict[str, str]:
    """Each with the digest of what it means now. A new file counts as edited."""
    recorded, edited = json.loads(installed_files()[RECORD]), {}
    for name, content in job_files().items():
        of_bytes, of_meaning = recorded.get(name, ("", ""))
        if fingerprint(content) != of_bytes and (meaning := _meaning(name, content)) != of_meaning:
            edited[name] = meaning
    return edited


def record_text() -> str:
    """What `RECORD` holds if no file counts as edited."""
    entries = {name: [fingerprint(content), _meaning(name, content)] for name, content in sorted(job_files().items())}
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in entries.items()) + "\n}\n"


def without_docstrings(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return tree


def _meaning(name: str, content: bytes) -> str:
    """Blind to comments, docstrings, layout and the wording of errors."""
    try:
        is_python = name.endswith(".py")
        text = _plain(without_docstrings(content)).encode() if is_python else _COMMENT_OR_SPACE_IN_C.sub(b" ", content)
    except SyntaxError:  # Whatever imports it says what is wrong.
        text = content
    return hashlib.sha256(text.strip()).hexdigest()[:12]


def _plain(node: object) -> str:
    """A tree as text that is the same in every version of Python, as that of `ast.dump` and `ast.unparse` is not."""
    if isinstance(node, list):
        return f"[{','.join(map(_plain, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return f"Raise({_plain(node.exc.func)})"
    if isinstance(node, ast.JoinedStr):
        return "f" + _plain([part for part in node.values if getattr(part, "value", None) != ""])
    fields = [f"{name}={_plain(value)}" for name, value in ast.iter_fields(node) if value is not None and value != []]
    return f"{type(node).__name__}({','.join(fields)})"
