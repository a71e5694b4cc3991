import base64
import json
import re
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from capsmodels import UserError, load_model, resolve_options
from capsmodels.models.stored_options import as_they_were_meant
from capsmodels.training.recipe import Recipe
from evidence.claims import PICTURES, claims_page
from evidence.page import COARSE, accuracy_text, results_page
from evidence.study_record import SUFFIX, read_record, right_answers, ship, write_record
from pipeline.report.sections import build_sections
from pipeline.report.verdicts import effect_texts
from pipeline.study.plan import plan_study
from pipeline.study.settings import load_study
from tests.support.evaluating import blotches, evaluated, tiny_study

ROOT = Path(__file__).parents[2]
RECORDS = sorted((ROOT / "evidence/records").glob(f"*{SUFFIX}"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def evaluation(project):
    small = {"model": "cnn", "options": {"channels": [4]}}
    study = tiny_study({"a|b <i>": small, "slow_one": small | {"recipe": {"learning_rate": 1e-6}}}, seeds=[0, 1])
    return evaluated(project, study, blotches(["cat", "dog", "owl"]))


def test_a_record_keeps_each_seeds_score_and_the_page_shows_their_mean(evaluation, tmp_path):
    (tmp_path / "mine.yaml").write_text(json.dumps(evaluation.settings))
    record = read_record(write_record(tmp_path / "mine.yaml", evaluation, tmp_path))
    scores = evaluation.variants[0].values("accuracy", "accuracy")
    images = record["data"]["sizes"]["test"]
    assert [right_answers(trial, images).mean() for trial in record["variants"][0]["trials"]] == scores
    row = next(line for line in results_page(tmp_path, tmp_path).splitlines() if line.startswith(r"| a\|b \<i\> |"))
    assert f"| 2 | {100 * statistics.mean(scores):.2f} ± " in row


def test_the_shipped_model_is_the_best_by_validation_and_carries_its_score(evaluation, project, tmp_path):
    study = tmp_path / "mine.yaml"
    study.write_text(json.dumps(evaluation.settings))
    write_record(study, evaluation, tmp_path)
    best = evaluation.variants[0].best
    metadata = load_model(ship(study, tmp_path, "a|b <i>", project / "train", tmp_path)).metadata
    assert metadata["trial"]["seed"] == best.record.seed
    assert metadata["score"]["val_accuracy"] == best.record.val_accuracy
    assert metadata["score"]["test_accuracy"] == best.answers["accuracy"].metrics["accuracy"]
    with pytest.raises(UserError, match=r"no variant 'slow'\. Did you mean 'slow_one'"):
        ship(study, tmp_path, "slow", project / "train", tmp_path)
    with pytest.raises(UserError, match=r"is missing\. Run .*mine\.yaml"):
        ship(study, tmp_path, "slow_one", tmp_path / "untrained", tmp_path)
    assert (
        ship(study, tmp_path, "slow_one", project / "train", tmp_path, "mine-v2")
        == tmp_path / "cnn/mine-v2.safetensors"
    )
    with pytest.raises(UserError, match=r"--name: '\.\./v2\.1' would not do"):
        ship(study, tmp_path, "slow_one", project / "train", tmp_path, "../v2.1")


def test_the_page_says_which_settings_of_an_ablation_differ(evaluation, tmp_path):
    (tmp_path / "mine.yaml").write_text("# My own\n# study.\n" + json.dumps(evaluation.settings))
    path = write_record(tmp_path / "mine.yaml", evaluation, tmp_path)
    record = read_record(path)
    record["data"]["sizes"]["test"] = 96

    def setting(name, eight_answers):
        right = {"right_answers": base64.b64encode(bytes([eight_answers] * 12)).decode()}
        group = record["variants"][0]
        return group | {"name": name, "trials": [trial | right for trial in group["trials"]]}

    settings = [setting("half", 0x0F), setting("all", 0xFF), setting("other half", 0xF0), setting("none", 0)]
    record |= {
        "baseline": "half",
        "variants": settings[:1],
        "ablations": [{"name": "x", "variant": "half", "settings": settings}],
    }
    path.write_text(json.dumps(record))
    page = results_page(tmp_path, tmp_path)
    assert "\nMy own study.\n" in page
    assert "Higher with “all”. Lower with “none”. Undecided for “other half”" in page

    for each in settings:
        del each["trials"][1:]
    path.write_text(json.dumps(record))
    assert "one seed, so for these weights only." in results_page(tmp_path, tmp_path)


def test_the_page_has_the_reports_intervals_with_groups(evaluation, tmp_path):
    grouped = replace(evaluation, images=replace(evaluation.images, groups=[row // 3 for row in range(30)]))
    (tmp_path / "mine.yaml").write_text(json.dumps(evaluation.settings))
    write_record(tmp_path / "mine.yaml", grouped, tmp_path)
    (contrast,) = build_sections(grouped)[0].comparisons[0].contrasts
    page = results_page(tmp_path, tmp_path)
    assert "| {} ({}) |".format(*effect_texts(contrast.found, places=2)) in page
    assert COARSE not in page


def test_the_results_of_other_settings_are_refused(evaluation, tmp_path):
    other = evaluation.settings | {"train": evaluation.settings["train"] | {"seeds": [5]}}
    (tmp_path / "other.yaml").write_text(json.dumps(other))
    with pytest.raises(UserError, match=r"other\.yaml: .* other settings under train"):
        write_record(tmp_path / "other.yaml", evaluation, tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"format_version": 9}', "has format version 9"), ("{", "is damaged"), ('{"format_version": 1}', "is damaged")],
)
def test_a_newer_or_damaged_record_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "record").write_text(content)
    with pytest.raises(UserError, match=f"record {cause}"):
        read_record(tmp_path / "record")


def test_a_record_of_version_1_is_shown_whole():
    page = results_page(released := ROOT / "tests/fixtures/record-041e877", released)
    assert "| capsnet | 8,215,568 | 6 | 1 | 99.52 | 99.75 |" in page
    assert f"{COARSE}\n- Making the couplings uniform" in page


def test_the_pages_are_in_step_with_the_records():
    claims = claims_page(ROOT / "evidence/claims.md", ROOT / "evidence/records")
    assert (ROOT / "docs/claims.md").read_text(encoding="utf-8") == claims.text
    assert {path.stem for path in (ROOT / "docs" / PICTURES).iterdir()} == {chart.name for chart in claims.charts}
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == results_page(
        ROOT / "studies", ROOT / "evidence/records", claims.studies
    )


def test_capsnets_quoted_recipe_is_the_first_to_reach_the_best_validation_accuracy():
    def rank(study):
        curve = read_record(ROOT / f"evidence/records/{study}{SUFFIX}")["variants"][0]["trials"][0][
            "val_accuracy_by_epoch"
        ]
        return -max(curve), curve.index(max(curve))

    assert min(["mnist-capsnet", "mnist-capsnet-adamw"], key=rank) == "mnist-capsnet-adamw"


def test_the_readmes_findings_are_on_the_page_of_claims():
    readme, claims = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/claims.md"))
    findings = re.findall(r"\| (?:R² )?([^|]+\)) \| `cp (studies/\S+) params\.yaml", readme)
    assert len(findings) == readme.count("`cp studies/") > 0
    for effect, study in findings:
        assert effect in claims and f"(../{study})" in claims


@pytest.mark.parametrize("data", ["MNIST", "Fashion-MNIST", "CIFAR-10"])
def test_the_readme_repeats_the_records(data):
    groups = read_record(ROOT / f"evidence/records/{data.lower().replace('-10', '10')}-orthcaps{SUFFIX}")["variants"]
    row = f"| {data} | {len(groups[0]['trials'])} | {' | '.join(map(accuracy_text, groups))} |"
    assert row in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("data", ["Fashion-MNIST", "CIFAR-10"])
def test_the_readme_repeats_the_longer_runs(data):
    record = read_record(ROOT / f"evidence/records/{data.lower().replace('-10', '10')}-orthcaps-longer{SUFFIX}")
    assert f"{accuracy_text(record['variants'][0])} on {data}" in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("study", "data"), [("mnist-capsnet-adamw", "MNIST"), ("fashion-mnist-deep", "Fashion-MNIST")])
def test_the_readme_sets_the_larger_models_beside_their_published_figures(study, data):
    group = read_record(ROOT / f"evidence/records/{study}{SUFFIX}")["variants"][0]
    row = f"| `{group['model']}` | {data} | {len(group['trials'])} | {accuracy_text(group)} | {group['published']} |"
    assert row in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.name)
def test_each_record_is_in_step_with_its_study(path):
    study = load_study(ROOT / "studies" / path.name.replace(SUFFIX, ".yaml"))
    plan_study(study)
    record = read_record(path)
    assert record.get("planned", []) == list(study.evaluate.comparisons)
    for name, plan in study.evaluate.comparisons.items():
        table = record["comparisons"][name]
        assert list(table["means"]) == [plan.baseline, *plan.variants]
        assert table["margin"] == (plan.margin or study.evaluate.margin)
    variants = record["variants"]
    assert [group["name"] for group in variants] == list(study.train.variants)
    for group, variant in zip(variants, study.train.variants.values(), strict=True):
        assert [trial["seed"] for trial in group["trials"]] == study.train.seeds
        recorded = resolve_options(group["model"], **as_they_were_meant(group["model"], group["options"]))
        assert recorded == resolve_options(group["model"], **variant.options)
        assert Recipe(**group["recipe"]).model_dump() == study.train.recipe.model_dump() | variant.recipe
