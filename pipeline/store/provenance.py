"""Which code a trial is trained by, in terms that a paper can cite."""

import shutil
import subprocess
from pathlib import Path

import capsmodels
from pipeline.records import UNCOMMITTED
from pipeline.store.code import installed_digest, read_sources


def code_provenance() -> dict[str, str]:
    """The version has a digest of the installed code, since a project's commit need not hold that."""
    return {"commit": _commit(), "version": f"{capsmodels.__version__}+{installed_digest()[:8]}"}


def _commit() -> str:
    """Marked if the project has code that runs and that the commit lacks, or has in another form."""

    def git(*arguments: str) -> str:
        command = ["git", "--literal-pathspecs", *arguments]
        return subprocess.run(command, capture_output=True, text=True, errors="surrogateescape").stdout

    if not shutil.which("git") or not (commit := git("rev-parse", "--verify", "--quiet", "HEAD").strip()):
        return ""
    code = {name for name in read_sources() if Path(name).is_file()}
    places = sorted({Path(name).parts[0] for name in code})
    changed = places and git("diff", "--name-only", "HEAD", "--", *places)
    untracked = code - set(git("ls-files", "-z", "--", *places).split("\0"))
    return commit + (UNCOMMITTED if changed or untracked else "")
