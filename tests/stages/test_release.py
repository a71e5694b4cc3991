"""What the releases really wrote, under today's code."""

import shutil

import pytest

import capsmodels
from capsmodels.cli.template import lay_out
from pipeline.data.prepared import load_prepared
from pipeline.evaluation.results import read_evaluation, read_evaluations
from pipeline.records import read_records, weights_path
from pipeline.report.sections import build_sections
from pipeline.store.folders import State
from pipeline.store.keys import Catalogue
from pipeline.study.plan import plan_study
from pipeline.study.settings import load_study
from tests.support.project import Project, clean_environment
from tests.support.puppets import all_runs, assert_one_whole_run_a_trial, client_of
from tests.support.release import INTERRUPTED, unpack_released_project

MOVED = ("params.yaml", "dvc.lock", ".trials", "outputs", "mlflow.db", "mlartifacts")


@pytest.fixture
def project(tmp_path, request):
    project = Project(unpack_released_project(tmp_path / "my study", request.param), clean_environment())
    project.run("git", "init", "--quiet")
    yield project
    project.close()


def run_ids(project):
    return {
        run.data.tags["trial_key"]: run.info.run_id
        for run in all_runs(client_of(project))
        if "trial_key" in run.data.tags
    }


def accuracies(project):
    evaluation = read_evaluation(project.root / "outputs/evaluation")
    return {
        trial.record.key: [
            trial.answers[name].metrics["accuracy"] for name in ("accuracy", "noise") if name in trial.answers
        ]
        for trial in evaluation.trials
    }


@pytest.mark.parametrize("project", ["0.1"], indirect=True)
def test_the_files_of_the_first_open(project):
    outputs = project.root / "outputs"
    assert len(load_prepared(outputs / "prepared").test) == 21
    for record in read_records(outputs / "train"):
        assert project.store[record.key].verified_result(pytest.fail)["history"] == record.history
        assert capsmodels.load_model(weights_path(outputs / "train", record.key)).class_names == ["0", "1", "2"]
    assert len(accuracies(project)) == 3
    interrupted = project.store[INTERRUPTED]
    assert (interrupted.state, len(interrupted.history)) == (State.INTERRUPTED, 3) and interrupted.load_checkpoint()
    assert run_ids(project).keys() == set(project.store)


@pytest.mark.parametrize("project", ["0.2"], indirect=True)
def test_the_evaluation_and_records_of_the_second_open_as_one_data_set_with_no_looks(project):
    (evaluation,) = read_evaluations(project.root / "outputs/evaluation")
    assert (evaluation.dataset, evaluation.settings["evaluate"]["looks"], evaluation.settings["settled"]) == (
        "",
        [],
        [],
    )
    records = read_records(project.root / "outputs/train")
    assert records == [trial.record for group in evaluation.variants for trial in group.trials]
    assert {(record.dataset, record.version) for record in records} == {("", None)}


@pytest.mark.parametrize("project", ["b69de88"], indirect=True)
def test_the_third_opens_and_its_trials_are_still_those_of_its_study(project):
    outputs, catalogue = project.root / "outputs", Catalogue(project.store)
    (evaluation,), records = read_evaluations(outputs / "evaluation"), read_records(outputs / "train")
    assert records == [trial.record for trial in evaluation.trials] and {each.card_seconds for each in records} == {
        None
    }
    assert "routing" in {section.name for section in build_sections(evaluation)}
    planned = plan_study(load_study(project.root / "params.yaml"))["train"].trials(load_prepared(outputs / "prepared"))
    assert [catalogue.locate(trial).key for trial in planned] == [record.key for record in records]


def keep_and_repro(project, kept):
    """Nothing is trained, no score moves, and no run is lost or doubled."""
    runs, scores = run_ids(project), accuracies(project)
    assert "Kept 0 trials" in project.run("capsmodels", "trials", "keep", "--yes")
    assert f"Kept {kept} trials" in project.run("capsmodels", "trials", "keep", "--yes", "--any-version")
    output = project.run("dvc", "repro")
    assert "0 to train" in output and "to train" not in output.replace(" 0 to train", "")
    assert run_ids(project) == runs and accuracies(project) == scores
    assert_one_whole_run_a_trial(project)
    assert (
        f"{len(scores)} of {len(scores)} trials were trained by other"
        in (project.root / "results/report.html").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("project", ["0.2"], indirect=True)
def test_a_project_of_the_second_goes_on_after_upgrade_and_keep(project):
    (notes := project.root / "results/studies/digits/notes.md").write_text("mine")
    assert "Run `capsmodels upgrade`" in project.run("dvc", "repro", succeeds=False)
    project.run("capsmodels", "upgrade")
    keep_and_repro(project, 5)
    assert notes.read_text() == "mine"
    assert project.run("capsmodels", "compare").count("tiny_caps") >= 2


@pytest.mark.slow
@pytest.mark.parametrize("project", ["0.1"], indirect=True)
@pytest.mark.parametrize("has_store", [True, False], ids=["with its store", "as pulled"])
def test_a_project_of_the_first_goes_on_in_a_new_one(project, has_store):
    assert "Make a new one" in project.run("capsmodels", "trials", "list", succeeds=False)
    old = project.root.rename(project.root.with_name("old"))
    lay_out(project.root)
    for name in MOVED:
        (old / name).rename(project.root / name)
    for own in ("evaluation/questions/noise.py", "datasets/few_digits.py"):
        shutil.move(old / "pipeline" / own, project.root / "plugins")
    source = project.root / "plugins/few_digits.py"
    assert "few_digits.py, line 7" in project.run("capsmodels", "trials", "list", succeeds=False)
    source.write_text(source.read_text().replace("pipeline.datasets", "pipeline.sources"))  # As the changelog says.
    if not has_store:
        shutil.rmtree(project.store.root)
    keep_and_repro(project, 4 if has_store else 3)
    if has_store:
        command = project.start("capsmodels", "sweep", "--variant=orthcaps_s", "--seeds=0", "recipe.epochs=400")
        command.wait_for(lambda: "epoch 4/400" in command.output, "the interrupted trial goes on")
        assert "epoch 1/400" not in command.output
