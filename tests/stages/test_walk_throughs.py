"""The commands of the walk-throughs, as written: on a few generated images, and on real signals."""

import csv
import re

import numpy as np
import pytest

from capsmodels.common.settings import dotted
from pipeline.records import read_records
from pipeline.settings.reading import read_yaml
from tests.support.pictures import write_views
from tests.support.project import REPOSITORY, Project, clean_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(tmp_path):
    """Runs a page's commands in one shell, and checks that every file it promises is there."""
    (tmp_path / "work").mkdir()
    user = Project(tmp_path / "work", clean_environment())

    def run(page, project, predictions="predictions"):
        text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
        output = user.run("bash", "-ec", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)))
        results = user.root / project / "results"
        promised = re.findall(r"`([\w/.-]+\.\w+)`", "".join(re.findall(r"^\| `.*", text, re.MULTILINE)))
        assert len(promised) > 3 and [name for name in promised if not (results / name).exists()] == []
        with (results / predictions / "cnn.csv").open(encoding="utf-8") as file:
            return output, list(csv.DictReader(file))

    yield run
    user.close()


def test_from_arrays_to_a_table_with_auc(follow, tmp_path):
    random, labels, arrays = np.random.default_rng(0), np.arange(16)[:, None] % 2, {}
    for split in ("train", "val", "test"):
        arrays |= {f"{split}_images": random.integers(0, 256, (16, 28, 28), np.uint8), f"{split}_labels": labels}
    np.savez(tmp_path / "work/pneumoniamnist.npz", **arrays)
    output, rows = follow("walk-through-arrays.md", "xrays")
    assert re.search("AUC.*Macro F1.*Sensitivity.*Specificity", output) and "Sensitivity (pneumonia)" in output
    assert (len(rows), {row["label"] for row in rows}) == (3 * 16, {"normal", "pneumonia"})


def test_from_a_table_to_cross_validated_accuracy_by_viewpoint(follow, tmp_path):
    write_views(tmp_path / "work/eth80")
    output, rows = follow("walk-through-views.md", "views")
    assert re.search(r"^45,20,.*\n90,20,", output, re.MULTILINE)
    assert len({row["file"] for row in rows}) == len(rows) == 40
    assert len({(row["object"], row["fold"]) for row in rows}) == 10 and {row["fold"] for row in rows} == set("12345")


def test_from_signals_to_a_table_in_which_each_winner_of_each_data_set_is_trained(follow, tmp_path):
    _, rows = follow("walk-through-signals.md", "signals", "predictions/GunPoint")
    project = tmp_path / "work/signals"
    assert len(rows) == 5 * 150 and np.mean([row["label"] == row["predicted"] for row in rows]) > 0.8
    own_options = {"orthcaps_s": "options.alpha", "capsnet": "options.iterations", "cnn": "options.head"}
    tuned, records = read_yaml(project / "params.yaml")["datasets"], read_records(project / "outputs/train")
    assert len(records) == 2 * 3 * 5
    for record in records:
        (search,) = tuned[record.dataset]["variants"][record.group]["searches"]
        assert search["samples"] == 6 and list(search["space"]) == ["recipe.learning_rate", own_options[record.group]]
        assert dotted({"options": record.options, "recipe": record.recipe}).items() >= search["winner"].items()
        if record.seed == 0:
            assert record.val_score == pytest.approx(search["val_score"], abs=1e-6)
    with (project / "results/tables/tuning.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert len(table) == 6 and all(
        "learning_rate = " in row["Winner"] and "other" not in row["Winner"] for row in table
    )
