"""The examples of docs/extending.md, in a project's `plugins/`."""

import re
import sys
from argparse import Namespace
from pathlib import Path

import pytest

import capsmodels
from capsmodels.checks import doctor
from capsmodels.cli import commands
from capsmodels.errors import UserError
from pipeline.report.sections import build_sections
from pipeline.report.writing import render_page
from pipeline.store.code import model_code
from pipeline.study.settings import load_study
from tests.support.evaluating import evaluated
from tests.support.plugins import DOCS, documented
from tests.support.trials import bars


def test_the_examples_train_and_evaluate(plugins):
    plugins.write(**documented())
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / "extending.md").read_text("utf-8"), re.DOTALL)
    slow = ("adversarial", "affine", "equivariance", "cost")
    quick = "evaluate:\n" + "".join(f"  {name}: {{enabled: false}}\n" for name in slow)
    blocks[1] = blocks[1].removeprefix("ablations:\n")
    settings = "".join(blocks).replace("evaluate:\n", quick)
    Path("params.yaml").write_text(settings.replace("train:\n", "train:\n  seeds: 0\n  recipe: {epochs: 1}\n"))

    evaluation = evaluated(Path("outputs"), load_study(), bars(train=8, val=3))
    cold, warm = (group.best.record.history for group in evaluation.ablations[0].groups)
    assert cold != warm
    assert len({str(group.best.record.history) for group in evaluation.ablations[1].groups}) == 4
    capsmodels.check_routing("longest_vote")
    assert all(0 <= trial.answers["noise"].metrics["accuracy"] <= 1 for trial in evaluation.trials)
    assert evaluation.settings["evaluate"]["noise"]["sigma"] == 0.5
    assert evaluation.settings["task"]["options"] == {"darkest": 0.5}
    assert "question-noise" in [section.name for section in build_sections(evaluation)]
    assert "bars (dimmed)" in render_page(evaluation, [], {})


@pytest.mark.parametrize(
    "name, option", [("tanh_squash", {"squash": "tanh"}), ("above_average", {"prune_rule": "above_average"})]
)
def test_an_edit_to_a_squash_or_a_rule_makes_only_its_own_trials_stale(plugins, name, option):
    def codes(source):
        plugins.write(**{name: source})
        return [model_code("orthcaps_s", capsmodels.resolve_options("orthcaps_s", **own)) for own in (option, {})]

    before, after = codes(documented()[name]), codes(documented()[name].replace("dim=-1", "p=1, dim=-1"))
    assert before[0] != after[0] and before[1] == after[1]


def test_the_doctor_checks_the_routings_of_a_project(plugins, monkeypatch, capsys):
    plugins.write(wrong=documented()["longest_vote"].replace("dim=1)", "dim=2)"))
    plugins.forget()
    Path("dvc.yaml").touch()
    monkeypatch.setattr(doctor, "_cases", lambda: [("cnn", {"channels": [2]})])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit):
        commands.doctor(Namespace(address=None, plugin=[], json=False))
    assert "'longest_vote' is wrong" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("placed", documented()["dimmed"], "plugins/placed.py: .*'placed' is taken"),
        ("affine", documented()["noise"], "plugins/affine.py: .*'affine' is taken"),
        ("mine", "import torch\n1 / 0", "plugins/mine.py, line 2: ZeroDivisionError"),
    ],
    ids=["a task's name", "a question's name", "an error"],
)
def test_a_plugin_that_cannot_be_loaded_is_named(plugins, name, source, message):
    with pytest.raises(UserError, match=message):
        plugins.write(**{name: source})
