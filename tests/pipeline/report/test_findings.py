"""The findings follow from the numbers, whatever the numbers are."""

import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

import capsmodels
from capsmodels import UserError
from capsmodels.statistics import compare, spread
from pipeline.evaluation.question import Answer
from pipeline.evaluation.questions.accuracy import scored
from pipeline.evaluation.results import Ablation, Images, read_evaluation
from pipeline.evaluation.settings import with_questions
from pipeline.report import published
from pipeline.report.comparisons import option_pairs
from pipeline.report.rows import question_rows
from pipeline.report.sections import breakdown, build_sections, overview, routing, training_size
from pipeline.report.wording import percent
from pipeline.report.writing import opening_findings
from pipeline.study.evaluation import check_against_data
from tests.support.evaluating import blotches


@pytest.fixture
def evaluation(awkward):
    found = read_evaluation(awkward / "evaluation")
    for group, name in zip(found.variants, ["first", "second", "third"], strict=True):
        group.name = name
    found.ablations[0].variant = "second"
    found.ablations[0].groups[0].name, found.ablations[0].groups[1].name = "own", "free"
    return found


def give(groups, *right_of_1000):
    for group, seeds in zip(groups, right_of_1000, strict=True):
        del group.trials[len(seeds) :]
        for trial, right in zip(group.trials, seeds, strict=True):
            labels = np.arange(1000) % 5
            scores = np.eye(5)[np.where(np.arange(1000) < right, labels, (labels + 1) % 5)]
            found = scored(scores, labels)
            trial.answers["accuracy"].metrics |= found.metrics
            trial.answers["accuracy"].arrays |= found.arrays


def findings(evaluation, name):
    evaluation.questions = ["accuracy"]
    return next(section for section in build_sections(evaluation) if section.name == name).findings


@pytest.mark.parametrize(
    ("right", "headline", "evidence"),
    [
        ([(800, 801), (980, 981), (900, 901)], "Yes: second. Lower: first.", "second: +8.0 points"),
        ([(901, 901), (900, 900), (900, 900)], "As high: first and second.", "first: +0.10 points"),
        ([(900,), (500,), (990,)], "Lower: first and second: one seed, so for these weights only.", "first: −9.0"),
    ],
)
def test_variants_are_set_against_the_control_whatever_its_score(evaluation, right, headline, evidence):
    give(evaluation.variants, *right)
    give(evaluation.ablations[0].groups, (900, 900), (900, 900))
    found = findings(evaluation, "variants")[1]
    assert (found.question, found.headline) == ("Has any model a higher test accuracy than third?", headline)
    assert found.evidence.startswith(evidence)


def test_the_best_model_is_named_and_its_intervals_allow_for_every_pair(evaluation):
    give(evaluation.variants, (800, 801), (980, 981), (980, 981))
    evaluation.data["imbalanced"], evaluation.questions = False, ["accuracy"]
    sections = build_sections(evaluation)
    assert opening_findings(sections)[0].headline == "second, with 98.05%. Lower: first. As high: third."
    (expected,) = compare(
        [evaluation.variants[place].stacked("accuracy", "correct") for place in (1, 0)], alpha=0.05 / 3
    )
    assert sections[0].comparisons[0].contrasts[0].found.low == pytest.approx(expected.low)


@pytest.mark.parametrize("planned", [0, 1, 6])
def test_the_report_opens_with_five_answers_at_most_and_planned_ones_come_first(evaluation, planned):
    plan = {"measure": "accuracy", "variants": ["weights/free"], "baseline": "second", "margin": None}
    evaluation.settings["evaluate"]["comparisons"] = {f"plan {number}": plan for number in range(planned)}
    best, *others = opening_findings(build_sections(evaluation))
    assert best.question.startswith("Which model")
    assert [each.question.startswith("plan ") for each in others] == ([True] * min(planned, 4) or [False] * 4)


def test_settings_that_differ_only_in_their_training_images_make_a_curve(evaluation):
    def with_images(variant, size):
        group = deepcopy(next(each for each in evaluation.variants if each.name == variant))
        for trial in group.trials:
            recipe = trial.record.recipe | {"training_images": size}
            trial.record = replace(trial.record, recipe=recipe, overrides={"recipe.training_images": size})
        return Ablation(variant, variant, ["accuracy"], [group])

    assert training_size.build(evaluation) == []
    evaluation.ablations = [with_images("second", 10), with_images("third", 10)]
    give(evaluation.variants, (900, 900), (900, 900), (900, 900))
    give([each.groups[0] for each in evaluation.ablations], (700, 700), (500, 500))
    (section,) = training_size.build(evaluation)
    assert [(name, size.value, score.value) for name, size, _, score in section.tables[0].rows] == [
        ("second", 10, 70),
        ("second", 50, 90),
        ("third", 10, 50),
        ("third", 50, 90),
    ]
    verdicts = {one.setting: one.found.verdict for one in section.comparisons[0].contrasts}
    assert verdicts == {"second at 10": "higher", "second at 50": "equivalent"}


@pytest.mark.parametrize(
    ("right", "headline"),
    [
        ([(980, 980), (880, 880)], r"Lower with “free”\."),
        ([(970, 980), (968, 978)], r"Equivalent with “free”\."),
        (
            [(970, 980), (972, 962)],
            r"Undecided for “free” \(about \d+ seeds would settle it: "
            r"run a new study, with only unused seeds in ablations.weights.seeds\)\.",
        ),
        (
            [(980, 980), (900, 500)],
            r"Undecided for “free” \(lower in every seed so far; about \d seeds.*",
        ),
    ],
)
def test_an_ablation(evaluation, right, headline):
    give(evaluation.ablations[0].groups, *right)
    assert re.fullmatch(headline, findings(evaluation, "ablation-weights")[0].headline)


def test_groups_reach_the_intervals(evaluation):
    """All that one setting loses is one object of ten."""
    give(evaluation.variants, *[(900, 900)] * 3)
    give(evaluation.ablations[0].groups, (1000, 1000), (900, 900))
    assert findings(evaluation, "ablation-weights")[0].headline.startswith("Lower")
    evaluation.images = Images(groups=(np.arange(1000) // 100).tolist())
    assert findings(evaluation, "ablation-weights")[0].headline.startswith("Undecided")


def test_pruning_is_set_against_random_pruning_of_the_same_share(evaluation):
    settings = {"off": ("off", 0, 1.0), "θ": (0.3, 0, 0.29), "random": ("off", 0.7, 0.3), "far": ("off", 0.3, 0.7)}
    groups = evaluation.ablations[0].groups = [deepcopy(evaluation.ablations[0].groups[0]) for _ in settings]
    for group, (name, (threshold, share, kept)) in zip(groups, settings.items(), strict=True):
        group.name = name
        for trial in group.trials:
            options = trial.record.options | {"prune_threshold": threshold, "prune_share": share}
            trial.record = replace(trial.record, options=options, overrides={"options.prune_share": share})
            trial.answers["redundancy"].metrics["capsules_kept"] = kept
    give(groups, (980, 980), (950, 950), (900, 900), (500, 500))
    found = findings(evaluation, "ablation-weights")[1]
    assert (found.headline, found.evidence[:14]) == ("Yes with “θ”.", "θ: +5.0 points")


def test_accuracy_by_column_and_in_unseen_conditions(evaluation):
    give(evaluation.variants, (1000, 1000), (900, 900), (900, 900))
    columns = {"held_out": ["familiar"] * 800 + ["unseen"] * 200, "angle": ["90", "0", "180.0", "45"] * 250}
    evaluation.images, evaluation.settings["evaluate"]["by"] = Images(columns=columns), ["angle"]
    (section,) = breakdown.build(evaluation)
    held_out, angle = section.tables
    assert [[cell.value for cell in row[1:]] for row in held_out.rows] == [[800, 100, 100, 100], [200, 100, 50, 50]]
    assert [row[0] for row in angle.rows] == ["0", "45", "90", "180"]
    assert [contrast.found.difference for contrast in section.comparisons[0].contrasts] == [0.5, 0]


@pytest.mark.parametrize(
    "values", [[str(age) for age in range(60)] + ["", "nan"], [f"site {n}" for n in range(60)] + [""], ["", ""]]
)
def test_any_column_is_cut_into_few_parts_that_hold_each_image_once(values):
    parts = breakdown.parts_of(values)
    assert len(parts) <= breakdown.MOST_VALUES + 2
    assert (sum(mask.astype(int) for mask in parts.values()) == 1).all()


def test_a_spread_is_never_shown_as_zero():
    assert [str(percent(spread(seeds))) for seeds in ([0.9], [0.9, 0.9], [0.9, 0.92])] == [
        "90.0",
        "90.0 ± <0.1",
        "91.0 ± 1.4",
    ]


def test_published_figures_need_the_papers_data_and_model(evaluation):
    group = evaluation.variants[0]

    def figure(model, **options):
        for trial in group.trials:
            trial.record = replace(trial.record, model=model, options=capsmodels.resolve_options(model, **options))
        found = published.published_accuracy(evaluation, group)
        return found and found.text

    evaluation.data["input_shape"] = [1, 28, 28]
    assert figure("capsnet") is None, "mnist-5k is not MNIST"
    evaluation.settings["data"]["name"] = "mnist"
    assert figure("capsnet") == "99.75"
    assert figure("capsnet", iterations=1, decoder=False) == "99.66"
    assert figure("cnn", preset="mnist-baseline") == "99.61"
    assert figure("capsnet", primary_types=8) is figure("cnn") is figure("orthcaps_s") is None
    assert "Published (%)" not in overview.build(evaluation)[0].tables[0].columns
    evaluation.settings["data"]["name"] = "fashion-mnist"
    assert figure("orthcaps_d") == "94.6"
    assert overview.build(evaluation)[0].tables[0].columns[-1] == "Published (%)"
    evaluation.settings["data"]["name"], evaluation.settings["task"]["name"] = "mnist", "overlapping"
    evaluation.data["input_shape"] = [1, 36, 36]
    assert (figure("capsnet"), figure("cnn", preset="overlapping-baseline")) == ("94.8", "91.9")
    evaluation.settings["data"]["limit"]["train"] = 1000
    assert figure("capsnet") is None


def test_nearly_uniform_couplings_fill_their_figure_and_uniform_ones_get_none(evaluation):
    def drawn(*ranges):
        for group, width in zip(evaluation.variants, ranges, strict=False):
            couplings = group.best.answers["routing"].arrays["couplings"]
            couplings[:] = 0.2 + width * np.linspace(0, 1, couplings.shape[2])
        return [chart for chart in routing.build(evaluation)[0].charts if chart.name.startswith("couplings-")]

    (chart,) = drawn(0, 2e-5)
    assert chart.name == "couplings-second"
    assert chart.figure.axes[0].images[0].get_clim() == pytest.approx((0.2, 0.20002), abs=1e-7)
    assert drawn(0, 0) == []


def test_controls_are_paired_by_the_one_option_that_differs(evaluation):
    rows = question_rows(evaluation, "redundancy")
    assert [(on.label, off.label) for on, off in option_pairs(rows, "orthogonal")] == [("second, own", "second, free")]
    assert option_pairs(rows, "decoder") == []


def test_a_plugin_may_draw_its_own_section(evaluation, plugins):
    evaluation.questions = ["accuracy", "noise"]
    plugins.write(
        noise="from pipeline.report.content import Section\n"
        "from pipeline.evaluation.questions.cost import Settings, measure\n"
        "def build(evaluation): return [Section('mine', 'Mine', 'My section', '')]"
    )
    assert [section.name for section in build_sections(evaluation)][-2:] == ["mine", "provenance"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "sit"}, r"evaluate\.by: the data has no column 'sit'\. Did you mean 'site'"),
        (
            {"accuracy": {"positive_class": "il"}},
            r"positive_class: 'il' is not one of two classes\. Did you mean 'ill'",
        ),
    ],
)
def test_names_that_the_data_lacks_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        check_against_data(with_questions()(**settings), blotches(["ill", "well"], columns=["site"]))


def test_a_new_question_gets_a_table(evaluation):
    evaluation.questions = ["accuracy", "noise"]
    for trial in evaluation.trials:
        trial.answers["noise"] = Answer({"drop": 0.25})
        trial.answers["noise"].keep(range(50), right=[trial.record.model == "cnn"] * 50)
    (section,) = [section for section in build_sections(evaluation) if section.title == "Noise"]
    assert section.tables[0].columns == ["Model", "Seeds", "drop"]
    assert section.tables[0].rows[0][2].value == 0.25
    assert section.findings[0].headline == "Lower for first and second."


def test_the_static_couplings_go_by_their_capsules_numbers_and_say_that_they_are_a_selection(awkward):
    evaluation = read_evaluation(awkward / "evaluation")
    answer = evaluation.variants[0].best.answers["routing"]
    answer.details["picture"] |= {
        "children": (children := [9 * n for n in range(answer.arrays["couplings"].shape[2])]),
        "all_children": 288,
    }
    (axes,) = [each.figure.axes[0] for each in routing.build(evaluation)[0].charts if each.name.startswith("couplings")]
    assert [int(label.get_text()) for label in axes.get_xticklabels()] == children
    assert f"{len(children)} of 288" in axes.get_xlabel()
