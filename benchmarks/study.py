"""What a whole study costs beyond its jobs: `python -m benchmarks.study MEASURE`. Run it on a quiet machine.

slots        the share of the time that 8 logical slots are busy, in the default study's shape with trials that sleep
evaluation   evaluating one more trial, against the first evaluation of 200
repro        `dvc repro` of the params.yaml of an earlier commit, against that commit
default      `dvc repro` of today's params.yaml, against an earlier commit with its own
predictions  the memory that writing a file of predictions takes, with 1,000 classes and with one and three seeds
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.against_commit import unpack_commit
from benchmarks.default_study import start_repro
from benchmarks.memory import peak_megabytes
from benchmarks.orchestration import project_environment, span, timed_trials
from benchmarks.turns import Side, run_in_turns
from capsmodels.cli.template import lay_out
from pipeline import paths
from pipeline.evaluation.exports import write_predictions
from pipeline.evaluation.question import Answer
from pipeline.evaluation.results import EvaluatedStudy, EvaluatedTrial, Group, Images
from pipeline.extensions import QUESTIONS
from pipeline.settings.reading import read_yaml
from pipeline.study.plan import plan_study
from pipeline.study.settings import load_study

ROOT = Path(__file__).parents[1]
SLOTS = 8
# About what a trial of the default study takes on one core. The others take the last.
SECONDS = {"capsnet": 48, "orthcaps_d": 48, "other": 16}
SECONDS_AN_EPOCH = 4
SLEEPER = f"""
import time
from dataclasses import dataclass

import capsmodels
from capsmodels.models.cnn import CNN


@capsmodels.register_model("sleeper")
class Sleeper(CNN):
    @dataclass(frozen=True)
    class Options(CNN.Options):
        channels: tuple[int, ...] = (2,)
        standing_for: str = ""

    def loss(self, *batch):
        time.sleep({SECONDS_AN_EPOCH} * self.training)
        return super().loss(*batch)
"""


def run_stage(project: Path, stage: str, params: dict[str, Any], **environment: str) -> float:
    (project / paths.PARAMS).write_text(json.dumps(params))
    command, started = [sys.executable, "-m", f"stages.{stage}"], time.perf_counter()
    subprocess.run(command, cwd=project, env=project_environment() | environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure_slots(project: Path) -> str:
    def sleeping(trial: Any) -> dict[str, Any]:
        epochs = SECONDS.get(trial.model, SECONDS["other"]) // SECONDS_AN_EPOCH
        return {"model": "sleeper", "options": {"standing_for": trial.inputs}, "recipe": {"epochs": epochs}}

    plans = plan_study(load_study(ROOT / paths.PARAMS))
    train = plans.pop("train")
    params = {
        "data": {"limit": {"train": 20, "val": 20, "test": 20}},
        "train": {"seeds": train.seeds, "variants": {trial.group: sleeping(trial) for trial in train.settings}},
        "ablations": {
            stage.partition("@")[2]: {
                "variant": plan.settings[0].variant,
                "seeds": plan.seeds,
                "settings": {trial.group: sleeping(trial) for trial in plan.settings},
            }
            for stage, plan in plans.items()
        },
    }
    lay_out(project)
    (project / paths.PLUGINS / "sleeper.py").write_text(SLEEPER)
    unasked = {name: {"enabled": False} for name in QUESTIONS.names() if name != "accuracy"}
    (project / paths.PARAMS).write_text(json.dumps(params | {"task": {}, "evaluate": unasked}))
    start_repro(project, RAY_OVERRIDE_RESOURCES=json.dumps({"CPU": SLOTS})).wait()
    trials = timed_trials(project)
    busy = sum(trial.end - trial.start for trial in trials) / SLOTS / span(trials)
    return f"{len(trials)} trials in {span(trials):.0f} s: {SLOTS} slots were busy {busy:.0%} of the time"


def measure_evaluation(project: Path, trials: int) -> str:
    """The smoke study's `orthcaps_s` and questions. A larger model would make the ratio smaller."""
    params: dict[str, Any] = read_yaml(ROOT / "studies/smoke.yaml") | {"ablations": {}}
    params["data"]["limit"] = {"train": 64, "val": 64}
    params["train"]["variants"] = {"orthcaps_s": params["train"]["variants"]["orthcaps_s"]}
    run_stage(project, "prepare", params)
    seconds = []
    for seeds in (trials, trials + 1):
        params["train"]["seeds"] = list(range(seeds))
        run_stage(project, "train", params)
        seconds.append(run_stage(project, "evaluate", params))
    first, again = seconds
    return f"Evaluating {trials} trials took {first:.0f} s, and one more {again:.1f} s: {again / first:.1%} of that"


def measure_repro(scratch: Path, commit: str, same_params: bool) -> str:
    """Both sides are committed code in a new folder, and each compiles its own kernels."""
    params, sides = subprocess.check_output(["git", "show", f"{commit}:{paths.PARAMS}"], cwd=ROOT), list[Side]()
    for revision, turn_seconds in (("HEAD", 2), (commit, 3)):
        (project := scratch / str(len(sides))).mkdir()
        unpack_commit(revision, project)
        subprocess.run(["git", "init", "--quiet", project], check=True)
        if same_params:
            (project / paths.PARAMS).write_bytes(params)
        own = {"PYTHONPATH": str(project), "XDG_CACHE_HOME": f"{project}-cache"}
        sides.append(Side(partial(start_repro, project, **own), turn_seconds))
    run_in_turns(sides)
    ours, theirs = (side.seconds() for side in sides)
    return f"`dvc repro` took {ours:.0f} s, and {theirs:.0f} s at {commit}: {theirs / ours:.2f}×"


def measure_predictions(path: Path, images: int = 10_000, classes: int = 1000) -> Iterator[str]:
    """Every seed has the same scores, so that only the writing can raise the peak."""
    scores = np.random.default_rng(0).random((images, classes), np.float32)
    answers = {"accuracy": Answer(arrays={"scores": scores, "labels": scores.argmax(1), "predicted": scores.argmax(1)})}
    files = Images([f"image {row}" for row in range(images)])
    evaluation = EvaluatedStudy({}, {"class_names": list(map(str, range(classes)))}, "", [], [], [], files)
    record: Any = SimpleNamespace(seed=0)
    before = peak_megabytes()
    for seeds in (1, 3):
        write_predictions(path, evaluation, Group("model", [EvaluatedTrial(record, answers)] * seeds))
        grown = peak_megabytes() - before
        yield f"A file of {path.stat().st_size / 1e6:.0f} MB raised the peak memory by {grown:.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["slots", "evaluation", "repro", "default", "predictions"])
    parser.add_argument("--trials", type=int, default=200, help="for the evaluation")
    parser.add_argument("--commit", default="041e877", help="for repro and default; by default version 0.1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.measure == "slots":
            print(measure_slots(Path(scratch)))
        elif arguments.measure == "evaluation":
            print(measure_evaluation(Path(scratch), arguments.trials))
        elif arguments.measure == "predictions":
            print(*measure_predictions(Path(scratch, "predictions.csv")), sep="\n")
        else:
            print(measure_repro(Path(scratch), arguments.commit, arguments.measure == "repro"))


if __name__ == "__main__":
    main()
