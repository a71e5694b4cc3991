"""What produced the report: settings, commit, data, hardware and MLflow runs."""

import io

from ruamel.yaml import YAML

from pipeline.evaluation.results import EvaluatedStudy
from pipeline.records import UNCOMMITTED
from pipeline.report.content import Cell, Section, Table
from pipeline.report.wording import counted, percent

# Host names and addresses stay out of a file that is meant to be sent on.
HARDWARE_KEYS = ("device", "cpu", "threads", "workers", "torch")


def _as_yaml(settings: dict) -> str:
    text, yaml = io.StringIO(), YAML()
    yaml.default_flow_style = None
    yaml.dump(settings, text)
    return text.getvalue()


def build(evaluation: EvaluatedStudy) -> list[Section]:
    trials, data = {trial.record.key: trial for trial in reversed(evaluation.trials)}, evaluation.data
    ordered = [trials[key] for key in dict.fromkeys(trial.record.key for trial in evaluation.trials)]
    records = [trial.record for trial in ordered]
    machines = [
        ", ".join(f"{key}: {record.hardware[key]}" for key in HARDWARE_KEYS if key in record.hardware)
        for record in records
    ]
    sizes = data["sizes"]
    facts: list[list[Cell]] = [
        [
            "Data",
            f"{data['name']}: {sizes['train']:,} training, {sizes['val']:,} validation and {sizes['test']:,} test "
            "images",
        ],
        ["Model input", " × ".join(map(str, data["input_shape"]))],
        ["Data hash", data["hash"]],
        ["Trained at commit", ", ".join(dict.fromkeys(record.commit or "none" for record in records))],
        ["Version of capsmodels", ", ".join(dict.fromkeys(record.version or "not recorded" for record in records))],
        ["Trained on", "; ".join(dict.fromkeys(machines))],
        ["Evaluated on", evaluation.device],
    ]
    if marked := sum(record.commit.endswith(UNCOMMITTED) for record in records):
        facts.append(
            ["Uncommitted code", f"{marked} of {len(records)} trials ran code that their commit does not hold."]
        )
    if kept := sum(record.kept for record in records):
        note = (
            f"{kept} of {len(records)} trials were trained by other code, and accepted with `capsmodels trials keep`."
        )
        facts.append(["Kept trials", note])
    runs: list[list[Cell]] = [
        [
            trial.record.name,
            percent(trial.record.val_accuracy, 2),
            percent(trial.answers["accuracy"].metrics["accuracy"], 2),
            trial.run_id or "not tracked",
            trial.record.key,
            trial.record.commit,
        ]
        for trial in ordered
    ]
    columns = ["Trial", "Validation (%)", "Test (%)", "MLflow run id", "Trial key", "Commit"]
    return [
        Section(
            "provenance",
            "Provenance",
            "What produced this",
            "Every table is also in `results/tables/` as CSV and LaTeX, and every figure in `results/figures/` as "
            "SVG and PDF. `results/comparisons.csv` holds every comparison, and `results/predictions/` each variant's "
            "scores for every test image.",
            tables=[
                Table("provenance", "Data, code and hardware.", ["Item", "Value"], facts),
                Table(
                    "trials", f"The {counted(len(runs), 'trial')}, with their MLflow runs.", columns, runs, folded=True
                ),
            ],
            listing=_as_yaml(evaluation.settings),
        )
    ]
