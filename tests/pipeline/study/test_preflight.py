from pathlib import Path

import numpy as np
import pytest

from capsmodels.data.description import Description
from capsmodels.data.images.preparation import LARGEST_SIDE, SMALLEST_SIDE
from capsmodels.errors import UserError
from pipeline.data.prepared import PreparedData, Split
from pipeline.study.plan import plan_study
from pipeline.study.preflight import check_buildable
from pipeline.study.settings import Study, load_study
from tests.support.trials import bars

ROOT = Path(__file__).parents[3]
STUDIES = [ROOT / "params.yaml", *sorted((ROOT / "studies").rglob("*.yaml"))]


def images(*shape, count=100):
    split = Split(np.broadcast_to(np.uint8(0), (count, *shape)), np.zeros(count))
    mean, std = [0.5] * shape[0], [0.2] * shape[0]
    return PreparedData("own", "", "", ["a", "b", "c"], shape, mean, std, Description(shape), split, split, split)


def check(study, data):
    trials = [trial for plan in plan_study(study).values() for trial in plan.trials(data)]
    check_buildable(trials, data, study.execution)


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_every_study_is_valid_and_takes_a_users_images(path):
    study = load_study(path)
    for variant in study.train.variants.values():
        if "backbone" in variant.options:
            variant.options["backbone_weights"] = "random"  # Pretrained ones would be downloaded.
    for part in study.parts():
        check(part, images(1, *(part.data.size or (SMALLEST_SIDE, SMALLEST_SIDE)), count=60_000))
        if part.task.name in ("plain", "overlapping"):
            check(part, images(3, *(part.data.size or (SMALLEST_SIDE, LARGEST_SIDE)), count=60_000))


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10", "cifar100", "svhn", "smallnorb"])
def test_each_standard_set_has_a_study(name):
    assert load_study(ROOT / f"studies/{name}.yaml").data.name == name


def test_models_that_cannot_be_built_are_named_in_every_stage():
    study = Study(
        train={"variants": {"cnn": {"options": {"channels": [8, 8]}}, "matrix_capsnet": {}}},
        ablations={"other": {"variant": "matrix_capsnet", "settings": {"efficient": {"model": "efficient_capsnet"}}}},
    )
    with pytest.raises(UserError) as refusal:
        check(study, images(1, 8, 8))
    _, first, second = str(refusal.value).splitlines()
    assert first.startswith("  train.variants.matrix_capsnet: ") and first.endswith("13×13. Set data.image_size.")
    assert second.startswith("  ablations.other (efficient): ")


def test_a_model_that_cannot_fit_is_refused_with_its_size_and_what_shrinks_it():
    sizes = r"capsnet on images of 1×20000×20000 has [\d,]{17} parameters, and needs at least [\d,.]+ GB to train"
    with pytest.raises(UserError, match=f"train.variants.capsnet: {sizes}.*data.image_size.*`primary_types`"):
        check(Study(train={"variants": {"capsnet": {}}}), images(1, 20_000, 20_000))


@pytest.mark.parametrize("choice", ["auc", "balanced_accuracy"])
def test_a_choice_of_epoch_that_needs_one_label_is_refused_for_overlapping_images(choice):
    train = {"variants": {"cnn": {}}, "recipe": {"choose_by": choice}}
    check(Study(train=train), bars())
    with pytest.raises(UserError, match=f"choose_by: {choice} needs one label an image"):
        check(Study(train=train, task={"name": "overlapping"}), bars())
