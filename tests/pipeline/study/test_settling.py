"""Planned looks: which seeds they add, who may use them, and their place in `params.yaml`."""

from dataclasses import replace

import numpy as np
import pytest

from capsmodels import UserError
from capsmodels.statistics import compare
from pipeline.evaluation.looks import added_seeds, planned_looks
from pipeline.evaluation.results import read_evaluation, write_evaluation
from pipeline.report.sections import build_sections
from pipeline.report.standings import standings
from pipeline.settings.reading import read_yaml
from pipeline.store.folders import TrialStore
from pipeline.study.plan import plan_study
from pipeline.study.planned import note_added_seeds
from pipeline.study.settings import Settled
from pipeline.study.settling import affordable, write_settled
from tests.support.evaluating import ONLY_ACCURACY, TINY, blotches, evaluated, tiny_study

RATES = {"low": {"recipe.learning_rate": 1e-4}, "usual": {}, "high": {"recipe.learning_rate": 0.03}}
PLAN = {"rate": {"variants": ["rates/low", "rates/high"], "baseline": "cnn"}}
LOOK = Settled(comparison="rate", setting="rates/low", seeds=4)


def study_with(*settled, **evaluate):
    return tiny_study(
        {"cnn": TINY["cnn"], "other": TINY["cnn"] | {"recipe": {"epochs": 1}}},
        [7, 1],
        ablations={"rates": {"variant": "cnn", "settings": RATES}},
        evaluate=ONLY_ACCURACY | {"comparisons": PLAN, "looks": [4, 6]} | evaluate,
        settled=list(settled),
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settled")
    write_evaluation(folder, evaluated(folder, study_with(LOOK), blotches(list("abcd"), each=25)))
    return folder


def test_the_looks_and_their_seeds_follow_from_the_settings():
    assert [planned_looks(None, first) for first in (1, 3, 5)] == [[1, 5, 10], [3, 6, 12], [5, 10, 20]]
    assert (planned_looks([], 5), planned_looks([8, 3, 8], 5)) == ([5], [5, 8])
    assert added_seeds([7, 1], 5) == [0, 2, 3]


def test_only_the_settings_involved_get_more_seeds():
    assert {stage: plan.added for stage, plan in plan_study(study_with(LOOK)).items()} == {
        "train": {"cnn": [0, 2]},
        "ablate@rates": {"low": [0, 2]},
    }


@pytest.mark.parametrize(
    ("settled", "evaluate", "message"),
    [
        ([LOOK], {"looks": [5]}, r"has reached 4 seeds, and its looks are now \[2, 5\]"),
        ([LOOK.model_copy(update={"looks": [2, 4, 6]})], {"looks": [4]}, "would not allow for those taken"),
        ([LOOK.model_copy(update={"seeds": 2})], {}, "would not allow for those taken"),  # The seeds were raised to it.
        (
            [],
            {"comparisons": {"c": {"variants": "rates/lo", "baseline": "cnn"}}},
            "no setting 'lo'. Did you mean 'low'",
        ),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(settled, evaluate, message):
    with pytest.raises(UserError, match=message):
        plan_study(study_with(*settled, **evaluate))


def test_each_setting_is_judged_at_its_own_look_and_nothing_else_uses_added_seeds(saved):
    evaluation = read_evaluation(saved)
    baseline, (low, _, high) = evaluation.variants[0], evaluation.ablations[0].groups
    for standing, group, seeds in zip(standings(evaluation), (low, high), ([7, 1, 0, 2], [7, 1]), strict=True):
        by_seed = [{each.record.seed: each for each in own.trials + own.added} for own in (baseline, group)]
        outcomes = [[own[seed].answers["accuracy"].arrays["correct"] for seed in seeds] for own in by_seed]
        (expected,) = compare(outcomes, alpha=0.05 / 2 / 3)  # two settings, three looks
        found = standing.contrast.found
        assert (found.difference, found.low, found.high) == (expected.difference, expected.low, expected.high)
    others = [
        table for section in build_sections(evaluation) if section.name != "planned" for table in section.comparisons
    ]
    assert {one.found.size.seeds for table in others for one in table.contrasts} == {2}


@pytest.mark.parametrize(
    ("right", "images", "verdict", "next_seeds"),
    [
        ([(9000, 9001), (5000, 5001)], 10_000, "lower", None),
        ([(9000, 9000), (8800, 8400)], 10_000, "undecided", 4),
        ([(9, 9), (9, 9)], 10, "undecided", None),
    ],
    ids=["decided", "seeds can decide", "too few images"],
)
def test_another_look_is_taken_only_where_seeds_can_decide(saved, right, images, verdict, next_seeds):
    evaluation = read_evaluation(saved)
    evaluation.settings["settled"] = []
    for group, counts in zip(
        (evaluation.variants[0], *evaluation.ablations[0].groups[::2]), [*right, right[1]], strict=True
    ):
        for trial, count in zip(group.trials, counts, strict=True):
            trial.answers["accuracy"].arrays["correct"] = np.arange(images) < count
    standing = standings(evaluation)[0]
    assert (standing.contrast.found.verdict, standing.next_look and standing.next_look.seeds) == (verdict, next_seeds)
    assert replace(standing, reached=standing.reached.model_copy(update={"looks": [2]})).next_look is None


def test_the_budget_goes_to_the_cheapest_and_a_shared_trial_is_paid_once():
    costs = [{"a": 50, "base": 10}, {"b": 5, "base": 10}, {"c": 8, "base": 10}]
    assert [affordable(costs, seconds) for seconds in (14, 15, 23, 73)] == [[], [1], [1, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "# Mine\ntrain:   {seeds: [0]}  # θ\n",
        "train: {}",
        "\ufeff# Mine\r\ntrain: {}\r\n",
        "settled: []\n\n# Mine\ntrain: {}\n",
        "settled:\n- comparison: rate\n\n# why\n  setting: rates/low\n  seeds: 2\n\n# Mine\ntrain: {}\n",
    ],
)
def test_writing_a_look_changes_nothing_else(tmp_path, text):
    (real := tmp_path / "study.yaml").write_bytes(text.encode())
    (path := tmp_path / "params.yaml").symlink_to(real)
    odd = Settled(comparison="yes: #1, [θ]", setting="0.5", seeds=4, dataset="null")
    write_settled(path, [], [LOOK])
    write_settled(path, [LOOK], [odd, LOOK.model_copy(update={"seeds": 6})])
    assert [Settled(**entry) for entry in read_yaml(real)["settled"]] == [LOOK.model_copy(update={"seeds": 6}), odd]
    written = real.read_bytes().decode()
    assert all(line in written for line in text.splitlines(keepends=True) if "Mine" in line or "train" in line)
    assert written.count("\n") == written.count("\r\n") or "\r" not in text


def test_a_layout_that_cannot_take_it_is_left_alone(tmp_path):
    (path := tmp_path / "params.yaml").write_text('{"train": {}}')
    with pytest.raises(UserError, match=r"(?s)is unchanged.*comparison: rate"):
        write_settled(path, [], [LOOK])
    assert path.read_text() == '{"train": {}}'


def test_seeds_that_a_look_added_cannot_become_the_studys_own(tmp_path):
    def start(study):
        trials = [trial for plan in plan_study(study).values() for trial in plan.trials(blotches(list("ab")))]
        note_added_seeds(study, trials, TrialStore(tmp_path))

    def by_hand(seeds):
        return (study := study_with()).model_copy(update={"train": study.train.model_copy(update={"seeds": seeds})})

    for allowed in (by_hand([7, 1, 0, 2]), study_with(LOOK), study_with(LOOK), study_with(), by_hand([8, 9, 10])):
        start(allowed)
    with pytest.raises(UserError, match="include some that `settle` added"):
        start(by_hand([7, 1, 0, 2]))
