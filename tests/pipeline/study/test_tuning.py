"""Each fold's and each data set's settings are chosen on its own validation images, and used for it alone."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from capsmodels.errors import UserError
from pipeline.settings.reading import read_yaml
from pipeline.study.plan import plan_study
from pipeline.study.settings import SweepSettings, load_study
from pipeline.study.tuning import as_written, sweep_of_each_variant, tuned_variant, write_tuned
from pipeline.training.settings import Variant
from tests.support.preparing import prepared
from tests.support.related import scene
from tests.support.trials import study_of


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("folds")
    np.savez(root / "a.npz", x=[scene(n) for n in range(24)], y=np.arange(24) % 2)
    return prepared(root / "out", "npz", root, folds=2)


@pytest.fixture(scope="module")
def variant(data):
    """0.1 is best on average, and in the first fold. The second fold's own best, over both seeds, is 0.2."""
    scores = {(1, 0.1): [0.9, 0.9], (1, 0.2): [0.5, 0.5], (2, 0.1): [0.8, 0.4], (2, 0.2): [0.7, 0.7]}
    records = [
        SimpleNamespace(
            name="cnn",
            group=str(rate),
            fold=fold,
            val_score=score,
            lowest_val_loss=0,
            overrides={"recipe.learning_rate": rate},
            training_hash=data.identity(fold).training_hash,
        )
        for (fold, rate), seeds in scores.items()
        for score in seeds
    ]
    return tuned_variant(Variant(options={"channels": [4]}, recipe={"warmup": 0.5}), {"epochs": 7}, records)


def test_each_fold_trains_with_its_own_winner_in_ablations_too(data, variant):
    ablations = {"width": {"variant": "cnn", "grid": {"options.channels": [[8]]}}}
    for stage, plan in plan_study(study_of({"cnn": variant}, ablations=ablations, train={"seeds": [0]})).items():
        found = [(each.fold, each.recipe["learning_rate"], each.options["channels"]) for each in plan.trials(data)]
        width = [4] if stage == "train" else [8]
        assert found == [(1, 0.1, width), (2, 0.2, width)]
        assert {(each.recipe["epochs"], each.recipe["warmup"]) for each in plan.trials(data)} == {(7, 0.5)}


@pytest.mark.parametrize("change", [lambda folds: folds[::-1], lambda folds: folds[:1], lambda folds: []])
def test_winners_of_other_folds_are_refused(change, data, variant):
    with pytest.raises(UserError, match=r"train\.variants\.cnn\.folds: these settings were chosen on other folds"):
        plan_study(study_of({"cnn": variant}))["train"].trials(replace(data, folds=change(data.folds)))


def spaces(grid):
    study = study_of({"capsnet": {}, "orthcaps_s": {}, "cnn": {}})
    sweeps = sweep_of_each_variant(study, SweepSettings(variant="cnn", grid=grid), "sweep")
    return {each.variant: [key.rpartition(".")[2] for key in each.grid] for each in sweeps}


def test_an_option_is_searched_only_where_it_has_an_effect():
    options = {"iterations": [1, 3], "dropout": [0, 0.1], "reconstruction_weight": [0.1, 1]}
    assert spaces({"recipe": {"epochs": [1, 2]}, "options": options}) == {
        "capsnet": ["epochs", "iterations", "reconstruction_weight"],
        "orthcaps_s": ["epochs", "dropout"],
        "cnn": ["epochs", "dropout"],
    }
    with pytest.raises(UserError, match=r"no variant has this option.*Did you mean 'alpha'"):
        spaces({"recipe.epochs": [1, 2], "options.alpah": [1, 2]})
    with pytest.raises(UserError, match="capsnet has none of these options"):
        spaces({"options.dropout": [0, 0.1]})


def test_a_winner_on_one_data_set_leaves_the_others_as_they_are(tmp_path):
    variants = {"cnn": {"options": {"channels": [4]}, "recipe": {"patience": 2, "augment": {"flip": True}}}}
    written = {"datasets": {"a": {}, "b": {}, "c": {}}, "train": {"variants": variants}}
    study = study_of(variants, datasets=written["datasets"])
    for label, changes in {
        "a": {"recipe.patience": None},
        "b": {"recipe.augment.shift": 1, "options.dense": [8]},
    }.items():
        winner = SimpleNamespace(name="cnn", group="", fold=None, val_score=1, lowest_val_loss=0, overrides=changes)
        tuned = tuned_variant(as_written(study, label, "cnn"), {}, [winner])
        write_tuned(study, written, {label: {"cnn": tuned}}, tmp_path / label)
        study, written = load_study(tmp_path / label), read_yaml(tmp_path / label)
    trials = [plan_study(part)["train"].settings[0] for part in study.parts()]
    found = [(each.recipe["patience"], each.recipe["augment"]["shift"], each.options["dense"]) for each in trials]
    assert found == [(None, 2, [160]), (2, 1, [8]), (2, 2, [160])] and study.name == "a+b+c-tuned"
    assert all(each.recipe["augment"]["flip"] and each.options["channels"] == [4] for each in trials)


def test_of_equal_scores_the_lowest_validation_loss_wins():
    records = [
        SimpleNamespace(
            name="cnn", group=str(n), fold=None, val_score=score, lowest_val_loss=loss, overrides={"recipe.epochs": n}
        )
        for n, (score, loss) in enumerate([(1, 0.3), (1, 0.2), (0.9, 0.1)], 1)
    ]
    assert tuned_variant(Variant(), {}, records) == {"recipe": {"epochs": 2}}
