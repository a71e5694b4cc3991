"""The smoke study through real DVC, Ray and MLflow, in a folder with an awkward name and a very long TMPDIR."""

import json
import re
import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from pipeline.records import read_records
from tests.support.project import make_project
from tests.support.puppets import all_runs, assert_one_whole_run_a_trial, client_of


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    base = tmp_path_factory.mktemp("repro")
    project = make_project(base / "mon étude n°1")
    (long := base / ("long" * 30)).mkdir()
    project.environment["TMPDIR"] = str(long)
    try:
        project.run("dvc", "repro")
        yield project
    finally:
        project.close()


@pytest.fixture
def copy(finished, tmp_path):
    """The finished project, moved."""
    project = make_project(tmp_path / "moved", source=finished.root)
    shutil.rmtree(project.root)
    shutil.copytree(finished.root, project.root, symlinks=True)
    project.commit()
    yield project
    project.close()


def trial_runs(project):
    return {run.data.tags["trial_key"]: run for run in all_runs(client_of(project)) if "trial_key" in run.data.tags}


def test_it_leaves_results_and_nothing_stray(finished):
    assert finished.commands[-1].output.count("Running stage") >= 6
    assert "results/report.html" in finished.commands[-1].output
    assert "ray.init" not in finished.commands[-1].output and "INFO" not in finished.commands[-1].output
    assert finished.processes() == []
    metrics = json.loads((finished.root / "results/metrics.json").read_text())
    for variant in finished.params["train"]["variants"]:
        assert metrics[variant]["test_accuracy"]["n"] == 2
        assert (finished.root / f"results/models/{variant}.safetensors").exists()
    assert metrics["capsnet"]["test_accuracy"]["mean"] > 0.5
    assert finished.run("git", "status", "--porcelain").split() == ["??", "dvc.lock"]


def test_each_trial_is_one_run_with_its_test_score_and_weights(finished):
    assert_one_whole_run_a_trial(finished)
    folders = [finished.root / "outputs/train", *finished.root.glob("outputs/ablations/*/")]
    keys = [record.key for folder in folders for record in read_records(folder)]
    runs, commit = trial_runs(finished), finished.run("git", "rev-parse", "HEAD").strip()
    assert len(keys) > len(set(keys)), "the ablations share their baseline with train"
    assert runs.keys() == set(keys)
    for run in runs.values():
        assert 0 < run.data.metrics["test_accuracy"] <= 1
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert "weights.safetensors" in [file.path for file in client_of(finished).list_artifacts(run.info.run_id)]
    best = sorted(run.data.tags["variant"] for run in runs.values() if "model_uri" in run.data.tags)
    assert best == sorted(finished.params["train"]["variants"])


def test_a_lower_threshold_keeps_fewer_capsules(finished):
    off, usual, low = (record.history[-1] for record in read_records(finished.root / "outputs/ablations/pruning"))
    assert off.get("capsules_kept", 1) > usual["capsules_kept"] > low["capsules_kept"]


def test_a_second_repro_runs_nothing_wherever_it_is_set_to_run(copy):
    copy.write_params(copy.params | {"execution": {"cpus_per_trial": 2, "max_concurrent": 1}})
    assert re.findall(r"Running stage '(.*)'", copy.run("dvc", "repro")) == ["plan", "archive"]


def test_every_file_that_it_writes_is_an_output_or_history(finished):
    with Repo(str(finished.root)) as repo:
        declared = [Path(output.fs_path) for output in repo.index.outs] + [finished.root / "results/studies"]
    written = [path for top in ("outputs", "results") for path in (finished.root / top).rglob("*") if path.is_file()]
    assert [path for path in written if not any(map(path.is_relative_to, declared))] == []


def test_the_study_is_kept_under_its_name_and_its_run_has_the_report(finished):
    kept, client = finished.root / "results/studies/mnist-5k", client_of(finished)
    assert (kept / "report.html").read_bytes() == (finished.root / "results/report.html").read_bytes()
    assert {run.data.tags["study"] for run in trial_runs(finished).values()} == {"mnist-5k"}
    (run,) = [run for run in all_runs(client) if run.info.run_name == "study mnist-5k"]
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["report.html"]


def test_one_start_of_ray_trains_and_measures_the_whole_study(finished):
    stages = next(each.output for each in finished.commands if "Running stage" in each.output).split("Running stage ")
    assert [stage.split()[0] for stage in stages if "epoch 1/1" in stage] == ["'train':"]
    assert finished.starts_of_ray() == {"train": 1}
    assert "63 measurements, 54 already made, 9 to make" in "".join(stages), "only the timings are left"
