"""An edit to our own code makes stale whatever uses it, and nothing else."""

import sys
from functools import cache

import pytest

import capsmodels
from capsmodels.common.installed import installed_files
from capsmodels.training.recipe import Recipe
from pipeline.extensions import QUESTIONS
from pipeline.store import code, edits
from pipeline.study.measurements import question_inputs
from pipeline.study.plan import plan_study, trial_code
from pipeline.training.building import build_trainer
from tests.support.models import TINY_OPTIONS
from tests.support.plugins import documented
from tests.support.project import REPOSITORY
from tests.support.trials import bars, study_of
from tools import golden

TRIALS = {"capsnet", "orthcaps_s", "cnn", "tiny_caps"}
NEW_LINE = ("\n\n\n", "\nEDITED = 1\n\n\n")


def keys():
    study = study_of({name: {} for name in TRIALS})
    return {each.variant: each.key for each in plan_study(study)["train"].trials(bars())} | question_inputs(study)


@pytest.fixture
def edit(monkeypatch):
    """Changes the copy of the code that keys are made from. Whatever is edited in this checkout counts as recorded."""
    monkeypatch.setitem(installed_files(), edits.RECORD, recorded())

    def change(file, old, new):
        text = installed_files()[file].decode()
        assert old in text
        monkeypatch.setitem(installed_files(), file, text.replace(old, new, 1).encode())
        forget()

    forget()
    yield change
    monkeypatch.undo()
    forget()


recorded = cache(lambda: edits.record_text().encode())


def forget():
    for cached in (edits.edited_files, code.read_sources):
        cached.cache_clear()


@pytest.mark.parametrize(
    ("file", "change", "trials", "questions"),
    [
        ("capsmodels/models/capsnet.py", NEW_LINE, {"capsnet"}, set()),
        ("capsmodels/models/orthcaps.py", NEW_LINE, {"orthcaps_s", "cnn"}, set()),  # The control is sized by it.
        ("capsmodels/training/optimisation.py", NEW_LINE, TRIALS, None),
        ("capsmodels/reference/squash.py", NEW_LINE, TRIALS, None),
        ("capsmodels/kernels/c/dynamic.c", ("= 0", "= 1"), TRIALS, None),
        ("pipeline/tasks.py", NEW_LINE, TRIALS, None),
        ("pipeline/evaluation/questions/corruption.py", NEW_LINE, set(), {"corruption"}),
        ("pipeline/evaluation/subject.py", NEW_LINE, set(), set(QUESTIONS.names())),
        ("capsmodels/analysis/plotting.py", NEW_LINE, set(), set()),
        ("pipeline/report/charts.py", NEW_LINE, set(), set()),
        ("capsmodels/models/base.py", ("expects a torch.Tensor", "takes a tensor"), set(), set()),
        ("capsmodels/models/capsnet.py", ('"""', '# Why.\r\n\n"""Reworded. '), set(), set()),
        ("capsmodels/kernels/c/dynamic.c", ("\n", "\n\n  // Why.\n"), set(), set()),
    ],
)
def test_what_an_edit_makes_stale(plugins, edit, file, change, trials, questions):
    plugins.write(tiny_caps=documented()["tiny_caps"])
    before = keys()
    edit(file, *change)
    stale = {name for name, key in keys().items() if key != before[name]}
    assert stale & TRIALS == trials and questions in (None, stale - TRIALS)


def test_an_edit_that_is_recorded_as_moving_no_number_makes_nothing_stale(plugins, edit, monkeypatch):
    plugins.write(tiny_caps=documented()["tiny_caps"])
    before = keys()
    edit("capsmodels/training/trainer.py", *NEW_LINE)
    monkeypatch.setitem(installed_files(), edits.RECORD, edits.record_text().encode())
    forget()
    assert keys() == before


def files_run_by(work):
    ran = set()
    sys.setprofile(
        lambda frame, event, _: (
            event == "call" and frame.f_code.co_name != "<module>" and ran.add(frame.f_code.co_filename)
        )
    )
    try:
        work()
    finally:
        sys.setprofile(None)
    return {name for name in edits.job_files() if str(REPOSITORY / name) in ran}


@pytest.fixture
def all_edited(monkeypatch):
    monkeypatch.setattr(code, "edited_files", lambda: dict.fromkeys(edits.job_files(), "edited"))


@pytest.mark.parametrize(("model", "options"), golden.MODEL_CASES)
def test_every_file_that_runs_in_a_trial_is_watched(all_edited, model, options):
    recipe = {"epochs": 1, "precision": "float32", "optimiser": "muon"}
    study = study_of({"own": {"model": model, "options": TINY_OPTIONS[model] | options, "recipe": recipe}})
    (trial,) = plan_study(study)["train"].settings

    def train():
        trainer = build_trainer(
            model, trial.options, Recipe(**recipe, batch_size=6), study.task, 0, bars(6, 3), golden.CPU
        )
        trainer.run_epoch()
        trainer.best_model()

    ran = files_run_by(train)
    assert "capsmodels/training/step.py" in ran and ran - trial_code(trial).keys() == set()


@pytest.mark.parametrize("question", QUESTIONS.names())
def test_every_file_that_runs_in_a_measurement_is_watched(all_edited, question):
    watched = question_inputs(study_of())[question]["code"]
    watched |= code.edits_under("capsmodels.storage.pretrained")  # The case makes its model with it.
    watched |= code.model_code("orthcaps_s", capsmodels.resolve_options("orthcaps_s"))
    ran = files_run_by(lambda: golden.of_question(question))
    assert f"pipeline/evaluation/questions/{question}.py" in ran and ran - watched.keys() == set()
