"""The comparisons that the study fixed before it ran."""

from typing import Any, NamedTuple

import numpy as np

from capsmodels.statistics import ALPHA
from pipeline.data.prepared import HELD_OUT
from pipeline.evaluation.exports import distinct_stems
from pipeline.evaluation.looks import planned_looks, seeds_reached
from pipeline.evaluation.results import EvaluatedStudy, Group
from pipeline.report.comparisons import Outcomes, against, correct, in_conditions, kept, on_sample, on_test_split
from pipeline.report.content import ComparisonTable, Contrast, Measure, Section, Wording
from pipeline.report.rows import Row, setting_rows, variant_rows
from pipeline.report.sections.adversarial import middle_epsilon
from pipeline.report.sections.equivariance import r_squared, r_squared_measure
from pipeline.report.wording import listed

POSE = ["rotation", "scale", "shift", "thickness"]
WORDS = {
    "accuracy": "test accuracy",
    "unseen_accuracy": "accuracy in unseen conditions",
    "familiar_accuracy": "accuracy in familiar conditions",
    "affine_accuracy": "accuracy on affine digits",
    "attacked_accuracy": "accuracy under all attacks",
    "corrupted_accuracy": "accuracy on corrupted images",
    "pose_r2": "R² for pose",
    "pose_gain": "R² for pose, less that of no map",
    "hue_r2": "R² for hue",
    "hue_gain": "R² for hue, less that of no map",
}


def measured(evaluation: EvaluatedStudy, name: str) -> tuple[Measure, Outcomes]:
    what, _, kind = name.partition("_")
    if name == "accuracy":
        return on_test_split(evaluation), correct
    if what in ("unseen", "familiar"):
        return in_conditions(evaluation, name, np.array(evaluation.images.columns[HELD_OUT]) == what)
    if what == "affine":
        measure = on_sample(evaluation, "affine", "generated", name, size_key="protocol_images")
        return measure._replace(margin=on_test_split(evaluation).margin), kept("affine", "generated")
    if what == "attacked":
        worst = f"worst_{middle_epsilon(evaluation)}"
        return on_sample(evaluation, "adversarial", worst, name), kept("adversarial", worst)
    if what == "corrupted":
        return on_sample(evaluation, "corruption", "corrupted", name), kept("corruption", "corrupted")
    changes = POSE if what == "pose" else ["hue"]

    def gain(group: Group) -> np.ndarray | None:
        mapped, unmapped = (r_squared(changes, guess)(group) for guess in ("map", "identity"))
        return None if mapped is None or unmapped is None else mapped - unmapped

    return r_squared_measure(evaluation, changes, name), gain if kind == "gain" else r_squared(changes)


def planned_comparisons(evaluation: EvaluatedStudy) -> dict[str, dict[str, Any]]:
    """As saved: their settings class would make the report depend on every question and model."""
    return evaluation.settings["evaluate"].get("comparisons", {})


def comparison_names(evaluation: EvaluatedStudy) -> dict[str, str]:
    """What the report calls each planned comparison."""
    return {name: f"planned-{stem}" for name, stem in distinct_stems(list(planned_comparisons(evaluation))).items()}


class Judged(NamedTuple):
    """A planned comparison as it stands. Its members go by the labels that the study wrote."""

    measure: Measure
    looks: list[int]
    baseline: Row
    contrasts: dict[str, Contrast]
    means: dict[str, float]  # by the name that is shown, each over the most seeds that were used


def _members(evaluation: EvaluatedStudy, labels: list[str]) -> dict[str, Row]:
    """Settings of one ablation are shown without its name."""
    rows = {f"{each.name}/{row.label}": row for each in evaluation.ablations for row in setting_rows(evaluation, each)}
    rows |= {row.label: row for row in variant_rows(evaluation)}
    is_one_family = len({rows[label].seeds_key for label in labels}) == 1
    return {label: rows[label] if is_one_family else rows[label]._replace(label=label) for label in labels}


def judge(evaluation: EvaluatedStudy, name: str) -> Judged:
    """Each setting is at a look of its own, since `settle` leaves one alone once it has a verdict."""
    plan, settled = planned_comparisons(evaluation)[name], evaluation.settings["settled"]
    rows = _members(evaluation, [plan["baseline"], *plan["variants"]])
    measure, outcomes = measured(evaluation, plan["measure"])
    measure, baseline = measure._replace(margin=plan["margin"] or measure.margin), rows[plan["baseline"]]
    looks = planned_looks(evaluation.settings["evaluate"]["looks"], len(baseline.group.trials))
    judged, reached = Judged(measure, looks, baseline, {}, {}), {}
    for label in plan["variants"]:
        reached[label] = seeds_reached(settled, name, label, looks[0])
        row, base = (each._replace(group=each.group.at_look(reached[label])) for each in (rows[label], baseline))
        for contrast in against(measure, outcomes, [row], base, ALPHA / len(plan["variants"]), looks):
            judged.contrasts[label] = contrast
    for label, seeds in {plan["baseline"]: max(reached.values()), **reached}.items():
        if (found := outcomes(rows[label].group.at_look(seeds))) is not None:
            judged.means[rows[label].label] = float(found.mean())
    return judged


def build(evaluation: EvaluatedStudy) -> list[Section]:
    plans, schedules = planned_comparisons(evaluation), set()
    reading = "These are the study's `evaluate.comparisons`. The intervals of each hold together."
    section = Section("planned", "Planned comparisons", "What did the study set out to compare?", reading)
    for name, in_report in comparison_names(evaluation).items():
        judged, words = judge(evaluation, name), WORDS[plans[name]["measure"]]
        if len(judged.contrasts) < len(plans[name]["variants"]):
            section.notes.append(f"{name}: {words} could not be measured for every variant.")
        if len(judged.looks) > 1:
            schedules.add(listed(map(str, judged.looks)))
        baseline = f"“{judged.baseline.label}”" if judged.baseline.ablation else judged.baseline.label
        if judged.baseline.ablation:
            baseline = f"{judged.baseline.ablation.variant} with {baseline}"
        section.comparisons.append(
            ComparisonTable(
                in_report,
                f"{name}: does {words} differ from that of {baseline}?",
                f"{words[0].upper()}{words[1:]}, against {baseline}",
                judged.measure,
                list(judged.contrasts.values()),
                Wording("Higher for {}", "Lower for {}", "Equivalent for {}"),
                noun="setting" if judged.baseline.ablation else "model",
            )
        )
    if schedules:
        section.reading += (
            f" They also allow for looks at {', or '.join(sorted(schedules))} seeds, so `capsmodels settle` may add "
            "seeds until there is a verdict. No other part of the report uses the seeds that it adds."
        )
    return [section] if plans else []
