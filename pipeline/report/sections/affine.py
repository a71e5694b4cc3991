"""Accuracy under affine changes, and the CapsNet paper's protocol."""

from capsmodels.statistics import spread
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts, pictures, published
from pipeline.report.comparisons import (
    Outcomes,
    against,
    baseline_variant,
    families,
    has_capsules,
    kept,
    on_sample,
    ratio,
)
from pipeline.report.content import Cell, Chart, ComparisonTable, Measure, Section, Wording
from pipeline.report.rows import Row, model_table, question_rows
from pipeline.report.wording import counted, listed, percent

AXES = {"rotation": "Degrees, either way", "scale": "Factor", "shear": "Slope, either way", "shift": "Pixels"}
PROTOCOL_SETS = {"generated": "generated affine digits", "affnist": "the official affNIST digits"}
BUILT_IN = ("capsnet", "efficient_capsnet", "orthcaps_s", "orthcaps_d", "cnn")
KEPT = ratio("affine", "changed", "clean")


def _pools(row: Row) -> bool:
    """Global pooling ignores position by construction."""
    record = row.group.best.record
    head = record.options.get("head") or ("flatten" if record.options.get("kernels") else "pool")  # as older ones had
    return record.model == "cnn" and head == "pool"


def _shares(row: Row) -> str:
    record = row.group.best.record
    if _pools(row):
        return "everything: it pools globally"
    if record.model == "matrix_capsnet":
        return "everything, with coordinates added"
    if record.model not in BUILT_IN:
        return "not known"
    return "convolutions and vote matrices" if record.options.get("shared_weights") else "convolutions only"


def _comparisons(
    evaluation: EvaluatedStudy,
    rows: list[Row],
    name: str,
    measure: Measure,
    outcomes: Outcomes,
    question: str,
    title: str,
) -> list[ComparisonTable]:
    """A control that pools globally wins for that reason alone, so one that does not is preferred."""
    comparisons = []
    for suffix, where, members, baseline in families(evaluation, rows):
        fair = [row for row in members if not _pools(row)]
        if not where and _pools(baseline) and not all(map(has_capsules, fair)):
            baseline = baseline_variant(fair)
        rival = baseline.label + (", which pools over positions" if _pools(baseline) else "") + where
        comparisons.append(
            ComparisonTable(
                name + suffix,
                f"{question} than {rival}?",
                f"{title}, against {baseline.label}{where}",
                measure,
                against(measure, outcomes, members, baseline),
                Wording("Yes: {}", "Less robust: {}", "As robust: {}", +1),
                leading=not where,
            )
        )
    return comparisons


def _sweep(rows: list[Row], kind: str) -> Chart:
    series = [
        charts.Series(
            row.label,
            row.look,
            row.featured("affine").details[kind]["amounts"],
            [[100 * value for value in answer.details[kind]["accuracy"]] for answer in row.group.answers("affine")],
        )
        for row in rows
    ]
    return charts.lines(f"affine-{kind}", kind.capitalize(), series, AXES[kind], "Accuracy (%)", ylim=(0, 103))


def _seen_in_training(evaluation: EvaluatedStudy, rows: list[Row]) -> str:
    augments = [row.group.best.record.recipe["augment"] for row in rows]
    largest = {key: max(augment[key] or 0 for augment in augments) for key in ("shift", "rotate", "scale", "crop")}
    phrases = {
        "shift": f"shifts of up to {counted(largest['shift'], 'pixel')}",
        "rotate": f"rotations of up to {largest['rotate']:g}°",
        "scale": f"changes of scale of up to {largest['scale']:.0%}",
        "crop": "enlarged crops",
    }
    seen = [phrase for key, phrase in phrases.items() if largest[key]]
    if evaluation.settings["task"]["name"] in ("placed", "overlapping"):
        seen.append("random positions")
    return f"Training saw {listed(seen)}, and no other affine change." if seen else "Training saw no affine change."


def _protocol(evaluation: EvaluatedStudy, rows: list[Row]) -> Section:
    answer = rows[0].featured("affine")
    sets = {name: answer.details[f"{name}_images"] for name in PROTOCOL_SETS if f"{name}_images" in answer.details}
    figures = {row.label: published.published_affnist(evaluation, row.group) for row in rows if "affnist" in sets}
    quoted = any(figures.values())

    def cells(row: Row) -> list[Cell]:
        return [
            percent(row.group.record_spread("val_accuracy"), 2),
            percent(row.group.spread("accuracy", "accuracy"), 2),
            *(percent(row.group.spread("affine", f"{name}_accuracy")) for name in sets),
            *([figures.get(row.label)] if quoted else []),
        ]

    columns = [
        "Validation (%)",
        "Test (%)",
        *({"generated": "Generated (%)", "affnist": "affNIST (%)"}[name] for name in sets),
    ]
    caption = "Accuracy on images like those of training, and on " + listed(
        f"{PROTOCOL_SETS[name]} ({count:,})" for name, count in sets.items()
    )
    caption += f". {published.SOURCES}" if quoted else "."
    section = Section(
        "affine-protocol",
        "Affine protocol",
        "The CapsNet paper's affine protocol",
        "Models are trained on digits that only change position, then tested on digits that are also rotated, sheared "
        "and stretched. The comparison is fair only as far as their validation accuracies match.",
        tables=[
            model_table(
                "affine-protocol", caption, rows, "affine", columns + (["Published (%)"] if quoted else []), cells
            )
        ],
    )
    for name in sets:
        words = PROTOCOL_SETS[name]
        section.comparisons += _comparisons(
            evaluation,
            rows,
            f"affine-{name}-differences",
            on_sample(evaluation, "affine", name, f"{name}_accuracy", size_key="protocol_images"),
            kept("affine", name),
            f"On {words}, is any model more accurate",
            f"Accuracy on {words}",
        )
        dots = [
            charts.Dots(row.label, row.look, [100 * v for v in row.group.values("affine", f"{name}_accuracy")])
            for row in rows
        ]
        section.charts += [
            charts.dots(f"affine-{name}", f"On {words}", dots, "Accuracy (%)"),
            pictures.captioned_images(
                f"affine-{name}-examples",
                f"Examples of {words}",
                answer.arrays[name][:8],
                [[""]] * len(answer.arrays[name][:8]),
            ),
        ]
    if "affnist" not in sets:
        section.notes.append(
            "These digits are generated here. To add the official set, give `evaluate.affine.affnist`."
        )
    return section


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows = question_rows(evaluation, "affine")
    answer = rows[0].featured("affine")
    kinds = [kind for kind in AXES if kind in answer.details]
    metrics = ["clean", *kinds]

    def cells(row: Row) -> list[Cell]:
        shares = KEPT(row.group)
        accuracies = [percent(row.group.spread("affine", f"{metric}_accuracy")) for metric in metrics]
        return [*accuracies, None if shares is None else percent(spread(shares.mean(1).tolist())), _shares(row)]

    columns = ["Unchanged", *map(str.capitalize, kinds), "Kept (%)", "Shared over positions"]
    caption = (
        f"Accuracy (%) on {counted(answer.images, 'test image')}: unchanged, and averaged over the amounts of each "
        "change. Kept is their mean as a share of the unchanged accuracy."
    )
    section = Section(
        "affine",
        "Affine changes",
        "Is it robust to affine changes it never saw?",
        "The flatter a curve, the more robust the model. Models may also differ in which weights they share over "
        f"positions, so the table lists that. {_seen_in_training(evaluation, rows)}",
        comparisons=_comparisons(
            evaluation,
            rows,
            "affine-differences",
            on_sample(evaluation, "affine", "changed", "accuracy_kept"),
            KEPT,
            "Under affine changes, does any model keep more of its accuracy",
            "Share of accuracy kept",
        ),
        charts=[_sweep(rows, kind) for kind in kinds],
        tables=[model_table("affine", caption, rows, "affine", columns, cells)],
    )
    if any(f"{name}_images" in answer.details for name in PROTOCOL_SETS):
        return [_protocol(evaluation, rows), section]
    section.notes.append("The CapsNet paper's protocol needs its own training: see `studies/affine.yaml`.")
    return [section]
