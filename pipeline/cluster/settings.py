"""The `execution` section of `params.yaml`: where and how wide trials run. Changing it retrains nothing."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from capsmodels.common.settings import StrictSettings

RAY_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Or a head may still report that reports are off.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # Under `ray job submit`, workers get the code that the keys were made from.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Its hook for `uv run` wants the project's files among the code we send.
    "RAY_DEDUP_LOGS": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, Tune returns from Ctrl-C as if all had gone well.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own state is never restored, and grows with each trial.
}


def _whole_or_fraction(gpus: float) -> float:
    if gpus != 0 and not 0.01 <= gpus <= 1:
        raise ValueError("must be 0, or a share of one card from 0.01 to 1; for several cards, set `workers`")
    return gpus


Gpus = Annotated[float, AfterValidator(_whole_or_fraction)] | Literal["auto"]


class VariantExecution(StrictSettings):
    workers: int = Field(1, ge=1, description="Processes that train each trial of this variant together, with DDP.")
    cpus: int | None = Field(None, ge=1, description="CPUs a worker. By default, `cpus_per_trial`.")
    gpus: Gpus | None = Field(None, description="GPUs a worker. By default, `gpus_per_trial`.")


class ExecutionSettings(StrictSettings):
    address: str | None = Field(
        None, description="HOST:PORT of a Ray cluster. `RAY_ADDRESS` overrides it. With neither, Ray starts embedded."
    )
    autoscaling: bool = Field(
        False, description="Wait for nodes that the cluster lacks. The head of a `ray up` cluster does so unasked."
    )
    cpus_per_trial: int = Field(1, ge=1, description="CPUs reserved for a trial, and its number of threads.")
    gpus_per_trial: Gpus = Field(
        "auto",
        description="`auto` packs each usable card by the trials' estimated memory. A number is that share of a card.",
    )
    seeds_at_once: Annotated[int, Field(ge=1, le=32)] | Literal["auto"] = Field(
        "auto",
        description="Seeds of a setting that train side by side in one process, and share its CPUs and its part of a "
        "card. `auto` is 1 on a CPU, and on a GPU as many as fit, up to 8.",
    )
    max_concurrent: int | None = Field(None, ge=1, description="Worker processes at once. By default, as many as fit.")
    retries: int = Field(3, ge=0, description="How often in a row a trial may lose its worker without ending an epoch.")
    variants: dict[str, VariantExecution] = Field(default_factory=dict, description="What differs, by variant.")
    experiment: str = Field(
        default_factory=lambda: os.environ.get("MLFLOW_EXPERIMENT_NAME") or "capsmodels",
        min_length=1,
        description="The MLflow experiment that holds the runs. If it is not set, `MLFLOW_EXPERIMENT_NAME` is used.",
    )


def cluster_address(settings: ExecutionSettings) -> str | None:
    address = (os.environ.get("RAY_ADDRESS") or settings.address or "").strip()
    return None if address in ("", "local") else address


def set_ray_switches(settings: ExecutionSettings) -> None:
    """Ray reads them as it is imported."""
    os.environ.update(RAY_SWITCHES)
    if cluster_address(settings) is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name, this keeps Ray on loopback.
