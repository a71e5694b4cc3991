import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import torch

import capsmodels
from pipeline import paths
from pipeline.data.settings import DataSettings
from pipeline.store.folders import Locks, State, TrialStore
from pipeline.tracking.database import open_database
from pipeline.tracking.runs import REQUIREMENTS, Runs
from pipeline.tracking.tracker import Tracker, log_evaluation
from pipeline.tracking.views import EXPERIMENTS, route_to_curves
from tests.support.plugins import documented
from tests.support.trials import PROVENANCE, TINY_OPTIONS, a_trial, stored

KEY = a_trial().key


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_ROOT", str(tmp_path_factory.mktemp("empty")))
        open_database()
        return paths.mlflow_database()


@pytest.fixture
def store(tmp_path, monkeypatch, empty_database):
    root = tmp_path / "étude 100% n°1"
    root.mkdir()
    monkeypatch.setenv("DVC_ROOT", str(root))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    shutil.copy(empty_database, paths.mlflow_database())
    return TrialStore(paths.trial_store())


def runs_of(store):
    return Runs(store, "capsmodels")


def test_syncing_at_any_point_and_any_number_of_times_gives_one_whole_run(store):
    for epochs, running, status in [
        (1, True, "RUNNING"),
        (2, False, "KILLED"),
        (1, True, "RUNNING"),
        (3, False, "FINISHED"),
    ]:
        stored(store, a_trial(), epochs)
        runs = runs_of(store)
        assert runs.sync(KEY, running) == runs.sync(KEY, running)
        assert runs.find(KEY).info.status == status
    run = runs.find(KEY)
    curve = runs.client.get_metric_history(run.info.run_id, "train_loss")
    assert sorted((point.step, point.value) for point in curve) == [(1, 1), (2, 1 / 2), (3, 1 / 3)]
    assert len(runs.client.search_runs([runs.experiment_id])) == 2
    assert {"model": "cnn", "options.dense": "[4]", "recipe.augment.shift": "2"}.items() <= run.data.params.items()
    tags = {"mlflow.source.git.commit": "c0ffee", "data_hash": "d47a", "hardware.device": "cpu", "precision": "float32"}
    assert tags.items() <= run.data.tags.items()


@pytest.mark.parametrize(("state", "status"), [(State.FAILED, "FAILED"), (State.STOPPED, "KILLED")])
def test_a_trial_without_a_result_never_shows_as_finished(store, state, status):
    stored(store, a_trial(), 1).end(state, "why")
    runs = runs_of(store)
    run = runs.client.get_run(runs.sync(KEY))
    assert (run.info.status, run.data.tags["state"], run.data.tags["cause"]) == (status, state, "why")


@pytest.mark.parametrize(("study", "seeds"), [("first", [0]), ("second", [1]), ("from version 0.1", [0, 1])])
def test_the_ui_opens_on_the_trials_of_the_study(store, study, seeds):
    runs = runs_of(store)
    for seed, name in enumerate(["first", "second"]):
        stored(store, a_trial(seed), 3).write_note("study", {"name": name})
        runs.sync(a_trial(seed).key)
    route = urlsplit(route_to_curves(open_database(), "capsmodels", study))
    [key] = parse_qs(route.query)["viewStateShareKey"]
    view = json.loads(runs.client.get_experiment(runs.experiment_id).tags[f"mlflow.sharedViewState.{key}"])
    shown = runs.client.search_runs([runs.experiment_id], view["searchFilter"], order_by=[view["orderByKey"]])
    assert route.path == f"experiments/{runs.experiment_id}/runs"
    assert [run.info.run_name for run in shown] == [f"cnn seed={seed}" for seed in seeds]
    assert route_to_curves(open_database(), "not yet made", study) == EXPERIMENTS


def test_train_claims_a_trial_that_an_ablation_ran_first(store):
    runs = runs_of(store)
    for stage, name in [("ablate@x", "cnn θ=0.7 seed=0"), ("train", "cnn seed=0"), ("sweep", "other")]:
        stored(store, a_trial(name=name), 3, stage=stage)
        run_id = runs.sync(KEY)
    assert runs.find(KEY).info.run_name == "cnn seed=0"
    assert runs.client.get_parent_run(run_id).info.run_name == "train"


def test_runs_left_by_a_killed_stage_are_closed_by_any_later_stage(store):
    stored(store, a_trial(), 1)
    runs = runs_of(store)
    Tracker(store, "capsmodels", [], pytest.fail).update(KEY)
    runs.set_stage_status("train", "RUNNING")
    runs.sync(KEY, running=True)
    with Tracker(store, "capsmodels", ["sweep"], pytest.fail):
        pass
    statuses = {run.info.run_name: run.info.status for run in runs.client.search_runs([runs.experiment_id])}
    assert statuses == {"train": "KILLED", "cnn seed=0": "KILLED", "sweep": "FINISHED"}
    assert list(store.root.glob("unsent/*")) == []


def test_the_runs_of_a_stage_that_is_still_alive_are_left_open(store):
    stored(store, a_trial(), 1)
    runs = runs_of(store)
    with Locks(store) as other_run:
        other_run.announce(["train"])
        other_run.claim(KEY)
        Tracker(store, "capsmodels", [], pytest.fail).update(KEY)
        runs.set_stage_status("train", "RUNNING")
        runs.sync(KEY, running=True)
        with Tracker(store, "capsmodels", ["sweep"], pytest.fail):
            pass
    statuses = {run.info.run_name: run.info.status for run in runs.client.search_runs([runs.experiment_id])}
    assert statuses == {"train": "RUNNING", "cnn seed=0": "RUNNING", "sweep": "FINISHED"}


def test_mlflow_is_left_alone_until_there_is_news_or_its_database_is_gone(store):
    stored(store, a_trial(), 3)
    with Tracker(store, "capsmodels", ["train"], pytest.fail) as first:
        first.update(KEY)
    with Tracker(store, "capsmodels", ["train"], pytest.fail) as second:
        assert second.run_id(KEY) == runs_of(store).find(KEY).info.run_id
    assert second.runs is None
    assert Tracker(store, "another experiment", [], pytest.fail).run_id(KEY) is None
    paths.mlflow_database().unlink()
    assert Tracker(store, "capsmodels", [], pytest.fail).run_id(KEY) is None


def test_evaluating_twice_doubles_nothing(store):
    stored(store, a_trial(), 3)
    metrics = {KEY: {"test_accuracy": 0.9, "pgd@ε=0.1": 0.5, "undefined": float("nan")}, a_trial(1).key: {"x": 1.0}}
    run_ids = log_evaluation(store, "capsmodels", metrics, "mine")
    assert log_evaluation(store, "capsmodels", metrics, "mine") == run_ids and list(run_ids) == [KEY]
    client = runs_of(store).client
    assert [point.value for point in client.get_metric_history(run_ids[KEY], "test_accuracy")] == [0.9]
    assert client.get_run(run_ids[KEY]).data.metrics["pgd_ε_0.1"] == 0.5
    log_evaluation(store, "capsmodels", metrics, "renamed")
    assert client.get_run(run_ids[KEY]).data.tags["study"] == "renamed"


def test_a_run_shows_uncommitted_code(store):
    origin = PROVENANCE | {"commit": "c0ffee+uncommitted", "version": "0.2.0+5d1f"}
    store[KEY].describe(asdict(a_trial()), "train", origin)
    stored(store, a_trial(), 3)
    tags = runs_of(store).client.get_run(runs_of(store).sync(KEY)).data.tags
    assert (tags["uncommitted_code"], tags["capsmodels_version"]) == ("true", "0.2.0+5d1f")


def test_a_finished_run_gains_its_data_and_follows_its_ablations(store):
    folder, runs = stored(store, a_trial(), 3), runs_of(store)
    runs.sync(KEY)
    settings = DataSettings(limit={"train": 9}, class_names={"a (1)?": "b"}).model_dump(mode="json")
    folder.write_note("data", {"name": "digits", "hash": "d47a", "sizes": {"train": 9}, "settings": settings})
    folder.write_note("tags", {"ablation.pruning": "θ=0.7"})
    runs.sync(KEY), runs.sync(KEY)
    (run,) = runs.client.search_runs([runs.experiment_id], "tags.`ablation.pruning` != '' and datasets.name = 'digits'")
    assert (run.data.params["data.name"], run.data.params["data.limit.train"]) == ("mnist-5k", "9")
    assert [each.dataset.digest for each in run.inputs.dataset_inputs] == ["d47a"]
    folder.write_note("tags", {"ablation.pruning": None})
    assert "ablation.pruning" not in runs.client.get_run(runs.sync(KEY)).data.tags


def test_a_moved_project_serves_its_weights_and_its_registered_model(store, tmp_path, monkeypatch):
    model = capsmodels.create_model("orthcaps_s", **TINY_OPTIONS["orthcaps_s"]).eval()
    folder = stored(store, a_trial(), 3, capsmodels.model_to_bytes(model))
    folder.write_note("serving", {"name": "θ=0.7", "input_shape": [1, 28, 28], "classes": 10})
    runs = runs_of(store)
    run_id = runs.sync(KEY)
    runs.sync(KEY)
    assert [each.name for each in runs.client.search_logged_models([runs.experiment_id])] == ["θ=0_7-seed0"]

    copies = list(paths.mlflow_artifacts().rglob("weights.safetensors"))
    assert len(copies) == 2 and all(copy.samefile(folder.weights) for copy in copies)

    moved = paths.project_root().rename(tmp_path / "déplacé ici")
    monkeypatch.setenv("DVC_ROOT", str(moved))
    runs = runs_of(TrialStore(paths.trial_store()))
    weights = runs.client.download_artifacts(run_id, "weights.safetensors", str(tmp_path))
    assert Path(weights).read_bytes() == capsmodels.model_to_bytes(model)

    images = torch.rand(3, 1, 28, 28)
    np.save(tmp_path / "images.npy", images.numpy())
    script = """
import sys, mlflow, numpy
mlflow.register_model(sys.argv[1], "best")
numpy.save("scores.npy", mlflow.pyfunc.load_model("models:/best/1").predict(numpy.load("images.npy")))
assert "mlartifacts" in sys.modules["capsmodels"].__file__, "it must not need the library installed"
"""
    command = [sys.executable, "-c", script, runs.find(KEY).data.tags["model_uri"]]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"MLFLOW_TRACKING_URI": open_database()}, check=True)
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "scores.npy")), model(images).detach())


def test_a_run_filled_in_later_has_the_times_of_its_trial(store):
    folder = stored(store, a_trial(), 3)
    folder.log.write_text("2001-09-09T01:46:40.000+00:00 started\n")
    os.utime(folder.log, (0, 1_000_000_060))
    runs = runs_of(store)
    info = runs.client.get_run(runs.sync(KEY)).info
    assert (info.start_time, info.end_time) == (1_000_000_000_000, 1_000_000_060_000)


def test_a_logged_model_requires_all_that_loading_it_imports():
    code = """
import importlib.metadata as found, sys, numpy, torch._dynamo
before = set(sys.modules)
import capsmodels
capsmodels.create_model("orthcaps_s", pretrained="mnist")(torch.rand(1, 1, 28, 28))
owners = found.packages_distributions()
print(*{owner for name in sys.modules.keys() - before for owner in owners.get(name, [])})
"""
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).lower().replace("_", "-").split()
    assert "safetensors" in imported and set(imported) <= {"capsmodels", *REQUIREMENTS}


def test_names_that_mlflow_refuses_as_keys_are_values(store):
    trial = a_trial()
    recipe, task = trial.recipe | {"class_weights": {"HER2+": 2}}, trial.task | {"options": {"by": {"a/../b": 1}}}
    stored(store, trial := replace(trial, recipe=recipe, task=task), 3)
    run = runs_of(store).client.get_run(runs_of(store).sync(trial.key))
    assert (run.info.status, run.data.params["recipe.class_weights"]) == ("FINISHED", '{"HER2+": 2}')


def test_a_filter_for_a_variant_finds_no_other_setting(store):
    runs = runs_of(store)
    for seed, stage in enumerate(["train", "ablate@x", "sweep"]):
        stored(store, a_trial(seed), 3, stage=stage)
        runs.sync(a_trial(seed).key)
    found = [runs.client.search_runs([runs.experiment_id], f"tags.{tag} = 'cnn'") for tag in ("variant", "based_on")]
    assert [sorted(run.data.tags["stage"] for run in each) for each in found] == [["train"], ["ablate@x", "sweep"]]


def serve(store, trial, accuracy=0.5):
    stored(store, trial, 3).write_note("serving", {"name": "cnn", "input_shape": [1, 28, 28], "classes": 10})
    runs_of(store).sync(trial.key)
    return log_evaluation(store, "capsmodels", {trial.key: {"test_accuracy": accuracy}}, "mine")[trial.key]


def test_logged_models_can_be_ranked(store):
    run_ids, runs = [serve(store, a_trial(seed), score) for seed, score in enumerate([0.7, 0.9, 0.8])], runs_of(store)
    order = [{"field_name": "metrics.test_accuracy", "ascending": False}]
    found = runs.client.search_logged_models([runs.experiment_id], "params.model = 'cnn'", order_by=order)
    assert [each.params["seed"] for each in found] == ["1", "2", "0"]
    assert len(runs.client.get_metric_history(run_ids[0], "test_accuracy")) == 1


def test_a_logged_model_requires_what_its_backbone_and_its_plugins_import(store, plugins):
    plugins.write(tiny_caps="import yaml\n" + documented()["tiny_caps"])
    options = capsmodels.resolve_options("cnn", backbone="test_resnet", backbone_weights="random")
    for trial, package in (
        (replace(a_trial(), options=options), "timm"),
        (replace(a_trial(), model="tiny_caps", options=capsmodels.resolve_options("tiny_caps")), "PyYAML"),
    ):
        serve(store, trial)
        lists = [file.read_text() for file in paths.mlflow_artifacts().rglob("requirements.txt")]
        assert sum(f"\n{package}==" in text for text in lists) == 1
