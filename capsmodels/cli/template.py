"""The project that `capsmodels init` lays out: settings and plugins, and no copy of the code."""

import os
import shutil
import subprocess
from pathlib import Path

import capsmodels
from capsmodels.common.installed import CODE_ROOT, fingerprint, read_files
from capsmodels.errors import UserError

VERSION_LINE = f"capsmodels {capsmodels.__version__}"
STARTERS = (
    "smoke",
    "two-datasets",
    "mnist",
    "fashion-mnist",
    "cifar10",
    "cifar100",
    "svhn",
    "smallnorb",
    "affine",
    "overlapping",
)
# pyproject.toml lists both for the wheel. The second are the user's to change.
CODE = ("dvc.yaml", "pipeline", "stages")
EDITABLE = (
    "params.yaml",
    *(f"studies/{name}.yaml" for name in STARTERS),
    "plugins",
    "docs/cluster",
    ".gitignore",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvc/plots",
)

# Other distributions own the names `pipeline` and `stages`, so the wheel cannot install them.
# Every project has these lines, so `CODE_ROOT` must stay a name of this module.
_POINTER = b'''"""Points at the code that is installed with capsmodels. Your own goes in plugins/."""

from importlib import import_module

from capsmodels.cli.template import CODE_ROOT

__path__ = [str(CODE_ROOT / __name__)]
import_module(".__init__", __name__)
'''
_HEADING = "# `capsmodels upgrade` renews this file, as long as the rest still has the checksum {}.\n"


def lay_out(folder: Path) -> list[str]:
    """Write the files that are absent, or none at all if the code would be mixed. Returns notes for the user."""
    files = project_files()
    if blocked := sorted({str(path) for name in files for path in (folder / name).parents if _is_not_folder(path)}):
        raise UserError(f"{', '.join(blocked)}: in the way of a folder of that name. Nothing was written.")
    present = [name for name in files if os.path.lexists(folder / name)]
    kept = [name for name in present if not (folder / name).is_file() or (folder / name).read_bytes() != files[name]]
    if clashes := [name for name in kept if name.split("/")[0] in CODE]:
        raise UserError(
            f"{folder} has its own {', '.join(clashes)}. No file is ever overwritten, and nothing was written. "
            "Choose another folder; a new one inside this one will do. For a project of ours, run `capsmodels upgrade`."
        )
    if shutil.which("git") is None:
        files[".dvc/config"] = files[".dvc/config"].replace(b"[core]\n", b"[core]\n    no_scm = true\n")
    for name in files.keys() - set(present):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(files[name])
    notes = [f"Wrote {len(files) - len(present)} files to {folder}."]
    return notes + [_note_on_kept(folder, name, files[name]) for name in kept] + [_put_under_git(folder)]


def project_files() -> dict[str, bytes]:
    stages = (CODE_ROOT / "dvc.yaml").read_bytes()
    code = {"dvc.yaml": _HEADING.format(fingerprint(stages)).encode() + stages}
    return read_files(CODE_ROOT, *EDITABLE) | code | {"pipeline/__init__.py": _POINTER, "stages/__init__.py": _POINTER}


def is_unedited(dvc_yaml: bytes) -> bool:
    heading, _, rest = dvc_yaml.partition(b"\n")
    return heading.strip() == _HEADING.format(fingerprint(rest)).encode().strip()


def _is_not_folder(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()


def _note_on_kept(folder: Path, name: str, ours: bytes) -> str:
    path = folder / name
    if name.startswith(".") and path.is_file():
        theirs = {line.strip() for line in path.read_bytes().splitlines()}
        if lacking := [line.decode() for line in ours.splitlines() if line.strip() and line.strip() not in theirs]:
            return "\n    ".join([f"Kept your {name}. Add these lines to it:", *lacking])
    return f"Kept your {name}."


def _put_under_git(folder: Path) -> str:
    if shutil.which("git") is None:
        return "git is not installed, so DVC runs without it, and `dvc exp` is not available."

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace")

    # check-ignore answers 1 inside a repository that does not ignore the file. DVC refuses an ignored dvc.yaml.
    if git("check-ignore", "--quiet", "dvc.yaml").returncode == 1:
        return "It is part of the git repository around it."
    if (result := git("init", "--quiet")).returncode:
        raise UserError(f"{folder}: the files are in place, but `git init` failed: {result.stderr.strip()}")
    return "It is a new git repository. `dvc exp` and `dvc params diff` work after the first commit."
