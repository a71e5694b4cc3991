"""What Ray, the trial store and MLflow cost: `python -m benchmarks.orchestration [--json FILE]`.

Each measure runs the real sweep command, two trials at a time, in a new temporary project on mnist-5k. Run it on a
quiet machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.turns import Side, run_alone, run_in_turns, start_command
from pipeline import paths
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source
from pipeline.store.folders import TrialStore

WIDTH, TIMED_EPOCHS = 2, 6
REAL_MODEL = "orthcaps_s"
TRIVIAL_VARIANT = {"cnn": {"options": {"channels": [2], "dense": [2]}}}


@dataclass
class Timed:
    """A trial, from asking for its checkpoint until its result is on disk."""

    model: str
    start: float
    end: float
    spent: dict[str, float]

    def share(self, part: str) -> float:
        return self.spent[part] / (self.end - self.start)


def project_environment() -> dict[str, str]:
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "DVC_"))}
    return ours | {"PYTHONPATH": str(Path(__file__).parents[1])}


def start_sweep(
    project: Path, prepared: Path, variants: dict[str, Any], seeds: int, epochs: int, *axes: str
) -> subprocess.Popen:
    train = {"seeds": list(range(seeds)), "recipe": {"precision": "float32"}, "variants": variants}
    (project / paths.PARAMS).write_text(json.dumps({"train": train, "execution": {"max_concurrent": WIDTH}}))
    command = [
        sys.executable,
        "-m",
        "capsmodels",
        "sweep",
        "--variant",
        next(iter(variants)),
        "--prepared",
        str(prepared),
    ]
    command += [f"recipe.epochs={epochs}", *axes]
    return start_command(command, cwd=project, env=project_environment(), stdout=subprocess.DEVNULL)


def sweep(*arguments: Any) -> tuple[float, list[Timed]]:
    """The seconds of the whole command, and its trials."""
    with tempfile.TemporaryDirectory() as project:
        return run_alone(partial(start_sweep, Path(project), *arguments)), timed_trials(Path(project))


def timed_trials(project: Path) -> list[Timed]:
    store = TrialStore(project / ".trials")
    return [_timed(store, key) for key in store]


def _timed(store: TrialStore, key: str) -> Timed:
    description, result, period = store[key].note("description"), store[key].note("result"), store[key].logged_period()
    assert description and result and period
    return Timed(description["trial"]["model"], *period, result["spent"])


def start_bare(output: Path, prepared: Path, trials: int, epochs: int, width: int = WIDTH) -> subprocess.Popen:
    command = [sys.executable, "-m", "benchmarks.bare_trials", *map(str, (prepared, REAL_MODEL, trials, epochs, width))]
    with output.open("w") as file:
        return start_command(command, env=project_environment(), stdout=file)


def bare_trials(output: Path) -> list[Timed]:
    return [Timed(REAL_MODEL, *each) for each in json.loads(output.read_text())]


def epochs_lasting(seconds: float, prepared: Path) -> int:
    """Timed on a second trial, which has nothing to compile or import."""
    output = prepared.with_name("timing.json")
    run_alone(partial(start_bare, output, prepared, 2, TIMED_EPOCHS, width=1))
    return max(1, round(seconds * TIMED_EPOCHS / span(bare_trials(output)[1:])))


def _period(timed: list[Timed]) -> tuple[float, float]:
    return min(trial.start for trial in timed), max(trial.end for trial in timed)


def span(timed: list[Timed]) -> float:
    start, end = _period(timed)
    return end - start


def _core_seconds(timed: list[Timed]) -> float:
    return sum(trial.spent["core_seconds"] for trial in timed)


def measure_throughput(prepared: Path, trials: int, epochs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        project, output = Path(folder), Path(folder, "bare.json")
        bare = Side(partial(start_bare, output, prepared, trials, epochs))
        swept = Side(partial(start_sweep, project, prepared, {REAL_MODEL: {}}, trials, epochs))
        run_in_turns([bare, swept])
        theirs, ours = bare_trials(output), timed_trials(project)
    return {
        "bare_seconds": bare.seconds(),
        "sweep_seconds": swept.seconds(),
        "ratio_with_start_up": bare.seconds() / swept.seconds(),
        "ratio_first_to_last_trial": bare.seconds(*_period(theirs)) / swept.seconds(*_period(ours)),
        "seconds_to_the_first_trial": swept.seconds(until=_period(ours)[0]),
        # The trials do the same work, so a ratio off 1 is Ray's threads in a worker, and what Ray does to the caches.
        "ratio_of_core_seconds": _core_seconds(theirs) / _core_seconds(ours),
    }


def measure_cost(prepared: Path, trials: int) -> dict[str, float]:
    seconds, timed = sweep(prepared, TRIVIAL_VARIANT, trials, 1)
    return {
        "seconds_a_trial_with_start_up": seconds / trials,
        "seconds_a_trial_first_to_last": span(timed) / trials,
    }


def shares(timed: list[Timed]) -> dict[str, dict[str, float]]:
    """Validation is the model's own work on other images, so it is shown apart."""
    figures = {}
    for model in dict.fromkeys(trial.model for trial in timed):
        step, validation = (
            statistics.median(trial.share(part) for trial in timed if trial.model == model)
            for part in ("step_seconds", "validation_seconds")
        )
        figures[model] = {"step": step, "validation": validation, "outside": 1 - step - validation}
    return figures


def show(title: str, figures: dict[str, float]) -> None:
    print(
        f"{title}: " + ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in figures.items()), flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4, help=f"of {REAL_MODEL}, for the throughput")
    parser.add_argument("--epochs", type=int, help="of each of those; by default as many as take a minute")
    parser.add_argument("--counts", type=int, nargs="*", default=[50, 500], help="of trivial trials")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    hardware = f"{torch.cpu.get_capabilities().get('cpu_name')}, {os.cpu_count()} cores, torch {torch.__version__}"
    print(hardware, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        real, tiny = Path(scratch, "real"), Path(scratch, "tiny")
        for folder, limit in ((real, {}), (tiny, {"train": 20, "val": 20})):
            settings = DataSettings.model_validate({"name": "mnist-5k", "limit": limit})
            prepare(load_source(settings), settings, folder)
        epochs = arguments.epochs or epochs_lasting(60, real)
        sweep_figures = measure_throughput(real, arguments.trials, epochs)
        show(f"Throughput, {arguments.trials} trials of {epochs} epochs", sweep_figures)
        # The others have the quickest step, and the largest checkpoint.
        by_model = shares(sweep(real, {"cnn": {}}, 1, 3, f"model={REAL_MODEL},cnn,capsnet")[1])
        for model, figures in by_model.items():
            show(f"Shares of a trial of {model}", figures)
        costs = {}
        for count in arguments.counts:
            costs[count] = measure_cost(tiny, count)
            show(f"{count} trivial trials", costs[count])
    if arguments.json:
        figures_by_kind = {"hardware": hardware, "throughput": sweep_figures, "shares": by_model, "cost": costs}
        arguments.json.write_text(json.dumps(figures_by_kind, indent=1))


if __name__ == "__main__":
    main()
