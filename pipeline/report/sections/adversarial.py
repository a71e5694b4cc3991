"""Accuracy under attack, and whether a masked gradient flatters it."""

from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts
from pipeline.report.comparisons import against, against_control, families, kept, on_sample
from pipeline.report.content import Cell, Chart, ComparisonTable, Section, Wording
from pipeline.report.rows import Row, answered, model_table, only_variants, question_rows
from pipeline.report.wording import counted, percent

QUESTION = "adversarial"
ATTACKS = {"fgsm": "FGSM", "pgd": "PGD", "vote": "Vote attack"}


def _chart(rows: list[Row], attack: str, epsilons: list[float]) -> Chart:
    series = [
        charts.Series(
            row.label,
            row.look,
            epsilons,
            [[100 * value for value in answer.details[attack]] for answer in row.group.answers(QUESTION)],
        )
        for row in rows
    ]
    return charts.lines(f"adversarial-{attack}", ATTACKS[attack], series, "ε", "Accuracy (%)", ylim=(-3, 103))


def _strengths(evaluation: EvaluatedStudy) -> list[float]:
    return sorted({*evaluation.settings["evaluate"][QUESTION]["epsilons"]} - {0})


def middle_epsilon(evaluation: EvaluatedStudy) -> str:
    """The one at which models are compared."""
    strengths = _strengths(evaluation)
    return f"{strengths[len(strengths) // 2]:g}"


def _comparisons(evaluation: EvaluatedStudy, rows: list[Row]) -> list[ComparisonTable]:
    epsilon = middle_epsilon(evaluation)
    worst, vote, pgd = (f"{attack}_{epsilon}" for attack in ("worst", "vote", "pgd"))
    measure = on_sample(evaluation, QUESTION, worst, f"attacked_accuracy_{epsilon}")
    comparisons = [
        ComparisonTable(
            f"adversarial-differences{suffix}",
            f"Under attack at ε = {epsilon}, is any model more accurate than {baseline.label}{where}?",
            f"Accuracy under all attacks at ε = {epsilon}, against {baseline.label}{where}",
            measure,
            against(measure, kept(QUESTION, worst), members, baseline),
            Wording("Yes: {}", "Less accurate: {}", "As accurate: {}", +1),
            leading=not where,
        )
        for suffix, where, members, baseline in families(evaluation, rows)
    ]
    measure = measure._replace(name=f"vote_attack_accuracy_{epsilon}")
    masking = ComparisonTable(
        "adversarial-masking",
        "Does routing mask the gradient, so that PGD flatters a model?",
        f"Accuracy under the vote attack, against PGD, at ε = {epsilon}",
        measure,
        against_control(measure, kept(QUESTION, vote), only_variants(rows), "PGD", kept(QUESTION, pgd)),
        Wording("No, PGD is the stronger attack on {}", "Yes for {}", "No for {}", -1),
        leading=False,
    )
    return [*comparisons, masking]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows, settings = question_rows(evaluation, QUESTION), evaluation.settings["evaluate"][QUESTION]
    attacked, strengths = answered(rows, QUESTION), _strengths(evaluation)
    faced = {attack: [row for row in attacked if attack in row.featured(QUESTION).details] for attack in ATTACKS}
    names = {"fgsm": "FGSM", "pgd": "PGD"} | ({"vote": "Vote"} if faced["vote"] else {})
    metrics = {"Clean": "pgd_0"}
    metrics |= {
        f"{name} {epsilon:g}": f"{attack}_{epsilon:g}" for attack, name in names.items() for epsilon in strengths
    }
    images = max(row.featured(QUESTION).images for row in rows) or settings["images"]

    def cells(row: Row) -> list[Cell]:
        return [percent(row.group.spread(QUESTION, metric), 0) for metric in metrics.values()]

    caption = (
        f"Accuracy (%) on {counted(images, 'test image')} at each ε. PGD takes {counted(settings['steps'], 'step')} "
        "from one random start."
    )
    section = Section(
        QUESTION,
        "Attacks",
        "Is it robust to adversarial attacks?",
        "Every pixel, in [0, 1], may move by up to ε. FGSM takes one step along the gradient and PGD several. The vote "
        "attack is PGD on a copy without routing, in case routing hides the gradient. Models are compared by the "
        "images that survive every attack. A stronger attack could only lower these curves, so a high one proves no "
        "robustness.",
        tables=[model_table(QUESTION, caption, rows, QUESTION, list(metrics), cells)],
    )
    if attacked and strengths:
        section.charts = [_chart(members, attack, [0, *strengths]) for attack, members in faced.items() if members]
        section.comparisons = _comparisons(evaluation, attacked)
    return [section]
