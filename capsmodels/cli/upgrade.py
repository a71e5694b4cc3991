"""Renew the files that `init` wrote and the user has not edited."""

import re
import shutil
import sys
from pathlib import Path

from capsmodels.cli.template import is_unedited, project_files
from capsmodels.common.atomic import write_atomically
from capsmodels.common.installed import CODE_ROOT, fingerprint
from capsmodels.errors import UserError

VERSION_FILE = "capsmodels-version.txt"  # Only a project of version 0.1 has it.
HAS_ITS_OWN_CODE = (
    "This project holds its own copy of version 0.1's pipeline. Make a new one with `capsmodels init`, move "
    "params.yaml, dvc.lock, .trials, outputs, mlflow.db and mlartifacts there, and put your own questions and data "
    "sources in its plugins/. Then run `dvc repro`."
)
RENEWED = ("dvc.yaml", "pipeline/", "stages/", ".dvc/plots/", "docs/")
# The fingerprints of those files as earlier releases wrote them. Add the old one whenever a file changes.
EARLIER = {
    "docs/cluster/ray-up.yaml": ["595e03321b77"],
    "docs/cluster/slurm.sbatch": ["6b484c27229d"],
}


def refuse_stages_that_are_gone() -> None:
    stages = Path("dvc.yaml").read_text(errors="replace") if Path("dvc.yaml").is_file() else ""
    for name in re.findall(r"-m stages\.(\w+)", stages):
        if not (CODE_ROOT / "stages" / f"{name}.py").exists():
            sys.exit(f"error: dvc.yaml runs stages.{name}, which this release lacks. Run `capsmodels upgrade`.")


def has_older_stages() -> bool:
    stages = Path("dvc.yaml").read_bytes()
    return is_unedited(stages) and fingerprint(stages) != fingerprint(project_files()["dvc.yaml"])


def upgrade(folder: Path) -> str:
    if not (folder / "dvc.yaml").is_file() or (folder / "capsmodels/cli").is_dir():
        raise UserError(f"{folder.resolve()} is not a project of `capsmodels init`. Give the project's folder.")
    if (folder / VERSION_FILE).exists():
        raise UserError(HAS_ITS_OWN_CODE)
    if not is_unedited((folder / "dvc.yaml").read_bytes()):
        raise UserError(
            f"{folder / 'dvc.yaml'} was edited, so nothing was changed. Move it away and run `capsmodels init`, "
            "which writes the new one and keeps all else. Then make your edits again."
        )
    renewed, edited = {}, []
    for name, content in project_files().items():
        present = fingerprint((folder / name).read_bytes()) if (folder / name).exists() else None
        if not name.startswith(RENEWED) or present == fingerprint(content):
            continue
        if name == "dvc.yaml" or present in (None, *EARLIER.get(name, [])):
            renewed[name] = content
        else:
            edited.append(f"Kept your {name}, which was edited. To get ours, move it away and upgrade again.")
    if (watched := folder / "outputs/watched").is_dir():
        shutil.rmtree(watched)  # It holds links to the user's data. They are removed, and not followed.
    (folder / "outputs/installed.txt").unlink(missing_ok=True)
    for name, content in renewed.items():
        write_atomically(folder / name, content)
    done = f"Renewed {', '.join(renewed)}." if renewed else "The project is up to date."
    return "\n".join([done, *edited, "Now run `dvc repro`. It trains again only where results can have changed."])
