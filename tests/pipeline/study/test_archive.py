import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from capsmodels import statistics
from capsmodels.cli.main import parse_arguments
from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cli import compare
from pipeline.evaluation.results import write_evaluation
from pipeline.study import archive
from tests.support.evaluating import ONLY_ACCURACY, TINY, blotches, evaluated, tiny_study
from tests.support.trials import study_of


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-kind://")  # The runs have their own tests.
    paths.PARAMS.touch()


def finish(name, seeds=(0, 1), data_hash="abc", **recipe):
    study = tiny_study({"cnn": TINY["cnn"] | {"recipe": recipe}}, list(seeds), name=name, evaluate=ONLY_ACCURACY)
    evaluation = evaluated(paths.TRAINED.parent, study, replace(blotches(list("abcd"), each=40), hash=data_hash))
    write_evaluation(paths.EVALUATION, evaluation)
    paths.RESULTS.mkdir(exist_ok=True)
    (paths.RESULTS / "report.html").write_text(f"{name} {seeds} {recipe}")
    archive.archive_study(study.execution.experiment)
    return evaluation


def reports():
    return sorted((folder / "report.html").read_text() for folder in archive.finished().values())


def test_a_study_replaces_its_namesake_only_if_it_has_all_its_trials():
    finish("a", seeds=[0])
    finish("a", seeds=[0, 1])
    assert reports() == ["a [0, 1] {}"]
    finish("a", seeds=[0, 1], epochs=1)
    shutil.rmtree("outputs")
    assert reports() == ["a [0, 1] {'epochs': 1}", "a [0, 1] {}"]
    assert (paths.FINISHED / "a/report.html").read_text() == "a [0, 1] {'epochs': 1}"


def test_the_users_own_files_outlive_a_rerun():
    folder = paths.FINISHED / "a"
    finish("a", seeds=[0])
    (folder / "drafts").mkdir()
    (folder / "drafts/notes.md").write_text("mine")
    finish("a", seeds=[0, 1])
    assert reports() == ["a [0, 1] {}"] and (folder / "drafts/notes.md").read_text() == "mine"
    (folder / "report.html").write_text("annotated")
    finish("a", seeds=[0, 1])
    assert reports() == ["a [0, 1] {}", "annotated"] and (folder / "drafts/notes.md").read_text() == "mine"


def test_studies_on_the_same_images_are_judged_and_others_are_only_listed(capsys):
    good, bad = finish("good", epochs=6), finish("untrained", learning_rate=1e-9)
    finish("elsewhere", data_hash="other")
    archive.archive_sweep("a sweep", [trial.record for trial in good.trials])
    capsys.readouterr()
    compare.run(parse_arguments(["compare"]))
    shown = capsys.readouterr().out
    gap = 100 * (bad.variants[0].mean("accuracy", "accuracy") - good.variants[0].mean("accuracy", "accuracy"))
    assert gap < -30 and f"untrained, cnn: {gap:+.2f} (" in shown
    assert "elsewhere was tested on other images" in shown and re.search(r"a sweep .* not scored", shown)
    with pytest.raises(UserError, match="Did you mean 'good'"):
        compare.run(parse_arguments(["compare", "god"]))


def test_compare_writes_its_table_and_shows_the_settings_that_differ(capsys):
    first, second = finish("first", epochs=6), finish("a_b", seeds=[0, 1, 2], learning_rate=1e-9)
    capsys.readouterr()
    command = ["compare", "first", "a_b", "--csv", "out/t.csv", "--latex", "t.tex"]
    compare.run(parse_arguments(command))
    differing = [line.split(None, 1) for line in capsys.readouterr().out.partition("that differ:\n")[2].splitlines()]
    assert {key: " ".join(values.split()) for key, values in differing[1:]} == {
        "train.seeds": "[0, 1] [0, 1, 2]",
        "train.variants.cnn.recipe.epochs": "6 2",
        "train.variants.cnn.recipe.learning_rate": "0.01 1e-09",
    }
    row = list(csv.DictReader(Path("out/t.csv").read_text().splitlines()))[1]
    (found,) = statistics.compare([each.variants[0].stacked("accuracy", "correct")[:2] for each in (first, second)])
    ends = [float(row[f"Difference (points){end}"]) / 100 for end in ("", ", low", ", high")]
    assert ends == pytest.approx([found.difference, found.low, found.high])
    assert r"a\_b & blotches & cnn & 3 &" in Path("t.tex").read_text()
    with pytest.raises(UserError, match=r"t\.csv exists.*--force"):
        compare.run(parse_arguments(command))
    compare.run(parse_arguments([*command, "--force"]))


def test_the_plugins_and_what_they_import_are_kept_with_the_study(plugins):
    Path("own_helper.py").write_text("# mine")
    plugins.write(mine="import own_helper")
    finish("a", seeds=[0])
    assert (paths.FINISHED / "a/plugins/mine.py").read_text() == "import own_helper"
    assert (paths.FINISHED / "a/own_helper.py").read_text() == "# mine"


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ({}, "mnist-5k"),
        ({"name": "folder", "path": "~/my scans/"}, "my scans"),
        ({"name": "csv", "path": "a/b.CSV"}, "b"),
    ],
)
def test_a_study_is_named_after_its_data(data, name):
    assert study_of(data=data).name == name


@pytest.mark.parametrize("name", ["../up", "it's", ".hidden"])
def test_a_name_that_is_no_folders_is_refused(name):
    with pytest.raises(UserError, match=r"name: .* names a folder"):
        study_of(name=name)


def test_the_experiment_of_the_environment_yields_to_the_setting(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    assert [study_of(**own).execution.experiment for own in ({}, {"execution": {"experiment": "own"}})] == [
        "team",
        "own",
    ]


def test_a_study_that_is_not_kept_yet_is_kept_and_one_that_is_stays_untouched(capsys):
    finish("a")
    shutil.rmtree(paths.FINISHED)  # As after `dvc pull`.
    for is_kept_now in (True, False):
        capsys.readouterr()
        archive.archive_study("capsmodels")
        assert ("Kept as" in capsys.readouterr().out) == is_kept_now and list(archive.finished()) == ["a"]


def test_a_link_into_the_cache_is_kept_as_its_content(tmp_path):
    (cached := tmp_path / "cached").write_text("weights")
    (paths.RESULTS / "models").mkdir(parents=True)
    (paths.RESULTS / "models/cnn.safetensors").symlink_to(cached)
    finish("a")
    cached.unlink()
    assert (paths.FINISHED / "a/models/cnn.safetensors").read_text() == "weights"


def test_an_experiment_in_a_copy_is_kept_in_the_project_beside_its_study(tmp_path, monkeypatch):
    finish("a")
    (copy := tmp_path / "copy").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(copy), patch.setenv("DVC_ROOT", str(tmp_path)), patch.setenv("DVC_EXP_NAME", "short-run")
        paths.PARAMS.touch()
        finish("a", epochs=1)
    shutil.rmtree(copy)
    assert list(archive.finished()) == ["a", "a.short-run"]
