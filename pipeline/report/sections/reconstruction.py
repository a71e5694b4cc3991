"""What the decoder draws: two overlapping objects each alone, and the meaning of a capsule's dimensions."""

from typing import Any

import numpy as np

from capsmodels.common.sheets import as_rgb, mosaic
from pipeline.evaluation.exports import distinct_stems
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import pictures, published
from pipeline.report.comparisons import against_control, on_sample, ratio
from pipeline.report.content import Cell, Chart, ComparisonTable, NotApplicableCell, Section, Widget, Wording
from pipeline.report.rows import Row, answered, model_table, only_variants, question_rows, variant_rows
from pipeline.report.wording import counted, digits_of, number, percent

PICTURED_DIMENSIONS = 16


def _separated(names: list[str], row: Row, stem: str) -> Chart:
    answer = row.featured("reconstruction")
    inputs = np.moveaxis(as_rgb(answer.arrays["inputs"]), -1, 1)
    # The input above its reconstruction, as one tall tile.
    tiles = np.concatenate([inputs, pictures.in_two_colours(answer.arrays["decoded"])], axis=2)
    captions = [
        [f"is {', '.join(names[label] for label in labels)}", f"saw {', '.join(names[label] for label in predicted)}"]
        for labels, predicted in zip(answer.details["labels"], answer.details["predicted"], strict=True)
    ]
    return pictures.captioned_images(f"overlapping-{stem}", f"Each object alone: {row.label}", tiles, captions)


def _overlapping(evaluation: EvaluatedStudy) -> list[Section]:
    title = "Can it separate overlapping digits?"
    if evaluation.settings["task"]["name"] != "overlapping":
        return []

    rows, images = variant_rows(evaluation), evaluation.data["sizes"]["test"]
    figures = {row.label: published.published_accuracy(evaluation, row.group) for row in rows}
    quoted, stems = any(figures.values()), distinct_stems([row.label for row in rows])

    def cells(row: Row) -> list[Cell]:
        reason = row.featured("reconstruction").not_applicable
        error = NotApplicableCell(reason) if reason else number(row.group.spread("reconstruction", "squared_error"), 4)
        return [percent(row.group.spread("accuracy", "accuracy"), 2), *([figures[row.label]] if quoted else []), error]

    columns = ["Both right (%)", *(["Published (%)"] if quoted else []), "Squared error a pixel"]
    caption = f"Top-two accuracy on {counted(images, 'pair')}, and the error of each object's own reconstruction."
    caption += f" {published.SOURCES}" if quoted else ""
    return [
        Section(
            "overlapping",
            "Overlapping digits",
            title,
            "An answer is right only if the two highest scores are both classes. Below each input, the longest capsule "
            "is decoded in orange and the second in blue; white is ink that both claim.",
            charts=[
                _separated(evaluation.data["class_names"], row, stems[row.label])
                for row in answered(rows, "reconstruction")
            ],
            tables=[model_table("overlapping", caption, rows, "accuracy", columns, cells)],
        )
    ]


def _slider_data(names: list[str], row: Row) -> dict[str, Any]:
    answer = row.featured("reconstruction")
    examples = [
        {
            "name": " + ".join(names[label] for label in answer.details["labels"][place]),
            "input": pictures.png_address(as_rgb(answer.arrays["inputs"][place])),
            "capsule": names[answer.details["predicted"][place][0]],
            "sheet": pictures.png_address(mosaic(grid)),
        }
        for place, grid in enumerate(answer.arrays["perturbed"])
    ]
    dimensions, (height, width, _) = answer.arrays["perturbed"].shape[1], as_rgb(answer.arrays["inputs"][0]).shape
    shape = {"dimensions": dimensions, "height": height, "width": width}
    return {"name": row.label, "offsets": answer.details["offsets"], "examples": examples, **shape}


def _pictures(names: list[str], row: Row, stem: str) -> list[Chart]:
    answer = row.featured("reconstruction")
    perturbed = answer.arrays["perturbed"]
    example = len(perturbed) // 2
    grid = perturbed[example, :PICTURED_DIMENSIONS]
    offsets = [
        digits_of(value, 2, signed=True) if place % 5 == 0 else ""
        for place, value in enumerate(answer.details["offsets"])
    ]
    title = f"{row.label}: the capsule of “{names[answer.details['predicted'][example][0]]}”"
    dimensions = [str(place + 1) for place in range(len(grid))]
    drawn = [
        pictures.image_grid(
            f"dimensions-{stem}", title, grid, dimensions, offsets, "Added to the dimension", "Dimension"
        )
    ]
    if answer.arrays["decoded"].shape[1] == 1:
        pairs = np.stack([answer.arrays["inputs"], answer.arrays["decoded"][:, 0]])
        halves = [pairs] if pairs.shape[1] % 2 or pairs.shape[1] < 6 else np.split(pairs, 2, axis=1)
        sides = ["input", "decoded"] * len(halves)
        drawn.append(
            pictures.image_grid(
                f"reconstructions-{stem}", f"{row.label}: reconstructions", np.concatenate(halves), sides, []
            )
        )
    return drawn


def _comparison(evaluation: EvaluatedStudy, rows: list[Row]) -> ComparisonTable:
    measure = on_sample(evaluation, "reconstruction", "squared_error", "relative_error", points=False)
    error, control = (
        ratio("reconstruction", name, "class_mean_error") for name in ("squared_error", "class_mean_error")
    )
    return ComparisonTable(
        "reconstruction-differences",
        "Does the decoder draw the image itself, with less error than its class's mean image?",
        "Relative error, against the class mean",
        measure,
        against_control(measure, error, rows, "class mean", control),
        Wording("No, it does worse for {}", "Yes for {}", "No for {}", -1),
    )


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows, names = question_rows(evaluation, "reconstruction"), evaluation.data["class_names"]
    decoding = answered(only_variants(rows), "reconstruction")
    stems = distinct_stems([row.label for row in rows])
    images = max(row.featured("reconstruction").images for row in rows)
    table = model_table(
        "reconstruction",
        "Mean squared error of a reconstructed pixel" + (f", over {counted(images, 'test image')}." if images else "."),
        rows,
        "reconstruction",
        ["Decoder", "Always the mean image", "The class's mean image"],
        lambda row: [
            number(row.group.spread("reconstruction", "squared_error"), 4),
            number(row.group.mean("reconstruction", "mean_image_error"), 4),
            number(row.group.mean("reconstruction", "class_mean_error"), 4),
        ],
    )
    reading = (
        "The decoder draws the image from the longest class capsule alone. Moving one of its dimensions shows what "
        "that dimension stands for, such as slant or the width of a stroke. The decoder is told the class, so one "
        "that does not beat the class's mean image reads little from the capsule, and needs more epochs."
    )
    return [
        *_overlapping(evaluation),
        Section(
            "dimensions",
            "Dimensions",
            "What does a dimension mean?",
            reading if decoding else "No variant has a decoder. Give a capsule model the option `decoder: true`.",
            widget=Widget("slider", [_slider_data(names, row) for row in decoding]) if decoding else None,
            charts=[chart for row in decoding for chart in _pictures(names, row, stems[row.label])],
            tables=[table],
            comparisons=[_comparison(evaluation, decoding)],
        ),
    ]
