"""The studies that have no record yet, cut to a few steps: each must give every comparison that it plans."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from evidence.study_record import read_record, record_file, write_record
from pipeline.study.settings import load_study
from tests.support.evaluating import FEW_IMAGES, blotches, evaluated

STUDIES = Path(__file__).parents[2] / "studies"
UNRECORDED = {
    path: load_study(path)
    for path in sorted(STUDIES.glob("*.yaml"))
    if not record_file(path, STUDIES.with_name("evidence") / "records").exists()
}
WAITING = [path for path, study in UNRECORDED.items() if study.evaluate.comparisons and not study.datasets]
SHAPES = {"mnist": (1, 28, 28), "cifar10": (3, 32, 32), "smallnorb": (1, 48, 48)}


def cut_short(path):
    """The models, the task and the optimiser stay as they are."""
    settings = load_study(path).model_dump(mode="json", exclude_unset=True)
    settings["train"]["seeds"] = [0]
    settings["train"]["recipe"] |= {"epochs": 1, "batch_size": 8}
    for ablation in settings["ablations"].values():
        for size, changes in enumerate(ablation["settings"].values(), 10):
            changes["recipe"]["training_images"] = size
    for question, few in FEW_IMAGES.items():
        settings["evaluate"][question] = settings["evaluate"].get(question, {}) | few
    settings["evaluate"]["only"] = [name for name in load_study(path).evaluate.questions if name != "cost"]
    return settings


@pytest.mark.slow
@pytest.mark.parametrize("path", WAITING, ids=lambda path: path.stem)
def test_a_few_steps_give_every_planned_comparison(path, tmp_path):
    (short := tmp_path / path.name).write_text(json.dumps(cut_short(path)))
    study = load_study(short)
    found = evaluated(tmp_path, study, blotches(["a", "b", "c"], SHAPES[study.data.name], each=8))
    if study.data.hold_out:
        columns = {"held_out": ["unseen", "familiar"] * 12, "azimuth": ["180", "0"] * 12}
        found = replace(found, images=replace(found.images, columns=columns))
    assert read_record(write_record(short, found, tmp_path))["planned"] == list(study.evaluate.comparisons)
