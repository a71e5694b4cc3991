"""`settle`, several data sets and a training-size curve, through real DVC, Ray and MLflow."""

import csv
import signal

import numpy as np
import pytest

from tests.support.evaluating import ONLY_ACCURACY, blotches
from tests.support.project import Project, clean_environment, make_project
from tests.support.puppets import all_runs, client_of

pytestmark = pytest.mark.slow

CNN = {"model": "cnn", "options": {"channels": [8, 8], "head": "flatten"}}
PARAMS = {
    "data": {"limit": {"train": 600, "val": 100}},
    "task": {},
    "train": {"seeds": [0, 1], "recipe": {"epochs": 2, "learning_rate": 0.01, "precision": "float32"}},
    "ablations": {},
    "evaluate": ONLY_ACCURACY,
}


@pytest.fixture
def project(tmp_path):
    yield (project := make_project(tmp_path / "project"))
    project.close()


def rows(project, file, **wanted):
    with (project.root / "results" / file).open(encoding="utf-8") as opened:
        return [row for row in csv.DictReader(opened) if wanted.items() <= row.items()]


def test_settle_decides_after_a_kill_and_a_fresh_clone_gives_the_same_table(project, tmp_path):
    slow = {"variant": "cnn", "settings": {"slow": {"recipe.learning_rate": 0.0004}, "bystander": {"recipe.epochs": 1}}}
    project.write_params(
        PARAMS
        | {"train": PARAMS["train"] | {"variants": {"cnn": CNN}}, "ablations": {"rate": slow}}
        | {"evaluate": ONLY_ACCURACY | {"comparisons": {"rate": {"variants": "rate/slow", "baseline": "cnn"}}}}
    )
    assert "Run `dvc repro` first" in project.run("capsmodels", "settle", succeeds=False)
    assert "run capsmodels settle" in project.run("dvc", "repro")
    assert [row["verdict"] for row in rows(project, "comparisons.csv", section="planned")] == ["undecided"]
    unplanned = rows(project, "comparisons.csv", section="ablation-rate")

    assert "Going on to 5 seeds: 6 trials" in project.run("capsmodels", "settle", "--dry-run")
    assert "The budget does not reach to 5 seeds" in project.run("capsmodels", "settle", "--budget=0")
    assert "settled" not in project.params and len(list(project.store)) == 6

    command = project.start("capsmodels", "settle")
    command.wait_for(lambda: "epoch 1/2" in command.output, "an added seed trains")
    command.signal_group(signal.SIGKILL)
    project.close()
    output = project.run("capsmodels", "settle")
    assert "is unfinished" in output and "is lower with 5 seeds" in output
    assert project.params["settled"] == [
        {"comparison": "rate", "setting": "rate/slow", "seeds": 5, "looks": [2, 5, 10]}
    ]
    assert len(list(project.store)) == 12 and rows(project, "comparisons.csv", section="ablation-rate") == unplanned

    project.commit()
    project.run("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone", clean_environment())
    try:
        clone.run("dvc", "repro")
    finally:
        clone.close()
    assert rows(clone, "comparisons.csv") == rows(project, "comparisons.csv")


def test_adding_a_colour_data_set_retrains_nothing_and_gives_a_table_and_curves(project):
    colour = blotches(list("abc"), (3, 20, 20), each=100).train
    np.savez(project.root / "colour.npz", images=colour.images, labels=colour.labels)
    sizes = {"variant": "cnn", "grid": {"recipe.training_images": [20, None]}}
    alone = PARAMS | {"train": PARAMS["train"] | {"variants": {"cnn": CNN}}, "ablations": {"size": sizes}}
    project.write_params(alone)
    project.run("dvc", "repro")
    files = sorted(path for path in (project.root / "results").rglob("*") if "studies" not in path.parts)
    curve, keys = rows(project, "tables/training-size.csv"), set(project.store)
    assert [row["Training images"] for row in curve] == ["20", "600"]

    project.write_params(
        alone | {"datasets": {"digits": {}, "colour": {"data": {"name": "npz", "path": "colour.npz"}}}}
    )
    assert "dataset=digits seed=0: epoch" not in project.run("dvc", "repro")
    assert len(set(project.store) - keys) == 4 and rows(project, "tables/digits/training-size.csv") == curve
    (row,) = rows(project, "tables/datasets.csv")
    assert row["digits"] == curve[1]["Test accuracy (%)"] and float(row["colour"]) > 50
    assert "Not needed by params.yaml: 0 bytes" in project.run("capsmodels", "trials", "list")
    sweep = "capsmodels", "sweep", "--variant=cnn", "recipe.epochs=2", "--dry-run"
    assert "one of: digits, colour" in project.run(*sweep, succeeds=False)
    assert "2 trials, 2 already finished" in project.run(*sweep, "--dataset=colour")
    assert "digits+colour on digits, cnn: +0.00" in project.run("capsmodels", "compare")

    client = client_of(project)
    ranked = client.search_runs([all_runs(client)[0].info.experiment_id], "tags.`ablation.size` != ''")
    assert sorted((run.data.params["data.name"], run.data.tags["ablation.size"]) for run in ranked) == sorted(
        [(name, f"training_images={size}") for name in ("mnist-5k", "npz") for size in ("20", "null")] * 2
    )

    project.write_params(alone)
    project.run("dvc", "repro")
    assert sorted(path for path in (project.root / "results").rglob("*") if "studies" not in path.parts) == files
