"""Every folder and file that the stages share.

Inputs and outputs are relative, because `dvc exp run --temp` runs in a copy of the project and collects them there.
The trial store, MLflow's files and the finished studies must outlive that copy, so they hang from the real
project.
"""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PLUGINS = Path("plugins")
PLAN = Path("outputs/plan")
PREPARED = Path("outputs/prepared")
TRAINED = Path("outputs/train")
ABLATIONS = Path("outputs/ablations")
ABLATION_INDEX = ABLATIONS / "index.json"
EVALUATION = Path("outputs/evaluation")
RESULTS = Path("results")
REPORTS = "reports"  # Beside `report.html`, with a page for each of several data sets.
FINISHED = RESULTS / "studies"


def exported(stage: str, trained: Path = TRAINED, ablated: Path = ABLATIONS) -> Path:
    """Where `train` or `ablate@NAME` leaves its trials."""
    return trained if stage == "train" else ablated / stage.partition("@")[2]


def project_root() -> Path:
    return Path(os.environ.get("DVC_ROOT") or Path.cwd()).resolve()


def is_a_copy() -> bool:
    return project_root() != Path.cwd().resolve()


def users_file(text: str) -> Path:
    """The path in a setting, with `~` expanded and backslashes read as separators."""
    path = Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111  (Path's raises on a stray ~)
    return project_root() / path if is_a_copy() and not path.exists() else path  # A copy lacks what git ignores.


def finished_studies() -> Path:
    return project_root() / FINISHED if is_a_copy() else FINISHED


def trial_store() -> Path:
    return project_root() / ".trials"


def mlflow_database() -> Path:
    return project_root() / "mlflow.db"


def mlflow_artifacts() -> Path:
    return project_root() / "mlartifacts"
