"""Make a trial's MLflow run match the store. Doing so twice changes nothing, so it can be cut short at any point."""

import hashlib
import importlib.metadata
import json
import math
import os
import platform
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param, Run, RunTag
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import (
    MLFLOW_DATASET_CONTEXT,
    MLFLOW_GIT_COMMIT,
    MLFLOW_PARENT_RUN_ID,
    MLFLOW_RUN_NAME,
    MLFLOW_RUN_NOTE,
    MLFLOW_SOURCE_NAME,
)

from capsmodels.common.settings import KEYED_BY_CLASS
from capsmodels.errors import UserError
from pipeline.extensions import load_plugins
from pipeline.paths import REPORTS
from pipeline.records import RECORDS_FILE, UNCOMMITTED, read_records
from pipeline.store.code import model_code, read_sources, write_sources
from pipeline.store.folders import Notify, State, TrialFolder, TrialStore
from pipeline.store.imports import is_ours, outside_packages
from pipeline.tracking.back_off import back_off_from
from pipeline.tracking.database import artifact_root, is_a_database, open_database

STATUS = {State.FINISHED: "FINISHED", State.FAILED: "FAILED", State.STOPPED: "KILLED", State.INTERRUPTED: "KILLED"}
MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # Chooses the pages that the UI shows.
EPOCHS_A_REQUEST, METRICS_A_REQUEST = 50, 500  # MLflow takes 1,000 metrics at once.
NESTED = ("limit", "columns")  # Of `data`: each key within these is a parameter.
PLAIN_KEY = re.compile(r"[\w\- ]{1,64}")  # One that MLflow takes as part of a parameter's name.
RANKED_BY = ("best_val_accuracy", "parameters", "test_")  # How the names of a logged model's metrics start.
REPORT_LINK = "[Report of the study]"
LOADER = Path(__file__).with_name("capsmodels_pyfunc.py")
REQUIREMENTS = ("torch", "safetensors", "numpy", "pillow", "lazy-loader", "filelock", "imagecodecs", "tifffile")


class Runs:
    def __init__(self, store: TrialStore, experiment: str, notify: Notify = print) -> None:
        self.store, server = store, os.environ.get("MLFLOW_TRACKING_URI")
        if server:
            back_off_from(server)
        self.client = MlflowClient(server or open_database(notify))
        found = self.client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage != "active":
            raise UserError(f"its experiment {experiment!r} is deleted. Restore it, or change execution.experiment")
        new = experiment, None if server and not is_a_database(server) else artifact_root(), MODEL_TRAINING
        self.experiment_id = found.experiment_id if found else self.client.create_experiment(*new)
        # Stage runs belong to one project, although a team may share the experiment. Our own database has no other.
        self.project = hashlib.sha256(f"{platform.node()}{store.root}".encode()).hexdigest()[:16]
        self.in_project = f"tags.project = '{self.project}'" if server else "tags.project != ''"
        self.stage_runs: dict[str, str] = {}

    def is_reachable(self) -> bool:
        try:
            return bool(self.client.get_experiment(self.experiment_id))
        except Exception:
            return False

    def find(self, key: str) -> Run | None:
        return next(iter(self._search(f"tags.trial_key = '{key}'")), None)

    def set_stage_status(self, stage: str, status: str) -> str:
        self._set_status(run_id := self._stage_run(stage), status)
        return run_id

    def log_report(self, study: str, report: Path) -> None:
        run_id = self._stage_run(f"study {study}")
        self.client.set_tag(run_id, "study", study)
        self.client.log_artifact(run_id, str(report))
        for page in sorted(report.with_name(REPORTS).glob("*.html")):
            self.client.log_artifact(run_id, str(page), REPORTS)
        link = f"{REPORT_LINK}(#/experiments/{self.experiment_id}/runs/{run_id}/artifacts/{report.name})"
        for key in (
            {each.key for each in read_records(report.parent)} if report.with_name(RECORDS_FILE).exists() else ()
        ):
            # A description that the user wrote stays.
            if (run := self.find(key)) and run.data.tags.get(MLFLOW_RUN_NOTE, REPORT_LINK).startswith(REPORT_LINK):
                self._set_tags(run, {MLFLOW_RUN_NOTE: link})

    def close_abandoned_stages(self, active: list[str]) -> None:
        for run in self._search(f"{self.in_project} and attributes.status = 'RUNNING'"):
            if run.data.tags["stage"] not in active:
                self._set_status(run.info.run_id, "KILLED")

    def sync(self, key: str, running: bool = False) -> str | None:
        """Returns the run's id, or None if neither the store nor MLflow knows of anything to show."""
        folder, run = self.store[key], self.find(key)
        description, state = folder.note("description"), folder.state
        if description is None or (run is None and state == State.INTERRUPTED and not (running or folder.history)):
            return run.info.run_id if run else None
        tags = _tags(key, description) | {MLFLOW_PARENT_RUN_ID: self._stage_run(description["stage"])}
        run = run or self.client.create_run(self.experiment_id, _period(folder)[0], tags)
        run_id = run.info.run_id
        if run.info.status != "FINISHED":
            self._sync_training(run, folder, description["trial"], tags, running and state == State.INTERRUPTED)
        elif tags["stage"] == "train" and any(run.data.tags.get(n) != tags[n] for n in (MLFLOW_RUN_NAME, "stage")):
            self.client.log_batch(run_id, tags=[RunTag(*pair) for pair in tags.items()])
        self.log_metrics(run, folder.note("evaluation") or {})
        study = {"study": (folder.note("study") or {}).get("name")}
        # Only a variant's own seeds go by its name, so that a filter for it mixes in no other setting.
        variant = dict.fromkeys(("variant", "based_on")) | {
            "variant" if description["stage"] == "train" else "based_on": description["trial"]["variant"]
        }
        self._set_tags(run, study | variant | (folder.note("tags") or {}))
        if data := folder.note("data"):
            self._log_data(run, data)
        if serving := folder.note("serving"):
            if not (uri := run.data.tags.get("model_uri")):
                uri = log_model(self.client, run, folder.weights, description["trial"], serving)
                self.client.set_tag(run_id, "model_uri", uri)
            self._describe_model(uri.rpartition("/")[2], self.client.get_run(run_id))
        return run_id

    def _describe_model(self, model_id: str, run: Run) -> None:
        """Give a logged model its run's parameters and main metrics, so that models can be ranked."""
        found = self.client.search_logged_models([self.experiment_id], f"source_run_id = '{run.info.run_id}'")
        if not (model := next((each for each in found if each.model_id == model_id), None)):
            return  # The user has deleted it.
        if params := {name: value for name, value in run.data.params.items() if name not in model.params}:
            self.client.log_model_params(model_id, params)
        if (study := run.data.tags.get("study")) and model.tags.get("study") != study:
            self.client.set_logged_model_tags(model_id, {"study": study})
        has = {(each.key, each.value) for each in model.metrics or []}
        lacking = [name for name, _ in run.data.metrics.items() - has if name.startswith(RANKED_BY)]
        # With the run's own time and step, so that its history gains no second point.
        points = [max(self.client.get_metric_history(run.info.run_id, name), key=_time_of) for name in lacking]
        if points:
            own = [Metric(each.key, each.value, each.timestamp, each.step, model_id) for each in points]
            self.client.log_batch(run.info.run_id, own)

    def log_metrics(self, run: Run, metrics: dict[str, float]) -> None:
        """Only what is new, so that a second evaluation doubles nothing."""
        finite = {re.sub(r"[^\w\-. /]", "_", name): value for name, value in metrics.items() if math.isfinite(value)}
        changed = [Metric(*pair, _now(), 0) for pair in finite.items() - run.data.metrics.items()]
        for start in range(0, len(changed), METRICS_A_REQUEST):
            self.client.log_batch(run.info.run_id, changed[start : start + METRICS_A_REQUEST])

    def _set_tags(self, run: Run, tags: dict[str, str | None]) -> None:
        """Those that are None are removed."""
        for name, value in tags.items():
            if value is None and name in run.data.tags:
                self.client.delete_tag(run.info.run_id, name)
            elif value is not None and run.data.tags.get(name) != value:
                self.client.set_tag(run.info.run_id, name, value)

    def _log_data(self, run: Run, data: dict[str, Any]) -> None:
        """MLflow never changes a parameter, so a trial that two studies share has the data settings of the first."""
        # The keys within a mapping may be the user's text, which MLflow could refuse.
        settings = {
            key: value if key in NESTED or not isinstance(value, dict) else json.dumps(value)
            for key, value in data["settings"].items()
        }
        if params := [Param(*pair) for pair in _as_text({"data": settings}).items() if pair[0] not in run.data.params]:
            self.client.log_batch(run.info.run_id, params=params)
        self._set_tags(run, {"dataset": data["name"]})
        if data["hash"] not in [each.dataset.digest for each in (run.inputs.dataset_inputs if run.inputs else [])]:
            source = json.dumps({"uri": data["settings"]["path"]})
            dataset = Dataset(data["name"], data["hash"], "local", source, profile=json.dumps(data["sizes"]))
            context = InputTag(MLFLOW_DATASET_CONTEXT, "training")
            self.client.log_inputs(run.info.run_id, [DatasetInput(dataset, [context])])

    def _sync_training(self, run: Run, folder: TrialFolder, trial: Any, tags: dict[str, str], running: bool) -> None:
        run_id, result, state = run.info.run_id, folder.note("result"), folder.state
        if state == State.FINISHED and result is None:
            return  # Damaged. The next stage that needs it will mend it.
        tags = tags | {"state": "running" if running else state.value}
        if ending := folder.note("ending"):
            tags["cause"] = ending["cause"]
        elif "cause" in run.data.tags:
            self.client.delete_tag(run_id, "cause")
        if result:
            tags |= _as_text({"hardware": result["hardware"], "precision": result["precision"]})
        settings = {name: trial[name] for name in ("model", "options", "recipe", "task", "seed")}
        self.client.log_batch(
            run_id,
            params=[Param(name, value) for name, value in _as_text(settings).items() if name not in run.data.params],
            tags=[RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value],
        )
        unlogged = folder.history[int(run.data.metrics.get("epoch", 0)) :]
        for start in range(0, len(unlogged), EPOCHS_A_REQUEST):
            rows = unlogged[start : start + EPOCHS_A_REQUEST]
            curves = [Metric(*pair, _now(), int(row["epoch"])) for row in rows for pair in row.items()]
            self.client.log_batch(run_id, curves)
        if result:
            self.log_metrics(run, result["summary"])
            self.client.log_artifact(run_id, str(folder.weights))
            link_weights(run.info.artifact_uri, folder.weights)
        if not running and folder.log.exists():
            self.client.log_artifact(run_id, str(folder.log))
        # Last of all: a run that shows as finished is complete.
        status = "RUNNING" if running else STATUS[state]
        if status != run.info.status:
            self._set_status(run_id, status, _period(folder)[1])

    def _stage_run(self, stage: str) -> str:
        if stage not in self.stage_runs:
            run = next(iter(self._search(f"{self.in_project} and tags.stage = '{stage}'")), None)
            if run is None:
                tags = {"project": self.project, "stage": stage}
                run = self.client.create_run(self.experiment_id, tags=tags, run_name=stage)
                self._set_status(run.info.run_id, "FINISHED")
            self.stage_runs[stage] = run.info.run_id
        return self.stage_runs[stage]

    def _set_status(self, run_id: str, status: str, end_time: int | None = None) -> None:
        if status == "RUNNING":
            self.client.update_run(run_id, status)
        else:
            self.client.set_terminated(run_id, status, end_time)

    def _search(self, condition: str) -> list[Run]:
        return self.client.search_runs([self.experiment_id], condition, order_by=["attributes.start_time ASC"])


def log_model(client: MlflowClient, run: Run, weights: Path, trial: dict[str, Any], serving: dict[str, Any]) -> str:
    """Returns its URI. The library and the model's plugins travel with it, so it loads outside the project."""
    floats, run_id = np.dtype("float32"), run.info.run_id
    shapes = (-1, *serving["input_shape"]), (-1, serving["classes"])
    inputs, outputs = (Schema([TensorSpec(floats, shape)]) for shape in shapes)
    for unfinished in client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run_id}'"):
        client.delete_logged_model(unfinished.model_id)
    parts = serving["name"], trial.get("dataset"), f"seed{trial['seed']}"
    name = re.sub(r"""[/:.%"']""", "_", "-".join(filter(None, parts)))  # MLflow refuses these in a name.
    logged = client.create_logged_model(run.info.experiment_id, name, run_id, tags={"variant": serving["name"]})
    with tempfile.TemporaryDirectory() as scratch:
        code, folder = Path(scratch, "code"), Path(scratch, "model")
        load_plugins()
        needed = model_code(trial["model"], trial["options"])
        library = [name for name in read_sources() if name.startswith("capsmodels/") and "/weights/" not in name]
        plugins = [name for name in needed.keys() & read_sources().keys() if not is_ours(name)]
        write_sources(code, [*library, *plugins])
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=LOADER.stem,
            data_path=str(weights),
            code_paths=[str(path) for path in (LOADER, *code.iterdir())],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
            signature=ModelSignature(inputs, outputs),
            # Left to find these itself, MLflow takes twelve seconds.
            pip_requirements=_requirements(trial["model"], trial["options"], plugins),
        )
        client.log_model_artifacts(logged.model_id, str(folder))
    link_weights(logged.artifact_location, weights)
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    client.finalize_logged_model(logged.model_id, "READY")
    return logged.model_uri


def _requirements(model: str, options: dict[str, Any], plugins: list[str]) -> list[str]:
    """The library's, timm's if it is used, and whatever the model's plugins import."""
    from capsmodels.models.base import MODELS  # They import torch, which most stages do without.
    from capsmodels.models.baselines import TimmModel

    names, matched = dict.fromkeys(REQUIREMENTS), options.get("match_options") or {}
    uses_timm = any(MODELS.get(name) is TimmModel for name in (model, options.get("match") or model))
    if uses_timm or options.get("backbone") or matched.get("backbone"):
        names |= dict.fromkeys(("timm", "torchvision"))
    if packages := {package for name in plugins for package in outside_packages(name, read_sources()[name])}:
        owners = importlib.metadata.packages_distributions()
        names |= dict.fromkeys(owner for package in sorted(packages) for owner in owners.get(package, []))
    return [f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in names]


def link_weights(artifacts: str, weights: Path) -> None:
    """Where MLflow's files are on this disk, they share the store's weights. Neither side writes to them again."""
    if artifacts.startswith("file:"):
        for copy in list(Path(local_file_uri_to_path(artifacts)).rglob(weights.name)):
            with suppress(OSError):  # On another disk, or one with no links, it stays a copy.
                if not copy.samefile(weights):
                    (link := copy.with_name(".link")).hardlink_to(weights)
                    link.replace(copy)


def _tags(key: str, description: dict[str, Any]) -> dict[str, str]:
    trial = description["trial"]
    code = {"capsmodels_version": description["version"]} if "version" in description else {}
    if description["commit"].endswith(UNCOMMITTED):
        code["uncommitted_code"] = "true"  # The UI shows only the start of a commit.
    return code | {
        MLFLOW_RUN_NAME: trial["name"],
        MLFLOW_SOURCE_NAME: description["stage"],
        MLFLOW_GIT_COMMIT: description["commit"],
        "trial_key": key,
        "stage": description["stage"],
        "data_name": description["data_name"],
        "data_hash": description["data_hash"],
        "code_hash": trial["code_hash"],
    }


def _as_text(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """By dotted name. A mapping whose keys are the user's text, or are not plain, stays one value."""
    flat = dict[str, str]()
    for name, value in settings.items():
        if isinstance(value, dict) and name not in KEYED_BY_CLASS and all(map(PLAIN_KEY.fullmatch, value)):
            flat |= _as_text(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value if isinstance(value, str) else json.dumps(value)
    return flat


def _time_of(metric: Metric) -> int:
    return metric.timestamp


def _period(folder: TrialFolder) -> tuple[int, int]:
    """The trial's own times, since its run may be filled in hours later."""
    period = folder.logged_period()
    return (int(period[0] * 1000), int(period[1] * 1000)) if period else (_now(), _now())


def _now() -> int:
    return time.time_ns() // 1_000_000
