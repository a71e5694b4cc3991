"""What Ray, the trial store and MLflow cost: `python -m benchmarks.orchestration [--json FILE]`.

Each measure runs the real sweep command, two trials at a time, in a new temporary project on mnist-5k. Run it on a
quiet machine.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline import paths
from pipeline.data.prepared import load_prepared
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.datasets import load_source
from pipeline.store.folders import TrialStore
from pipeline.tasks import TaskSettings
from pipeline.training.settings import Recipe
from pipeline.training.step import tune_process
from pipeline.training.trainer import Trainer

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


def sweep(prepared: Path, variants: dict[str, Any], seeds: int, epochs: int, *axes: str) -> tuple[float, list[Timed]]:
    """The seconds of the whole command, and its trials."""
    train = {"seeds": list(range(seeds)), "recipe": {"precision": "float32"}, "variants": variants}
    command = [sys.executable, "-m", "pipeline.sweep", "--variant", next(iter(variants)), "--prepared", str(prepared)]
    with tempfile.TemporaryDirectory() as project:
        Path(project, paths.PARAMS).write_text(json.dumps({"train": train, "execution": {"max_concurrent": WIDTH}}))
        started = time.perf_counter()
        subprocess.run(
            [*command, f"recipe.epochs={epochs}", *axes],
            cwd=project,
            env=project_environment(),
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return time.perf_counter() - started, timed_trials(Path(project))


def timed_trials(project: Path) -> list[Timed]:
    store = TrialStore(project / ".trials")
    return [_timed(store, key) for key in store]


def _timed(store: TrialStore, key: str) -> Timed:
    description, result, period = store[key].note("description"), store[key].note("result"), store[key].logged_period()
    assert description and result and period
    return Timed(description["trial"]["model"], *period, result["spent"])


def train_bare(prepared: Path, seed: int, epochs: int) -> Timed:
    """The same trial with no Ray, checkpoint or tracking."""
    tune_process(1)
    recipe = Recipe(epochs=epochs, precision="float32")
    trainer = Trainer(REAL_MODEL, {}, recipe, TaskSettings(), seed, load_prepared(prepared), torch.device("cpu"))
    started = time.time()
    while not trainer.finished:
        trainer.run_epoch()
    return Timed(REAL_MODEL, started, time.time(), dict(trainer.spent))


def epochs_lasting(seconds: float, prepared: Path) -> int:
    """Timed on a second trial, which has nothing to compile or import."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        _, timed = pool.map(train_bare, [prepared] * 2, range(2), (1, TIMED_EPOCHS))
    return max(1, round(seconds * TIMED_EPOCHS / _span([timed])))


def _span(timed: list[Timed]) -> float:
    return max(trial.end for trial in timed) - min(trial.start for trial in timed)


def _core_seconds(timed: list[Timed]) -> float:
    return sum(trial.spent["core_seconds"] for trial in timed)


def measure_throughput(prepared: Path, trials: int, epochs: int) -> tuple[dict[str, float], list[Timed]]:
    started = time.perf_counter()
    with ProcessPoolExecutor(WIDTH, multiprocessing.get_context("spawn")) as pool:
        bare = list(pool.map(train_bare, [prepared] * trials, range(trials), [epochs] * trials))
    bare_seconds = time.perf_counter() - started
    seconds, timed = sweep(prepared, {REAL_MODEL: {}}, trials, epochs)
    figures = {
        "bare_seconds": bare_seconds,
        "sweep_seconds": seconds,
        "ratio_with_start_up": bare_seconds / seconds,
        "ratio_first_to_last_trial": _span(bare) / _span(timed),
        # The trials do the same work, so a ratio off 1 is the machine's drift, or what Ray does to the caches.
        "ratio_of_core_seconds": _core_seconds(bare) / _core_seconds(timed),
    }
    return figures, timed


def measure_cost(prepared: Path, trials: int) -> dict[str, float]:
    seconds, timed = sweep(prepared, TRIVIAL_VARIANT, trials, 1)
    return {
        "seconds_a_trial_with_start_up": seconds / trials,
        "seconds_a_trial_first_to_last": _span(timed) / trials,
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
        sweep_figures, timed = measure_throughput(real, arguments.trials, epochs)
        show(f"Throughput, {arguments.trials} trials of {epochs} epochs", sweep_figures)
        # The quickest step, and the largest checkpoint.
        by_model = shares(timed + sweep(real, {"cnn": {}}, 1, 3, "model=cnn,capsnet")[1])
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
