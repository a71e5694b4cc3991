"""Whether routing does anything: the couplings, and accuracy without them."""

from typing import Any

import numpy as np

from capsmodels.common.sheets import as_rgb
from capsmodels.statistics import spread
from pipeline.evaluation.exports import file_stem
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts, pictures
from pipeline.report.comparisons import against_control, families, kept, margins, on_sample
from pipeline.report.content import Cell, Chart, ComparisonTable, Section, Table, Widget, Wording
from pipeline.report.rows import Row, answered, model_table, only_variants, question_rows, told_apart
from pipeline.report.wording import counted, number, percent, whole

COLUMNS = [
    "Entropy",
    "Zero couplings (%)",
    "Variation",
    "Dead capsules (%)",
    "Accuracy (%)",
    "With uniform couplings (%)",
    "With another image's (%)",
    "With another's of its class (%)",
]
ROUNDING = 1e-6  # Couplings that differ by less are uniform, and a figure of them would be blank.
CONTROLS = {
    "uniform": "uniform couplings",
    "borrowed": "another image's couplings",
    "same_class": "those of another image of the same class",
}
SAME_CLASS = Wording(
    "Yes for {}, so they follow more than the class",
    "No for {}: the borrowed ones give the class away",
    "No for {}",
    +1,
)


def _cells(row: Row) -> list[Cell]:
    formats = {"entropy": number, "zero_couplings": percent, "variation": number, "dead": percent}
    formats |= {f"{couplings}_accuracy": percent for couplings in ("learned", *CONTROLS)}
    return [as_cell(row.group.spread("routing", metric)) for metric, as_cell in formats.items()]


def _layer_table(rows: list[Row]) -> Table:
    body: list[list[Cell]] = []
    for row in rows:
        for layer in row.featured("routing").details["layers"]:
            seeds = [answer.details["layers"][layer] for answer in row.group.answers("routing")]
            found = {key: spread([seed[key] for seed in seeds]) for key in seeds[0]}
            couplings = [
                number(found.get("entropy")),
                percent(found.get("zero_couplings")),
                number(found.get("variation")),
            ]
            body.append([row.label, layer, whole(len(seeds)), *couplings, percent(found["dead"])])
    return Table(
        "routing-layers", "Couplings in each layer.", ["Model", "Layer", "Seeds", *COLUMNS[:4]], body, folded=True
    )


def _widget_data(names: list[str], row: Row) -> dict[str, Any]:
    answer = row.featured("routing")
    picture = answer.details["picture"]
    examples = [
        {
            "name": " + ".join(names[label] for label in picture["labels"][place]),
            "input": pictures.png_address(as_rgb(answer.arrays["inputs"][place])),
            "parents": [names[parent] for parent in picture["parents"][place]],
            "scores": [round(score, 5) for score in picture["scores"][place]],
            "couplings": couplings.astype(float).round(7).tolist(),
        }
        for place, couplings in enumerate(answer.arrays["couplings"])
    ]
    return {
        "name": row.label,
        "colour": row.look.colour,
        "children": picture["children"],
        "all_children": picture["all_children"],
        "classes": len(names),
        "smallest": round(float(answer.arrays["couplings"].min()), 7),
        "largest": round(float(answer.arrays["couplings"].max()), 7),
        "examples": examples,
    }


def _coupling_chart(names: list[str], row: Row) -> Chart:
    data = _widget_data(names, row)
    example, children = data["examples"][0], data["children"]
    title = f"{row.label}: couplings for an image of “{example['name']}”"
    across, down = "Child capsule", "Class"
    if len(children) < data["all_children"]:
        images = counted(len(data["examples"]), "image")
        across += f": the {len(children)} of {data['all_children']:,} that\nvary most between {images}"
    if len(example["parents"]) < len(names):
        down += f": the {len(example['parents'])} highest"
    values, name = np.array(example["couplings"]), f"couplings-{file_stem(row.label)}"
    chart = pictures.matrix(name, title, values, example["parents"], [], across, down, "Coupling")
    chart.figure.axes[0].set_xticks(range(len(children)), map(str, children), rotation=90, fontsize=5)
    return chart


def _convergence(rows: list[Row]) -> list[Chart]:
    def moved(row: Row) -> list[list[float]]:
        return [answer.details["moved_by_iteration"] for answer in row.group.answers("routing")]

    iterative, series = [row for row in rows if any(moved(row))], []
    for row in told_apart(iterative) if iterative else []:
        longest = max(map(len, moved(row)))
        padded = [[100 * share for share in seed] + [0.0] * (longest - len(seed)) for seed in moved(row)]
        series.append(charts.Series(row.label, row.look, range(2, longest + 2), padded))
    if not series:
        return []
    return [
        charts.lines(
            "routing-convergence",
            "Convergence of iterative routing",
            series,
            "Iteration",
            "Coupling that moved (%)",
            ylim=(0, None),
        )
    ]


def _comparisons(evaluation: EvaluatedStudy, rows: list[Row]) -> list[ComparisonTable]:
    measure = on_sample(evaluation, "routing", "learned", "accuracy", size_key="uniform_images")
    measure = measure._replace(margin=margins(evaluation)[0])
    return [
        ComparisonTable(
            f"routing-against-{control.replace('_', '-')}{suffix}",
            f"Are a trained model's own couplings more accurate than {words}{where}?",
            f"Accuracy with own couplings, against {words}{where}",
            measure,
            against_control(measure, kept("routing", "learned"), members, words, kept("routing", control)),
            SAME_CLASS if control == "same_class" else Wording("Yes for {}", "Less accurate for {}", "No for {}", +1),
            noun="setting" if where else "model",
            leading=not where,
        )
        for suffix, where, members, _ in families(evaluation, rows)
        for control, words in CONTROLS.items()
    ]


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows, names = question_rows(evaluation, "routing"), evaluation.data["class_names"]
    section = Section(
        "routing",
        "Routing",
        "Does routing do anything?",
        "If routing matters, couplings are far from uniform (entropy below 1) and differ between images (variation "
        "above 0), and accuracy falls when they are made uniform or taken from another image. A fall shows that the "
        "trained weights rely on them, not that a model trained without routing would be worse: that takes an "
        "ablation. If couplings followed only the class, those of any other image would do harm, and those of one of "
        "the same class none. The latter could even help, by giving the class away.",
        tables=[model_table("routing", "Routing.", rows, "routing", COLUMNS, _cells)],
    )
    routed = answered(rows, "routing")
    if not routed:
        return [section]

    answer = routed[0].featured("routing")
    section.tables[0].caption = (
        f"Couplings on {counted(answer.images, 'test image')}, averaged over the routing layers, and accuracy on "
        f"{answer.details['uniform_images']:,}. Variation is a coupling's standard deviation between images, divided "
        "by the mean coupling. Dead capsules, in the worst layer, never reach "
        f"{100 * evaluation.settings['evaluate']['routing']['dead_below']:g}% of that layer's greatest length."
    )
    section.tables.append(_layer_table(routed))
    dots = [
        charts.Dots(
            row.label,
            row.look,
            [100 * value for value in row.group.values("routing", "learned_accuracy")],
            controls=[100 * row.group.mean("routing", f"{control}_accuracy") for control in CONTROLS],
        )
        for row in routed
    ]
    section.charts = [
        charts.dots(
            "routing-uniform",
            "With and without routing",
            dots,
            "Accuracy (%)",
            ["own", "uniform", "any other's", "same class"],
        )
    ]
    section.charts += _convergence(routed)
    section.comparisons = _comparisons(evaluation, routed)
    if pictured := [row for row in only_variants(routed) if "picture" in row.featured("routing").details]:
        section.widget = Widget("couplings", [_widget_data(names, row) for row in pictured])
        varied = [row for row in pictured if np.ptp(row.featured("routing").arrays["couplings"][0]) > ROUNDING]
        section.charts += [_coupling_chart(names, row) for row in varied[:1]]
    return [section]
