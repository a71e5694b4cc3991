from dataclasses import replace

import pytest

from pipeline.store.folders import TrialStore
from pipeline.store.keys import Catalogue
from pipeline.study.plan import plan_study
from tests.support.trials import bars, stored, study_of


@pytest.fixture
def store(tmp_path):
    return TrialStore(tmp_path)


def planned(data=None, **variant):
    return plan_study(study_of({"orthcaps_s": variant}))["train"].trials(data or bars())[0]


def edited(trial, code_hash="edited"):
    return replace(trial, code_hash=code_hash, code_files=trial.code_files | {"plugins/mine.py": code_hash})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: planned(recipe={"epochs": 4}), "recipe.epochs was 3 and is 4"),
        (lambda: planned(options={"alpha": 2}), "options.alpha was 1.5 and is 2.0"),
        (lambda: planned(replace(bars(), training_hash="other")), "the training data changed"),
        (lambda: planned(replace(bars(), std=[0.4])), "the data's mean or deviation changed"),
        (lambda: edited(planned()), "the code of plugins/mine.py changed"),
    ],
)
def test_a_stale_trial_says_what_changed_and_only_code_can_be_overruled(store, make, reason):
    stored(store, planned(), 3)
    assert Catalogue(store).why_stale(make()) == [reason]
    assert (Catalogue(store).differing_in_code(make()) is not None) == ("code" in reason)


def test_a_kept_trial_stands_until_the_code_changes_again(store):
    old, new = planned(), edited(planned())
    stored(store, old, 3)
    assert Catalogue(store).locate(new).key != old.key
    Catalogue(store).keep(Catalogue(store).differing_in_code(new), new)
    assert Catalogue(store).locate(new).key == Catalogue(store).locate(old).key == old.key
    assert Catalogue(store).differing_in_code(new) is None
    assert Catalogue(store).locate(edited(old, "again")).key != old.key


def test_a_trial_from_before_an_option_existed_is_found_while_that_is_at_its_default(store):
    today = planned()
    old = replace(today, recipe={name: value for name, value in today.recipe.items() if name != "warmup"})
    stored(store, old, 3)
    assert today.key != old.key == Catalogue(store).locate(today).key
    assert Catalogue(store).locate(planned(recipe={"warmup": 0.5})).key != old.key


@pytest.mark.parametrize(("layers", "norm", "found"), [(0, True, True), (2, True, False), (2, False, True)])
def test_a_residual_cnn_from_before_its_last_norm_is_not_taken_for_one_with_it(store, layers, norm, found):
    options = {"channels": [4], "residual_layers": layers, "residual_norm": norm}
    today = plan_study(study_of({"cnn": {"options": options}}))["train"].trials(bars())[0]
    old = replace(today, options={name: value for name, value in today.options.items() if name != "residual_norm"})
    stored(store, old, 3)
    assert (Catalogue(store).locate(today).key == old.key) == found
    assert (Catalogue(store).differing_in_code(edited(today)) == old.key) == found  # What `trials keep` would take.
    assert found or Catalogue(store).why_stale(today) == ["options.residual_norm was false and is true"]


def test_a_trial_of_an_earlier_version_is_kept_only_if_that_is_asked_for(store):
    today = planned()
    old = replace(today, code_hash="old", code_files=today.code_files | {"trainer": "1"})
    stored(store, old, 3)
    assert Catalogue(store).differing_in_code(today) is None
    # As b69de88 wrote it, after advising everyone to.
    store[old.key].write_note("kept", {n: getattr(today, n) for n in ("code_hash", "code_files", "normalisation")})
    assert Catalogue(store).locate(today).key != old.key
    Catalogue(store).keep(Catalogue(store).differing_in_code(today, any_version=True), today)
    assert Catalogue(store).locate(today).key == old.key
