"""Signals, many bands and measurements keep their values and their shape."""

import numpy as np
import pytest
import torch

import capsmodels
from capsmodels.errors import UserError
from pipeline.evaluation.exports import export_results
from pipeline.report.writing import write_report
from pipeline.study.evaluation import check_against_data, with_study_facts
from pipeline.tasks import TaskSettings, build_task
from tests.support.evaluating import FEW_IMAGES, TINY, evaluated, tiny_study
from tests.support.preparing import prepared
from tests.support.related import write_table
from tests.support.trials import study_of

RANDOM, LABELS = np.random.default_rng(0), np.arange(50) % 2
# As alike as GunPoint's series: one smooth rise, and a little noise.
SERIES = (np.tanh((np.arange(150) - 70) / 9) + RANDOM.normal(0, 0.01, (50, 150))).astype(np.float32)
ARRAYS = {
    "signals": (SERIES, (1, 1, 150)),
    "three leads": (RANDOM.integers(-2000, 2000, (50, 3, 90), np.int16), (3, 1, 90)),
    "103 bands": (RANDOM.integers(0, 8000, (50, 103, 5, 5), np.uint16), (103, 5, 5)),
    "decibels": (RANDOM.normal(-40, 12, (50, 20, 70)).astype(np.float32), (1, 20, 70)),
    "temperatures": (RANDOM.normal(30, 2, (50, 8, 8)).astype(np.float32), (1, 8, 8)),
}
PLUGIN = """
import numpy as np
from pipeline.data.source import TRAIN, Source

def load(settings):
    arrays = np.load(settings.location)
    return Source(arrays["x"], arrays["y"], ["0", "1"], np.full(50, TRAIN))
"""


@pytest.fixture
def read(tmp_path):
    def prepare(values, name="npz", **settings):
        np.savez(tmp_path / "a.npz", x=values, y=LABELS)
        return prepared(tmp_path / "out", name, tmp_path / "a.npz", **settings)

    return prepare


@pytest.mark.parametrize("source", ["npz", "own"])
@pytest.mark.parametrize("name", ARRAYS)
def test_every_value_is_kept_and_no_row_is_taken_for_a_copy(name, source, read, plugins):
    plugins.write(own=PLUGIN)
    values, shape = ARRAYS[name]
    data = read(values, source)
    stored = np.concatenate([split.images for split in (data.train, data.val, data.test)])
    assert data.input_shape == shape and data.test.details.groups is None
    assert sorted(stored.reshape(50, -1).tolist()) == sorted(values.reshape(50, -1).tolist())
    pixels = build_task(TaskSettings(), data).bind_split(data.train).pixels(torch.arange(len(data.train)))
    assert np.allclose(torch.std_mean(pixels, (0, 2, 3), correction=0), [data.std, data.mean], atol=1e-5)


def test_a_table_of_signals(tmp_path):
    columns = {str(step): SERIES[:, step] for step in range(150)} | {"label": LABELS}
    data = prepared(tmp_path / "out", "csv", write_table(tmp_path / "t.csv", columns))
    assert {row.tobytes() for row in data.train.images} < {row.tobytes() for row in SERIES}


def test_identical_rows_stay_in_one_split(read):
    data = read(np.concatenate([SERIES[:24], SERIES[:24], SERIES[24:26]]))
    trained, tested = ({row.tobytes() for row in split.images} for split in (data.train, data.test))
    assert "48 images are copies" in data.warnings[1] and trained.isdisjoint(tested)


def test_the_settings_settle_what_the_arrays_leave_open(read):
    fractions = RANDOM.random((50, 12, 100), np.float32)
    assert read(fractions, layout="NCL").input_shape == (12, 1, 100)
    assert read(fractions, layout="NHW").input_shape == (1, 28, 64)
    assert read(fractions, layout="NHW", kind="values").input_shape == (1, 12, 100)
    assert read(ARRAYS["decibels"][0], kind="pictures").train.images.dtype == np.uint8


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (RANDOM.random((50, 12, 100)), {}, r"could be NHW .* or NCL .*`data\.layout`"),
        (SERIES, {"layout": "NCHW"}, r"data\.layout is NCHW"),
        (SERIES, {"kind": "pictures"}, r"data\.kind: pictures have 1 or 3 channels"),
        (SERIES, {"image_size": 28}, r"data\.image_size: it is for pictures"),
        (np.zeros((50, 28, 28, 3), np.uint8), {"name": "own"}, r"looks like NHWC.*data\.layout"),
        (np.where(np.arange(50)[:, None] == 7, np.nan, SERIES), {}, r"x\[7\]: it holds NaN"),
    ],
)
def test_refusals(values, settings, message, read, plugins):
    plugins.write(own=PLUGIN)
    with pytest.raises(UserError, match=message):
        read(values, **settings)


def test_a_study_asks_no_question_about_pictures_and_its_models_take_the_values(read, tmp_path):
    data = read(SERIES * 100)
    study = tiny_study({"cnn": TINY["cnn"], "capsules": TINY["orthcaps_s"]}, [0], evaluate=FEW_IMAGES)
    evaluation = evaluated(tmp_path, study, data)
    assert evaluation.questions == ["accuracy", "cost", "reconstruction", "redundancy", "routing"]
    export_results([evaluation], tmp_path / "train", tmp_path, lambda _, model: with_study_facts(study, data, model))
    write_report([evaluation], tmp_path)
    trial = evaluation.variants[0].trials[0]
    found = capsmodels.evaluate(tmp_path / "models/cnn.safetensors", (data.test.images[:, 0, 0], data.test.labels))
    assert np.allclose(found.scores, trial.answers["accuracy"].arrays["scores"], atol=1e-6)
    assert trial.record.recipe["augment"]["shift"] == 2

    with pytest.raises(UserError, match=r"task\.name: 'placed' is for pictures"):
        build_task(TaskSettings(name="placed"), data)
    planned = {"comparisons": {"a": {"variants": "cnn", "baseline": "capsnet", "measure": "attacked_accuracy"}}}
    with pytest.raises(UserError, match=r"evaluate\.comparisons\.a: attacked_accuracy is for pictures"):
        check_against_data(study_of({"cnn": {}, "capsnet": {}}, evaluate=planned).evaluate, data)
