import json
import re
import statistics
from pathlib import Path

import pytest

from capsmodels import UserError, load_model, resolve_options
from capsmodels.models.stored_options import as_they_were_meant
from capsmodels.training.recipe import Recipe
from evidence.claims import PICTURES, RecordedStudy, claims_page
from evidence.page import results_page, study_file
from evidence.study_record import SUFFIX, read_record, right_answers, ship, write_record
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
    row = next(line for line in results_page(tmp_path, tmp_path).splitlines() if r"| a\|b \<i\> |" in line)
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


def test_the_page_has_one_table_a_data_set_with_each_setting_once(evaluation, tmp_path):
    for name in ("first", "second", "third"):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(evaluation.settings))
        path = write_record(tmp_path / f"{name}.yaml", evaluation, tmp_path)
    (tmp_path / "third.yaml").write_text("task: {name: placed}")
    record = read_record(path)
    own, other = record["variants"]
    ablation = {"name": "rate", "variant": "slow_one", "settings": [own, other | {"name": "low"}]}
    path.write_text(json.dumps(record | {"variants": [own], "ablations": [ablation]}))
    page = results_page(tmp_path, tmp_path)
    assert re.findall("## (.*)", page)[:-1] == ["Blotches", "Blotches, placed on a canvas"]
    assert page.count("| Study |") == 2 and re.findall(r"rate: (\S+)", page) == ["low"]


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


def test_a_record_of_version_1_opens_whole_and_is_shown():
    released = ROOT / "tests/fixtures/record-041e877"
    assert read_record(path := released / f"mnist-capsnet{SUFFIX}") == json.loads(path.read_bytes())
    assert "| capsnet | 8,215,568 | 57,000 | 6 | 1 | 99.52 | 99.75 |" in results_page(released, released)


def test_the_pages_are_in_step_with_the_records():
    claims = claims_page(ROOT / "evidence/claims.md", ROOT / "evidence/records")
    assert (ROOT / "docs/claims.md").read_text(encoding="utf-8") == claims.text
    assert {path.stem for path in (ROOT / "docs" / PICTURES).iterdir()} == {chart.name for chart in claims.charts}
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == results_page(
        ROOT / "studies", ROOT / "evidence/records"
    )
    assert len(claims.text.split()) < 2200


def test_each_finding_of_the_readme_is_a_planned_comparison_of_the_study_above_it():
    _, *parts = re.split(r"`cp studies/(\S+)\.yaml params\.yaml", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert len(parts) == 4
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        record = read_record(ROOT / f"evidence/records/{name}{SUFFIX}")
        study, recorded = RecordedStudy(name, record, []), set()
        for planned in record["planned"]:
            for each in record["comparisons"][planned]["contrasts"]:
                means = (f"{100 * study.mean(planned, each[side]):.2f}" for side in ("setting", "baseline"))
                recorded.add((*means, study.effect(planned, each["setting"], each["verdict"])))
        shown = re.findall(r"\| ([\d.]+) against ([\d.]+) \| (.*) \|", text)
        assert shown and set(shown) <= recorded


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.name)
def test_each_record_is_in_step_with_its_study(path):
    study = load_study(study_file(ROOT / "studies", path.name.removesuffix(SUFFIX)))
    plan_study(study)
    record = read_record(path)
    assert record.get("planned", []) == list(study.evaluate.comparisons)
    for name, plan in study.evaluate.comparisons.items():
        table = record["comparisons"][name]
        assert [name.split("/")[-1] for name in table["means"]] == [
            name.split("/")[-1] for name in (plan.baseline, *plan.variants)
        ]
        assert table["margin"] == (plan.margin or study.evaluate.margin)
    variants = record["variants"]
    assert [group["name"] for group in variants] == list(study.train.variants)
    for group, variant in zip(variants, study.train.variants.values(), strict=True):
        assert [trial["seed"] for trial in group["trials"]] == study.train.seeds
        recorded = resolve_options(group["model"], **as_they_were_meant(group["model"], group["options"]))
        assert recorded == resolve_options(group["model"], **variant.options)
        assert Recipe(**group["recipe"]).model_dump() == study.train.recipe.model_dump() | variant.recipe
