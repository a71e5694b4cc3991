"""The default `dvc repro` in a new project, and the share of its trials spent outside the model's step."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row
from benchmarks.orchestration import project_environment, shares, timed_trials
from benchmarks.turns import run_alone, start_command


def start_repro(project: Path, **environment: str) -> subprocess.Popen:
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command = [sys.executable, "-m", "dvc", "repro"]
    return start_command(command, cwd=project, env=project_environment() | path | environment, stdout=sys.stderr)


def default_study() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as project:
        subprocess.run([sys.executable, "-m", "capsmodels", "init", project], check=True, stdout=sys.stderr)
        seconds = run_alone(lambda: start_repro(Path(project)))
        by_model = shares(timed_trials(Path(project)))
    for model, parts in by_model.items():
        yield Row(f"Share of a `{model}` trial outside the model", "", "%", [100 * parts["outside"]], [])
    yield Row("The default `dvc repro`", "", "min", [seconds / 60], [])
