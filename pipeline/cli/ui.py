"""`capsmodels ui`: the MLflow UI on loopback, without the job workers that make it slow and large."""

import argparse
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

from capsmodels.common.installed import CODE_ROOT
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cluster.terminal import Interruption
from pipeline.redaction import redact
from pipeline.store.folders import TrialStore
from pipeline.study.settings import load_study
from pipeline.tracking.database import artifact_root, open_database
from pipeline.tracking.views import EXPERIMENTS, route_to_curves

HOST = "127.0.0.1"


def run(arguments: argparse.Namespace) -> None:
    port = arguments.port
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        print(f"New runs go to {redact(uri)}. This shows the local {paths.mlflow_database().name}.")
    if not paths.mlflow_database().exists():
        raise UserError(f"{paths.mlflow_database()} does not exist yet. Run `dvc repro` first.")
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
    print("Starting the MLflow UI. Ctrl-C ends it.", flush=True)
    log = TrialStore(paths.trial_store()).log_path("ui")
    database, page = open_database(), EXPERIMENTS
    with suppress(UserError):  # The runs can be browsed while params.yaml is being edited.
        study = load_study()
        page = route_to_curves(database, study.execution.experiment, study.name)
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri={database}", f"--default-artifact-root={artifact_root()}"]
    command += ["--app-name=capsmodels"]
    modules = os.pathsep.join(filter(None, [str(CODE_ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONPATH": modules}
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        Interruption().handled(),
        log.open("wb") as output,
        subprocess.Popen([*command, "--no-serve-artifacts"], env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.2)
            if server.poll() is None:
                print(f"Open http://{HOST}:{port}/#/{page}", flush=True)
            raise UserError(f"The MLflow server ended with code {server.wait()}. See {log}.")
        except KeyboardInterrupt:
            server.terminate()
            server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
