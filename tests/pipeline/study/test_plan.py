import dataclasses

import pytest

from capsmodels.errors import UserError
from pipeline.settings.reading import read_yaml
from pipeline.study.plan import plan_study
from pipeline.study.preflight import check_buildable, longest_first
from pipeline.study.settings import load_study
from tests.support.project import REPOSITORY
from tests.support.trials import TINY_OPTIONS, bars, study_of


def trials(study, stage="train", data=None):
    return plan_study(study)[stage].trials(data or bars())


def keys(study, stage="train", data=None):
    return [trial.key for trial in trials(study, stage, data)]


def ablating(**ablation):
    return study_of(ablations={"x": {"variant": "orthcaps_s"} | ablation})


@pytest.mark.parametrize("path", [REPOSITORY / "params.yaml", *REPOSITORY.glob("studies/*.yaml")], ids=lambda p: p.name)
def test_every_study_can_be_planned(path):
    assert plan_study(load_study(path))
    assert {"data", "task", "train", "ablations", "evaluate"} <= read_yaml(path).keys(), "DVC needs each of these"


def test_each_default_ablation_shares_its_baseline_with_train():
    study = load_study(REPOSITORY / "params.yaml")
    for name in study.ablations:
        assert len(set(keys(study)) & set(keys(study, f"ablate@{name}"))) == len(study.train.seeds)


def test_names_and_nested_or_dotted_grids():
    nested = trials(ablating(grid={"options": {"prune_threshold": ["off", 0.7]}}, seeds=1), "ablate@x")
    assert [trial.name for trial in nested] == ["orthcaps_s θ=off seed=1", "orthcaps_s θ=0.7 seed=1"]
    assert nested[1].overrides == {"options.prune_threshold": 0.7}
    assert nested == trials(ablating(grid={"options.prune_threshold": ["off", 0.7]}, seeds=[1]), "ablate@x")


def test_the_key_ignores_names_spelling_execution_and_the_test_split():
    spelled_out = {"model": "orthcaps_s", "options": {"prune_threshold": 0.7}, "recipe": {"augment": {"rotate": 0}}}
    other = study_of({"mine": spelled_out}, execution={"cpus_per_trial": 4, "variants": {"mine": {"workers": 2}}})
    assert keys(other, data=dataclasses.replace(bars(), hash="another test split")) == keys(study_of())


def test_the_key_follows_all_that_decides_the_result():
    studies = [
        study_of(),
        study_of({"orthcaps_s": {"options": {"alpha": 2}}}),
        study_of({"orthcaps_s": {"recipe": {"augment": {"shift": 1}}}}),
        study_of(task={"name": "placed"}),
    ]
    found = [key for study in studies for key in keys(study)]
    found += keys(study_of(), data=dataclasses.replace(bars(), training_hash="other"))
    found += keys(study_of(), data=dataclasses.replace(bars(), mean=[0.31]))
    assert len(set(found)) == 30


def test_overrides_keep_the_rest_and_null_takes_an_option_away():
    variants = {"orthcaps_s": {"options": {"alpha": 2}, "recipe": {"augment": {"flip": True}}}}
    changes = {"options": {"routing": "dynamic", "alpha": None}, "recipe.epochs": 9}
    ablation = {"variant": "orthcaps_s", "settings": {"dynamic": changes}, "recipe": {"augment": {"rotate": 5}}}
    trial = trials(
        study_of(variants, train={"recipe": {"augment": {"shift": 4}}}, ablations={"x": ablation}), "ablate@x"
    )[0]
    assert "alpha" not in trial.options and trial.recipe["epochs"] == 9
    assert [trial.recipe["augment"][name] for name in ("shift", "flip", "rotate")] == [4, True, 5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: study_of({"capsnett": {}}), r"variants.capsnett: there is no model.*Did you mean 'capsnet'"),
        (lambda: study_of({"cnn": {"options": {"dropuot": 0}}}), r"variants.cnn: options.dropuot.*'dropout'"),
        (lambda: study_of({"cnn": {"recipe": {"epoch": 1}}}), r"variants.cnn: recipe.epoch: .*'epochs'"),
        (lambda: study_of(train={"seeds": [1, 1]}), "seed 1 is listed 2 times"),
        (lambda: study_of(execution={"variants": {"orthcaps": {}}}), "execution.variants.*'orthcaps_s'"),
        (lambda: study_of(execution={"gpus_per_trial": 2}), "gpus_per_trial.*workers"),
        (lambda: study_of(ablations={"../x": {"variant": "a", "grid": {"b": 1}}}), "names a folder"),
        (lambda: ablating(variant="orthcaps", grid={"recipe.epochs": 1}), "unknown variant.*'orthcaps_s'"),
        (lambda: ablating(grid={}), "ablations.x: is empty"),
        (lambda: ablating(grid={"options": {}}), "the grid is empty"),
        (lambda: ablating(grid={"options.alpha": []}), "options.alpha is empty"),
        (lambda: ablating(grid={"option.alpha": [1]}), "option: unknown key.*'options'"),
        (lambda: ablating(grid={"recipe.epochs": [1, 0]}), r"epochs=0.*recipe.epochs: should be greater"),
        (lambda: ablating(grid={"recipe.epochs.x": [1]}), "epochs is a single value"),
        (lambda: ablating(grid={"options.iterations": [1]}), "cannot honour"),
        (lambda: ablating(grid={"task.name": ["placed"]}), "evaluated on one task"),
        (lambda: ablating(settings={"a": {}, "b": {"options": {"alpha": 1.5}}}), "'a' and 'b' are the same model"),
        (lambda: ablating(grid={f"options.k{n}": list(range(10)) for n in range(12)}), "5,000,000,000,000 trials"),
    ],
)
def test_bad_settings_are_refused_with_the_key_and_the_reason(make, message):
    with pytest.raises(UserError, match=message):
        plan_study(make())


def test_the_longest_trials_start_first():
    options = {"model": "cnn", "options": TINY_OPTIONS["cnn"]}
    study = study_of({"short": options, "long": options | {"recipe": {"epochs": 9}}, "capsnet": {}}, train={"seeds": 0})
    assert [t.variant for t in longest_first(trials(study), {"": bars()})] == ["capsnet", "long", "short"]


def test_images_too_small_are_refused_before_ray_starts():
    study, data = study_of({"matrix_capsnet": {}}), dataclasses.replace(bars(), input_shape=(1, 8, 8))
    with pytest.raises(UserError, match=r"train.variants.matrix_capsnet: .*too small"):
        check_buildable(trials(study), data, study.execution)


@pytest.mark.parametrize("of_study", [None, "balanced", {"other": 3}])
def test_a_variant_has_its_own_weights_by_class(of_study):
    weights = {"HER2+": 2, "v1.0": 3}
    train = {"recipe": {"class_weights": of_study}, "variants": {"cnn": {"recipe": {"class_weights": weights}}}}
    assert plan_study(study_of(train=train))["train"].settings[0].recipe["class_weights"] == weights
