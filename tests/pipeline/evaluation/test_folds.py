import csv
from dataclasses import fields

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import capsmodels
from pipeline.evaluation.exports import export_results
from pipeline.records import TrialRecord, by_seed, read_records, weights_path
from pipeline.study.ranking import ranking
from tests.support.evaluating import TINY, evaluated, tiny_study
from tests.support.pictures import write_views
from tests.support.preparing import prepared


def test_each_image_is_scored_once_a_seed_by_the_model_that_never_saw_it(tmp_path):
    write_views(tmp_path / "views")
    data = prepared(tmp_path / "prepared", "eth80", tmp_path / "views", folds=3)
    evaluation = evaluated(tmp_path, tiny_study({"cnn": TINY["cnn"]}, [0, 1]), data)
    export_results([evaluation], tmp_path / "train", tmp_path)
    records, (group,) = read_records(tmp_path / "train"), evaluation.variants
    assert (len(records), [trial.record.name for trial in group.trials]) == (6, ["cnn seed=0", "cnn seed=1"])
    assert list(ranking(records).columns[3].cells) == ["2"]

    with (tmp_path / "predictions/cnn.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({(row["file"], row["seed"]) for row in rows}) == len(rows) == 80
    for record in records:
        fold, model = data.fold(record.fold), capsmodels.load_model(weights_path(tmp_path / "train", record.key))
        own = [row for row in rows if (row["seed"], row["fold"]) == (str(record.seed), str(record.fold))]
        expected = model(torch.from_numpy(fold.test.images) / 255)[:, 1].tolist()
        assert [float(row["score_cup"]) for row in own] == pytest.approx(expected, abs=1e-5)
        assert {row["object"] for row in own}.isdisjoint(fold.train.details.columns["object"])
        assert model.input_mean.flatten().tolist() == pytest.approx(fold.mean)

    first, answer = rows[:40], group.trials[0].answers["accuracy"]
    assert answer.metrics["accuracy"] == np.mean([row["label"] == row["predicted"] for row in first])
    area = roc_auc_score([row["label"] == "cup" for row in first], [float(row["score_cup"]) for row in first])
    assert answer.metrics["auc"] == pytest.approx(area)
    assert sum(count for count, _, _ in answer.details["reliability"]) == 40
    assert "mistakes" in group.best.answers["accuracy"].details and "3 folds" in evaluation.data["warnings"][0]


def test_a_history_lasts_as_long_as_its_longest_fold():
    blank = dict.fromkeys(field.name for field in fields(TrialRecord)) | {"name": "", "kept": False}
    blank |= dict.fromkeys(("val_accuracy", "core_seconds", "images_per_second"), 1)
    folds = [
        TrialRecord(
            **blank | {"fold": fold, "history": [{"epoch": 1 + n, "val_accuracy": v} for n, v in enumerate(own)]}
        )
        for fold, own in ((1, [0.25, 0.5, 1]), (2, [0.75]))
    ]
    assert [tuple(row.values()) for row in by_seed(folds)[0].history] == [(1, 0.5), (2, 0.625), (3, 0.875)]
