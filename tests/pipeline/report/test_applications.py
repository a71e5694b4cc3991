"""Signals, baselines and tuning, from the settings to the report."""

import csv

import numpy as np
import pytest
from markupsafe import escape

import capsmodels
from capsmodels.errors import UserError
from pipeline.report.sections import build_sections, tuning
from pipeline.report.writing import opening_findings, write_report
from pipeline.study.evaluation import check_against_data
from pipeline.study.plan import plan_study, trial_code
from tests.support.evaluating import FEW_IMAGES, TINY, blotches, evaluated, tiny_study
from tests.support.plugins import documented
from tests.support.preparing import prepared
from tests.support.signals import bursts

CLASSES = ["a", "b", "c"]


def signals(folder, **settings):
    values, labels = bursts(90)
    np.savez(folder / "a.npz", x=values, y=labels, patient=np.arange(90) // 6)
    return prepared(folder / "prepared", "npz", folder / "a.npz", **settings)


def test_signals_are_cross_validated_by_patient_and_drawn_as_lines(tmp_path):
    data = signals(tmp_path, folds=3)
    patients = [set(data.test.details.groups[fold.rows[split]]) for fold in data.folds[:1] for split in fold.rows]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 15
    found = evaluated(tmp_path, tiny_study(TINY, [0]), data)
    sections, page = write_report([found], tmp_path / "results")
    drawn = [chart for each in sections for chart in each.charts]
    of_inputs = [chart for chart in drawn if chart.name.startswith(("mistakes", "dimensions-", "reconstructions"))]
    assert len(of_inputs) >= 4 and all(
        each.figure.axes[0].lines and not each.figure.axes[0].images for each in of_inputs
    )
    for chart in drawn:
        title = chart.figure.get_label()
        assert title and not chart.figure.axes[0].get_title("left")
        assert f"<h3>{escape(title)}</h3>" in page.read_text("utf-8")


def test_a_resnet_and_a_plain_module_each_take_one_line(plugins, tmp_path):
    pytest.importorskip("timm")
    plugins.write(my_net=documented()["my_net"])
    study = tiny_study({"resnet18": {}, "my_net": {"options": {"width": 4}}, "orthcaps_s": TINY["orthcaps_s"]}, [0])
    write_report([evaluated(tmp_path, study, blotches(CLASSES))], tmp_path / "results")
    with (tmp_path / "results/tables/variants.csv").open(encoding="utf-8") as file:
        assert [row["Model"] for row in csv.DictReader(file)] == ["resnet18", "my_net", "orthcaps_s"]
    assert "plugins/my_net.py" in trial_code(plan_study(study)["train"].settings[1])
    assert "my_net" not in capsmodels.list_models()


def test_a_plain_module_may_not_hide_behind_a_built_in_name(plugins):
    with pytest.raises(UserError, match=r"plugins/cnn\.py.*that name is taken"):
        plugins.write(cnn=documented()["my_net"])


def test_only_the_named_questions_are_asked(tmp_path):
    study = tiny_study({"cnn": TINY["cnn"]}, [0], evaluate=FEW_IMAGES | {"only": "affine"})
    assert set(evaluated(tmp_path, study, blotches(CLASSES)).trials[0].answers) == {"accuracy", "affine"}
    with pytest.raises(UserError, match=r"evaluate\.only: affine is for pictures"):
        check_against_data(study.evaluate, signals(tmp_path))


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        ({"only": ["afine"]}, "Did you mean 'affine'"),
        ({"only": ["affine"], "affine": {"enabled": False}}, "Remove one of the two"),
        (
            {"only": [], "comparisons": {"a": {"variants": "cnn", "baseline": "capsnet", "measure": "pose_r2"}}},
            "`equivariance` in `evaluate.only`",
        ),
    ],
)
def test_a_list_of_questions_that_cannot_hold_is_refused(evaluate, message):
    with pytest.raises(ValueError, match=message):
        tiny_study(TINY, [0], evaluate=evaluate)


def test_the_tuning_table_shows_who_had_no_search_and_a_winner_that_was_edited(tmp_path):
    search = {"space": {"recipe.learning_rate": ["1e-3..1e-1:log"]}, "samples": 9, "finished": 3, "epochs": 12}
    rates = {"kept": 0.01, "edited": 0.02}
    variants = {
        name: TINY["cnn"] | {"searches": [search | {"winner": {"recipe.learning_rate": rate}, "val_score": 0.5}]}
        for name, rate in rates.items()
    }
    study = tiny_study(variants | {"capsnet": TINY["capsnet"]}, [0], evaluate={"only": []})
    (section,) = tuning.build(evaluated(tmp_path, study, blotches(CLASSES)))
    kept, edited, without = (list(map(str, row)) for row in section.tables[0].rows)
    assert kept == ["kept", "learning_rate: 1e-3..1e-1:log", "9", "3", "12", "learning_rate = 0.01", "50.00"]
    assert "trained other values" in edited[5] and without == ["capsnet", "not applicable: it had no search"]


def test_where_seeds_differ_each_answer_and_table_gives_its_own(tmp_path):
    ablations = {"width": {"variant": "cnn", "seeds": [0, 1, 2], "grid": {"options.dense": [[24], [8]]}}}
    variants = {name: TINY[name] for name in ("cnn", "capsnet")}
    study = tiny_study(variants, [0, 1], ablations=ablations, evaluate={"only": []})
    sections = build_sections(evaluated(tmp_path, study, blotches(CLASSES)))
    assert {finding.evidence.rpartition(", ")[2] for finding in opening_findings(sections)} == {"2 seeds", "3 seeds"}
    tables = [table for each in sections if each.name != "provenance" for table in each.tables]
    assert [table.name for table in tables if "Seeds" not in table.columns and "seed" not in table.caption] == []
