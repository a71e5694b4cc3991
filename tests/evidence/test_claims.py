"""From a comparison that a study plans, through its record, to the page of claims."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from capsmodels import UserError
from evidence.claims import PICTURES, claims_page
from evidence.page import results_page
from evidence.study_record import SUFFIX, read_record, write_record
from pipeline.study.settings import load_study
from tests.support.evaluating import FEW_IMAGES, TINY, blotches, evaluated, tiny_study

ROOT = Path(__file__).parents[2]
PAIR = {"variants": "capsules", "baseline": "plain"}
PLANS = {name: PAIR | {"measure": name} for name in ("affine_accuracy", "pose_r2", "pose_gain", "hue_r2")}
PLANS |= {"main": PAIR | {"margin": 0.002}}


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """`capsules` is right on every image, and `plain` on the last 24, 18 and 12 of the 30."""
    variants, task = {"capsules": TINY["orthcaps_s"], "plain": TINY["cnn"]}, {"name": "placed", "canvas": 24}
    questions = FEW_IMAGES | {name: {"enabled": False} for name in ("adversarial", "reconstruction", "routing")}
    study = tiny_study(variants, [0, 1, 2], task=task, evaluate=questions | {"comparisons": PLANS})
    found = evaluated(tmp_path_factory.mktemp("study"), study, blotches(["cat", "dog", "owl"]))
    for group, mistakes in zip(found.variants, [(0, 0, 0), (6, 12, 18)], strict=True):
        for trial, count in zip(group.trials, mistakes, strict=True):
            trial.answers["accuracy"].arrays["correct"] = np.arange(30) >= count
    return found


@pytest.fixture(scope="module")
def studies(evaluation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    (folder / "mine.yaml").write_text(json.dumps(evaluation.settings))
    write_record(folder / "mine.yaml", evaluation, folder)
    return folder


def page(studies, text):
    (studies / "claims.md").write_text('{% set s = study("mine") %}\n' + text)
    return claims_page(studies / "claims.md", studies)


def test_each_measure_is_the_difference_of_the_questions_own_metrics(evaluation, studies):
    record = read_record(studies / f"mine{SUFFIX}")

    def gap(question, *metrics):
        ours, theirs = (np.mean([each.values(question, name) for name in metrics]) for each in evaluation.variants)
        return ours - theirs

    changes = ("rotation", "scale", "shift", "thickness")
    mapped, unmapped = (gap("equivariance", *(f"{one}_{way}_r2" for one in changes)) for way in ("map", "identity"))
    expected = {"affine_accuracy": gap("affine", "generated_accuracy"), "main": 0.4}
    expected |= {"pose_r2": mapped, "pose_gain": mapped - unmapped}
    found = {name: record["comparisons"][name]["contrasts"][0]["difference"] for name in record["planned"]}
    assert found == pytest.approx(expected, abs=1e-5)  # Grey images have no hue.
    assert [record["comparisons"][name]["margin"] for name in ("main", "affine_accuracy", "pose_r2")] == [
        0.002,
        0.01,
        0.05,
    ]


def test_familiar_and_unseen_conditions_are_compared_apart(evaluation, tmp_path):
    settings = json.loads(json.dumps(evaluation.settings))
    settings["data"]["hold_out"] = {"view": ["side"]}
    plans = {name: PAIR | {"measure": f"{name}_accuracy"} for name in ("unseen", "familiar")}
    settings["evaluate"]["comparisons"] = plans
    (tmp_path / "mine.yaml").write_text(json.dumps(settings))
    images = replace(evaluation.images, columns={"held_out": ["unseen"] * 6 + ["familiar"] * 24})
    held_out = replace(evaluation, settings=load_study(tmp_path / "mine.yaml").model_dump(mode="json"), images=images)
    tables = read_record(write_record(tmp_path / "mine.yaml", held_out, tmp_path))["comparisons"]
    assert [tables[name]["means"]["plain"] for name in plans] == [0, 0.75]


def test_the_page_takes_its_numbers_verdicts_and_figures_from_the_record(studies):
    built = page(studies, "{{ s.undecided('main') }}|{{ s.score('main', 'plain') }}|{{ s.seeds('main') }}")
    effect, *rest = built.text.split("|")
    difference, low, _ = (float(each.replace("−", "-")) for each in re.findall(r"[+−][\d.]+", effect))
    # The choice of images can only widen the interval of the seeds alone, whose deviation is 20 points.
    assert difference == 40 and low <= round(40 - stats.t.ppf(0.975, 2) * 20 / 3**0.5, 1)
    assert rest == ["60.0%", "3"]

    built = page(studies, "{{ s.forest('main', 'Mine') }}")
    assert built.text.startswith("Mine:\n\n![Mine: ")
    assert re.findall(rf"\({PICTURES}/(.*?)\.svg\)", built.text) == [chart.name for chart in built.charts] != []


def rewritten(studies, folder, change):
    record = read_record(studies / f"mine{SUFFIX}")
    change(record)
    (folder / f"mine{SUFFIX}").write_text(json.dumps(record))
    (folder / "mine.yaml").write_text("task: {}")
    return folder


def test_a_condition_is_stated_only_if_every_named_variant_meets_it(studies, tmp_path):
    def score(record):
        for group, scores in zip(record["variants"], [(0.99, 0.995, 1), (0.98, 0.99, 0.9955)], strict=True):
            for trial, value in zip(group["trials"], scores, strict=True):
                trial["test_accuracy"] = value

    scored = rewritten(studies, tmp_path, score)
    assert page(scored, "{{ s.reaches(0.98) }}|{{ s.reaches(0.99, 'capsules') }}").text == "98.85% to 99.50%|99.50%"
    with pytest.raises(UserError, match=r"plain in mine reaches 99\.00%\. It does not"):
        page(scored, "{{ s.reaches(0.99) }}")


def test_a_seed_that_ends_short_of_its_stop_is_not_counted(studies, tmp_path):
    def train(record):
        curves = [[0.9, 0.99], [0.9, 0.98967, 0.98], [0.993]]
        for trial, curve in zip(record["variants"][0]["trials"], curves, strict=True):
            trial["val_accuracy_by_epoch"] = curve

    text = page(rewritten(studies, tmp_path, train), "{{ s.stops(0.99, 'capsules') }}").text
    assert text == "2 of 3"


def test_a_condition_and_the_table_of_scores_cover_the_added_seeds(studies, tmp_path):
    def settle(record):
        first = record["variants"][0]
        first["trials"] = [trial | {"test_accuracy": 1} for trial in first["trials"]]
        first["added"] = [first["trials"][0] | {"key": "added", "seed": 3, "test_accuracy": 0.6}]

    settled = rewritten(studies, tmp_path, settle)
    with pytest.raises(UserError, match="It does not"):
        page(settled, "{{ s.reaches(0.95, 'capsules') }}")
    assert "| 4 | 90.00 ± 20.00 |" in results_page(settled, settled)


def test_a_mean_takes_in_the_added_seeds_that_have_its_metric(studies, tmp_path):
    def settle(record):
        first = record["variants"][0]
        first["trials"] = [trial | {"metrics": {"both": 0.5, "first": 0.25}} for trial in first["trials"]]
        first["added"] = [first["trials"][0] | {"key": "added", "seed": 3, "metrics": {"both": 0.9}}]

    text = "{{ s.share('capsules', 'both') }} {{ s.metric('capsules', 'first') }}"
    assert page(rewritten(studies, tmp_path, settle), text).text == "60.0% 0.25"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ s.higher('main') }}", "capsules in mine's 'main' is higher, but it is undecided. Rewrite it"),
        ("{{ s.lower('mian') }}", "no comparison 'mian'. Did you mean 'main'"),
        ("{{ s.share('plane') }}", "no variant 'plane'. Did you mean 'plain'"),
        ("{{ study('other') }}", f"other{SUFFIX}"),
        ("{{ s.effect(", "unexpected"),
    ],
)
def test_a_sentence_that_the_records_do_not_bear_out_is_refused(studies, text, message):
    with pytest.raises(UserError, match=rf"claims\.md: .*{message}"):
        page(studies, text)


def test_a_record_of_other_comparisons_than_the_studys_is_refused(evaluation, tmp_path):
    widened = evaluation.settings["evaluate"] | {"comparisons": PLANS | {"main": PAIR | {"margin": 0.01}}}
    (tmp_path / "mine.yaml").write_text(json.dumps(evaluation.settings | {"evaluate": widened}))
    with pytest.raises(UserError, match=r"other settings under evaluate\.comparisons"):
        write_record(tmp_path / "mine.yaml", evaluation, tmp_path)
