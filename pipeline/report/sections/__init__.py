"""One file a part of the report. Each has `build(evaluation) -> list[Section]`."""

from pipeline.evaluation.exports import file_stem
from pipeline.evaluation.question import OUTCOME
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.extensions import QUESTIONS, load_plugins
from pipeline.report import charts, verdicts
from pipeline.report.comparisons import against, families, kept, on_sample
from pipeline.report.content import ComparisonTable, Section, Wording
from pipeline.report.rows import answered, model_table, question_rows
from pipeline.report.sections import (
    ablations,
    adversarial,
    affine,
    breakdown,
    corruption,
    equivariance,
    errors,
    learning,
    overview,
    planned,
    provenance,
    reconstruction,
    redundancy,
    routing,
    training_size,
    tuning,
)
from pipeline.report.wording import number

BY_QUESTION = {
    "accuracy": (errors, breakdown),
    "affine": (affine,),
    "corruption": (corruption,),
    "reconstruction": (reconstruction,),
    "equivariance": (equivariance,),
    "routing": (routing,),
    "redundancy": (redundancy,),
    "adversarial": (adversarial,),
    "cost": (),  # part of the overview
}


def _plain(evaluation: EvaluatedStudy, question: str) -> Section:
    """A table of the metrics of a question that has no section of its own, and its outcomes compared."""
    rows = question_rows(evaluation, question)
    metrics = list(dict.fromkeys(metric for row in rows for metric in row.featured(question).metrics))
    name, title = f"question-{question}", question.replace("_", " ").capitalize()
    table = model_table(
        name,
        f"The metrics of {question}.",
        rows,
        question,
        metrics or ["Result"],
        lambda row: [number(row.group.spread(question, metric), 4) for metric in metrics],
    )
    arrays = dict.fromkeys(array for row in rows for array in row.featured(question).arrays)
    comparisons = [
        ComparisonTable(
            f"{name}.{file_stem(outcome)}{suffix}",
            f"{title}: does any model differ from {baseline.label} in {outcome}{where}?",
            f"{title}: {outcome}, against {baseline.label}{where}",
            measure := on_sample(evaluation, question, outcome, outcome, points=False),
            against(measure, kept(question, outcome), members, baseline),
            Wording("Higher for {}", "Lower for {}", "No difference that matters for {}"),
        )
        for outcome in (array.removeprefix(OUTCOME) for array in arrays if array.startswith(OUTCOME))
        for suffix, where, members, baseline in families(evaluation, answered(rows, question))
    ]
    return Section(name, title, title, f"Measured by `plugins/{question}.py`.", tables=[table], comparisons=comparisons)


def _answered(section: Section) -> Section:
    """Each table of comparisons becomes a finding, a forest plot and a table."""
    section.comparisons = [compared for compared in section.comparisons if compared.contrasts]
    section.findings = [*map(verdicts.finding, section.comparisons), *section.findings]
    section.charts = [*map(charts.forest, section.comparisons), *section.charts]
    section.tables += map(verdicts.table, section.comparisons)
    return section


def build_sections(evaluation: EvaluatedStudy) -> list[Section]:
    asked = [part for question, parts in BY_QUESTION.items() if question in evaluation.questions for part in parts]
    parts = (overview, planned, ablations, training_size, learning, *asked)
    sections = [section for part in parts for section in part.build(evaluation)]
    for question in (question for question in evaluation.questions if question not in BY_QUESTION):
        load_plugins()
        own = QUESTIONS.get(question).build if question in QUESTIONS.names() else None
        sections += own(evaluation) if own else [_plain(evaluation, question)]
    return [*map(_answered, sections), *tuning.build(evaluation), *provenance.build(evaluation)]
