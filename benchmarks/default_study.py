"""The default `dvc repro` in a new project, and the share of its trials spent outside the model's step."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row
from benchmarks.orchestration import project_environment, shares, timed_trials


def time_repro(project: Path, **environment: str) -> float:
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command, start = [sys.executable, "-m", "dvc", "repro"], time.perf_counter()
    subprocess.run(command, cwd=project, env=project_environment() | path | environment, check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def default_study() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as project:
        subprocess.run([sys.executable, "-m", "capsmodels", "init", project], check=True, stdout=sys.stderr)
        minutes = time_repro(Path(project)) / 60
        by_model = shares(timed_trials(Path(project)))
    for model, parts in by_model.items():
        yield Row(f"Share of a `{model}` trial outside the model", "", "%", [100 * parts["outside"]], [])
    yield Row("The default `dvc repro`", "", "min", [minutes], [])
