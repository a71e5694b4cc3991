"""Lay the sections out: `report.html`, with `tables/` and `figures/` beside it, and the lines for the terminal."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from rich import box
from rich.console import Console

from capsmodels.common.atomic import write_atomically
from pipeline.evaluation.exports import write_csv
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.paths import REPORTS
from pipeline.report import across
from pipeline.report.charts import styled
from pipeline.report.comparisons import margins
from pipeline.report.content import Finding, NotApplicableCell, Number, Section
from pipeline.report.figures import Embedded, write_figures
from pipeline.report.sections import build_sections, tuning
from pipeline.report.sections.overview import BEST
from pipeline.report.tables import for_terminal, write_table
from pipeline.report.wording import counted, seeds_of

MOST_ANSWERS = 5
COMPARISON_COLUMNS = [
    "section",
    "measure",
    "setting",
    "baseline",
    "difference",
    "low",
    "high",
    "verdict",
    "dataset",
    "table",
]
TASK_TITLES = {
    "plain": "{}",
    "placed": "{}, placed on a canvas",
    "overlapping": "overlapping {}",
    "coloured": "coloured {}",
}


def leading_findings(sections: list[Section]) -> list[Finding]:
    """Where they rest on different numbers of seeds, each says its own."""
    found = [
        finding._replace(question=finding.question or section.title, figure=finding.figure or section.name)
        for section in sections
        for finding in section.findings
        if finding.leading
    ]
    if len({finding.seeds for finding in found} - {0}) < 2:
        return found
    return [f._replace(evidence=f"{f.evidence}, {counted(f.seeds, 'seed')}") if f.seeds else f for f in found]


def opening_findings(sections: list[Section]) -> list[Finding]:
    """The best model, then the planned comparisons. Only a study that plans none opens with other questions."""
    found = leading_findings(sections)
    names = {each.name for section in sections if section.name == "planned" for each in section.comparisons}
    planned = [finding for finding in found if finding.figure in names]
    best = [finding for finding in found if finding.figure == BEST]
    return [*best, *(planned or [finding for finding in found if finding not in best])][:MOST_ANSWERS]


def _render(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["number_cell"] = lambda cell: isinstance(cell, Number)
    environment.tests["not_applicable"] = lambda cell: isinstance(cell, NotApplicableCell)
    return environment.get_template(template).render(content)


def render_page(evaluation: EvaluatedStudy, sections: list[Section], figures: dict[str, Embedded]) -> str:
    data = evaluation.data
    facts = [
        counted(len(evaluation.variants), "variant"),
        seeds_of(evaluation.variants),
        counted(len(data["class_names"]), "class", "classes"),
        counted(data["sizes"]["train"], "training image"),
        counted(data["sizes"]["test"], "test image"),
    ]
    task = evaluation.settings["task"]["name"]
    title = "Capsule networks on " + TASK_TITLES.get(task, f"{{}} ({task})").format(data["name"])
    if (name := evaluation.dataset or evaluation.settings.get("name")) and name != data["name"]:
        title = f"{name}: {title[0].lower()}{title[1:]}"
    answers = opening_findings(sections)
    return _render(
        "report.html",
        title=title,
        facts=facts,
        answers=answers,
        more_answers=[finding for finding in leading_findings(sections) if finding not in answers],
        margins=margins(evaluation),
        shows_threshold=any(
            "θ=" in f"{each.question}{each.headline}{each.evidence}" for each in leading_findings(sections)
        ),
        groups=len(set(evaluation.images.groups or [])),
        seeds=min(len(group.trials) for group in evaluation.variants),
        outdated="scores" not in evaluation.variants[0].best.answers["accuracy"].arrays,
        warnings=data["warnings"],
        sections=sections,
        figures=figures,
        figure_folder=Path("figures", evaluation.dataset).as_posix(),
    )


def _render_across(
    evaluations: list[EvaluatedStudy], sections: list[Section], reports: dict[str, list[Section]]
) -> str:
    first = evaluations[0]
    return _render(
        "datasets.html",
        title=f"{first.settings['name']}: capsule networks on {counted(len(evaluations), 'data set')}",
        facts=[counted(len(first.variants), "variant"), seeds_of(first.variants)],
        pages=[(label, f"{REPORTS}/{label}.html", opening_findings(own)[0]) for label, own in reports.items()],
        warnings=[f"{each.dataset}: {warning}" for each in evaluations for warning in each.data["warnings"]],
        sections=sections,
    )


def _write_tables(folder: Path, sections: list[Section]) -> None:
    for table in (table for section in sections for table in section.tables):
        write_table(folder, table)


def write_report(evaluations: list[EvaluatedStudy], folder: Path) -> tuple[list[Section], Path]:
    """Returns the sections of `report.html`, and its path. With several data sets, that is the page across them."""
    page, reports, rows = folder / "report.html", {}, list[list[object]]()
    write_atomically(folder / REPORTS / ".keep", b"")  # DVC warns of an empty output.
    for evaluation in evaluations:
        label = evaluation.dataset
        with styled():
            reports[label] = sections = build_sections(evaluation)
            figures = write_figures(folder / "figures" / label, [chart for each in sections for chart in each.charts])
        _write_tables(folder / "tables" / label, sections)
        rows += comparison_rows(sections, label or evaluation.data["name"])
        own_page = folder / REPORTS / f"{label}.html" if label else page
        write_atomically(own_page, render_page(evaluation, sections, figures).encode())
    write_csv(folder / "comparisons.csv", [COMPARISON_COLUMNS, *rows])
    if "" not in reports:
        sections = across.build(evaluations, reports) + tuning.build(*evaluations)
        _write_tables(folder / "tables", sections)
        write_atomically(page, _render_across(evaluations, sections, reports).encode())
    return sections, page


def comparison_rows(sections: list[Section], dataset: str) -> Iterator[list[object]]:
    for section in sections:
        for compared in section.comparisons:
            for setting, baseline, _, found, *_ in compared.contrasts:
                numbers = [each if math.isfinite(each) else None for each in (found.difference, found.low, found.high)]
                pair = [section.name, compared.measure.name, setting, baseline]
                yield [*pair, *numbers, found.verdict, dataset, compared.name]


def print_results(sections: list[Section], page: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(for_terminal(sections[0].tables[0], box.SIMPLE_HEAD))
    for finding in opening_findings(sections):
        console.print(finding.question, style="bold", soft_wrap=True)
        console.print(f"  {finding.headline} [{finding.evidence}]", soft_wrap=True)
    console.print(f"\nReport: {page.resolve()}", style="bold", soft_wrap=True)
