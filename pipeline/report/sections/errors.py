"""Where the models go wrong: AUC and F1, by class, confusions, calibration and the worst mistakes."""

import numpy as np

from capsmodels import metrics
from capsmodels.statistics import mean_share_interval, share_interval, spread
from pipeline.evaluation.exports import distinct_stems
from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report import charts, pictures
from pipeline.report.comparisons import class_parts, correct, groups_of
from pipeline.report.content import Cell, Chart, Section, Table
from pipeline.report.rows import Row, model_table, variant_rows
from pipeline.report.wording import counted, number, percent, seeds_of, share_cell, whole

FEWEST_IN_BIN = 10
LISTED_CONFUSIONS = 10


def _class_table(names: list[str], rows: list[Row], two_labels: bool) -> Table:
    seen = rows[0].featured("accuracy").arrays["seen_by_class"]

    def cell(row: Row, label: int) -> Cell:
        shares = [
            float(answer.arrays["right_by_class"][label] / seen[label]) for answer in row.group.answers("accuracy")
        ]
        return percent(spread(shares))

    body: list[list[Cell]] = [
        [name, whole(int(seen[label])), *(cell(row, label) if seen[label] else None for row in rows)]
        for label, name in enumerate(names)
    ]
    meaning = "on the images that contain each class, with both objects right" if two_labels else "by class"
    caption = f"Test accuracy (%) {meaning}, over {seeds_of([row.group for row in rows])}."
    return Table("classes", caption, ["Class", "Images", *(row.label for row in rows)], body)


def _metrics_table(evaluation: EvaluatedStudy, rows: list[Row]) -> Table:
    first, groups = rows[0].featured("accuracy"), groups_of(evaluation)
    labels, positive = first.arrays["labels"], first.details.get("positive")
    recalls = dict[str, np.ndarray]()
    caption = "Means over seeds, with 95% intervals over the test images. "
    if len(names := evaluation.data["class_names"]) > 2:
        caption += "AUC is the mean over classes, each against the rest."
    elif positive is None:
        recalls = {f"Recall of {name}": labels == label for label, name in enumerate(names)}
        caption += "The higher score decides. No class is named in `evaluate.accuracy.positive_class`."
    else:
        recalls = {"Sensitivity": labels == positive, "Specificity": labels != positive}
        caption += f"The positive class is “{names[positive]}”, and the higher score decides."

    def cells(row: Row) -> list[Cell]:
        found = [
            (row.group.mean("accuracy", name), mean_share_interval(class_parts(row.group, name), groups))
            for name in ("auc", "macro_f1")
        ]
        for mask in recalls.values():
            right = np.asarray(correct(row.group))[:, mask]
            found.append((float(right.mean()), share_interval(right, None if groups is None else groups[mask])))
        return [share_cell(value, interval, 3, 1) for value, interval in found]

    return model_table("metrics", caption, rows, "accuracy", ["AUC", "Macro F1", *recalls], cells)


def _roc(rows: list[Row]) -> Chart:
    first = rows[0].featured("accuracy")
    labels, positive = first.arrays["labels"], first.details.get("positive")
    classes = np.unique(labels).tolist() if positive is None else [positive]
    rates = np.linspace(0, 1, 101) ** 2  # closer together where the curves are steep

    def curves(row: Row) -> list[list[float]]:
        seeds = (
            metrics.roc(answer.arrays["scores"], labels, classes, rates) for answer in row.group.answers("accuracy")
        )
        return [[0, *(100 * seed)] for seed in seeds]

    series = [charts.Series(row.label, row.look, [0, *(100 * rates)], curves(row)) for row in rows]
    title = "ROC curve" + (", averaged over the classes" if positive is None else "")
    chart = charts.lines("roc", title, series, "False positives (%)", "True positives (%)", False)
    axes = chart.figure.axes[0]
    axes.plot([0, 100], [0, 100], ":", color=charts.MUTED, linewidth=1, zorder=1)
    if min(row.group.mean("accuracy", "auc") for row in rows) > 0.99:  # the curves would hide in the corner
        axes.set(xlim=(-0.3, 10), ylim=(90, 100.3), xlabel="False positives (%), up to 10")
    return chart


def _confusion_table(names: list[str], rows: list[Row]) -> Table:
    body: list[list[Cell]] = []
    for row in rows:
        wrong = row.featured("accuracy").arrays["confusion"] * (1 - np.eye(len(names), dtype=int))
        for place in np.argsort(-wrong, axis=None, kind="stable")[:LISTED_CONFUSIONS]:
            true, predicted = divmod(int(place), len(names))
            if wrong[true, predicted]:
                body.append([row.label, names[true], names[predicted], whole(int(wrong[true, predicted]))])
    caption = "The most frequent confusions of each variant's best seed."
    return Table("confusions", caption, ["Model", "True class", "Taken for", "Images"], body, folded=True)


def _calibration_cells(row: Row) -> list[Cell]:
    return [
        percent(row.group.spread("accuracy", "calibration_error")),
        percent(row.group.spread("accuracy", "calibration_error_scaled")),
        number(spread([answer.details["temperature"] for answer in row.group.answers("accuracy")])),
    ]


def _reliability(rows: list[Row]) -> Chart:
    series = []
    for row in rows:
        sums = np.sum([answer.details["reliability"] for answer in row.group.answers("accuracy")], axis=0)
        count, confidence, right = sums[sums[:, 0] >= min(FEWEST_IN_BIN, sums[:, 0].max())].T
        # The bins pool the seeds, so every seed has the same curve.
        curves = [100 * right / count] * len(row.group.trials)
        series.append(charts.Series(row.label, row.look, 100 * confidence / count, curves))
    chart = charts.lines("calibration", "Calibration, over all seeds", series, "Top score (%)", "Accuracy (%)")
    chart.figure.axes[0].plot([0, 100], [0, 100], ":", color=charts.MUTED, linewidth=1, zorder=1)
    return chart


def _mistakes(names: list[str], row: Row, stem: str) -> Chart:
    answer = row.featured("accuracy")
    captions = [[f"is {names[one['label']]}", f"saw {names[one['predicted']]}"] for one in answer.details["mistakes"]]
    return pictures.captioned_images(
        f"mistakes-{stem}", f"Worst mistakes: {row.label}", answer.arrays["mistakes"], captions
    )


def build(evaluation: EvaluatedStudy) -> list[Section]:
    rows, names = variant_rows(evaluation), evaluation.data["class_names"]
    two_labels = "confusion" not in rows[0].featured("accuracy").arrays
    section = Section(
        "errors",
        "Errors",
        "How good is it?",
        "Accuracy by class shows what the average hides.",
        tables=[_class_table(names, rows, two_labels)],
    )
    if two_labels:
        section.notes.append("Confusion, calibration and mistakes are not applicable: each image has two labels.")
        return [section]

    section.reading += (
        " The matrix is that of the best trial by validation. A dotted diagonal is perfect calibration, which capsule "
        "lengths are not trained for, or the ROC curve of guessing. The worst mistakes have the widest margin."
    )
    best = max(rows, key=lambda row: row.group.best.record.val_score)
    confusion = best.featured("accuracy").arrays["confusion"]
    stems = distinct_stems([row.label for row in rows])
    section.charts = [
        pictures.matrix(
            "confusion", f"Confusion: {best.label}", confusion, names, names, "Predicted class", "True class", "Images"
        ),
        _reliability(rows),
        *(_mistakes(names, row, stems[row.label]) for row in rows if "mistakes" in row.featured("accuracy").arrays),
    ]
    if "auc" in best.featured("accuracy").metrics:
        section.tables.insert(0, _metrics_table(evaluation, rows))
        section.charts.insert(2, _roc(rows))
    fitted_on = min(evaluation.settings["evaluate"]["accuracy"]["calibration_images"], evaluation.data["sizes"]["val"])
    caption = (
        "Expected calibration error in ten bins: of the top score as it is, and after the scores are normalised at a "
        f"temperature fitted on {counted(fitted_on, 'validation image')}."
    )
    columns = ["Error as is (points)", "Error after scaling (points)", "Temperature"]
    section.tables += [
        model_table("calibration", caption, rows, "accuracy", columns, _calibration_cells),
        _confusion_table(names, rows),
    ]
    return [section]
