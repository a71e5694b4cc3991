"""The tables across a study's data sets, which open its report. Each data set has a page of its own."""

from collections.abc import Callable

from pipeline.evaluation.results import EvaluatedStudy, Group
from pipeline.report.content import Cell, Section, Table
from pipeline.report.rows import variant_rows
from pipeline.report.verdicts import effect_texts, verdict_text
from pipeline.report.wording import percent, whole


def _accuracies(
    name: str,
    heading: str,
    evaluations: list[EvaluatedStudy],
    groups_in: Callable[[EvaluatedStudy], list[Group]],
    of: str,
) -> Table:
    """A data set with imbalanced classes has its balanced accuracy too."""
    columns = [
        (each, metric)
        for each in evaluations
        for metric in ("accuracy", *(["balanced_accuracy"] if each.data["imbalanced"] else []))
    ]
    rows: list[list[Cell]] = [
        [
            group.name,
            whole(len(group.trials)),
            *(percent(groups_in(each)[place].spread("accuracy", metric), 2) for each, metric in columns),
        ]
        for place, group in enumerate(groups_in(evaluations[0]))
    ]
    headings = [each.dataset + (", balanced" if metric != "accuracy" else "") for each, metric in columns]
    return Table(name, f"Test accuracy (%) of {of} on each data set.", [heading, "Seeds", *headings], rows)


def _ablation(evaluations: list[EvaluatedStudy], place: int) -> Table:
    first = evaluations[0].ablations[place]
    of = f"{first.variant} in the ablation {first.name},"
    return _accuracies(f"datasets-{first.name}", "Setting", evaluations, lambda each: each.ablations[place].groups, of)


def _planned(reports: dict[str, list[Section]]) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            compared.question,
            one.setting,
            label,
            whole(one.found.size.seeds),
            "{1}{0} ({2})".format(
                (" points" if compared.measure.points else ""), *effect_texts(one.found, compared.measure.points)
            ),
            verdict_text(one.found),
        ]
        for label, sections in reports.items()
        for section in sections
        if section.name == "planned"
        for compared in section.comparisons
        for one in compared.contrasts
    ]
    questions = [row[:2] for row in rows]
    rows.sort(key=lambda row: questions.index(row[:2]))
    columns = ["Comparison", "Setting", "Data set", "Seeds", "Difference (95% interval)", "Verdict"]
    caption = (
        "The planned comparisons. They allow for added seeds, so they can be undecided where an answer above is not. "
        "Each data set is judged by itself, with no correction for their number."
    )
    return [Table("datasets.planned", caption, columns, rows)] if rows else []


def _sizes(evaluations: list[EvaluatedStudy]) -> Table:
    rows: list[list[Cell]] = [
        [
            each.dataset,
            each.data["name"],
            each.settings["task"]["name"],
            " × ".join(map(str, each.data["input_shape"])),
            *map(
                whole,
                (len(each.data["class_names"]), *(each.data["sizes"][split] for split in ("train", "val", "test"))),
            ),
        ]
        for each in evaluations
    ]
    columns = ["Data set", "Source", "Task", "Model input", "Classes", "Training", "Validation", "Test"]
    return Table("datasets.sizes", "The data sets, with their numbers of images.", columns, rows)


def build(evaluations: list[EvaluatedStudy], reports: dict[str, list[Section]]) -> list[Section]:
    """`reports` are the sections of each data set, by label."""
    variants = _accuracies("datasets", "Model", evaluations, lambda each: each.variants, "the variants")
    variants.colours, variants.opening = [row.look.colour for row in variant_rows(evaluations[0])], True
    ablations = [_ablation(evaluations, place) for place in range(len(evaluations[0].ablations))]
    reading = "Every model is trained anew on each data set, and is built for its images and its classes."
    tables = [variants, *_planned(reports), *ablations, _sizes(evaluations)]
    return [Section("datasets", "Across data sets", "Across the data sets", reading, tables=tables)]
