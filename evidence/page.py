"""The page of results, as Markdown: one table a data set."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from capsmodels.statistics import spread
from evidence.study_record import SUFFIX, all_trials, read_record
from pipeline.paths import PARAMS
from pipeline.report.wording import percent
from pipeline.report.writing import TASK_TITLES
from pipeline.settings.reading import read_yaml

INTRODUCTION = """\
# Results

Test accuracy of single models with no test-time augmentation, as the mean ± standard deviation over seeds. Settings
and checkpoints were chosen on validation.
Compare rows within a study, since studies differ in their training. [The claims](claims.md) have the comparisons,
with their intervals.

Published figures come from far longer training. They are the CapsNet paper's, but for 94.6, which a reviewer quotes
from a withdrawn version of the OrthCaps paper.
"""
METHOD = """\
## Adding a study

Each study's file says at its top what it asks and how its settings were chosen. Its record in `evidence/records/` has
every trial's settings, commit,
learning curve and scores. `python -m evidence page` builds this page from them. To run a study and record it:

```sh
cp studies/NAME.yaml params.yaml && dvc repro
python -m evidence record studies/NAME.yaml
```
"""
NAMES = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10", "eth80": "ETH-80"}
NAMES |= {"mnist-5k": "5,000 MNIST digits"}
COLUMNS = ["Study", "Model", "Parameters", "Training images", "Epochs", "Seeds", "Test accuracy, %", "Published, %"]

Json = dict[str, Any]


def results_page(studies: Path, folder: Path) -> str:
    """`folder` holds the records."""
    records = {path.name.removesuffix(SUFFIX): read_record(path) for path in sorted(folder.glob(f"*{SUFFIX}"))}
    tables = defaultdict[str, list[list[str]]](list)
    for name, record in sorted(records.items(), key=lambda item: -_best_accuracy(item[1])):
        file = study_file(studies, name)
        link = f"[{_as_text(name)}](../{file.relative_to(studies.parent).as_posix()})"
        tables[_data_set(file, record)] += (
            ["" if place else link, *map(_as_text, row)] for place, row in enumerate(_rows(record))
        )
    sections = [
        f"## {title}\n\n{_table(rows)}" for title, rows in sorted(tables.items(), key=lambda item: -len(item[1]))
    ]
    if unrecorded := sorted({path.stem for path in studies.glob("*.yaml")} - {*records, "smoke"}):
        links = ", ".join(f"[{_as_text(name)}](../{studies.name}/{name}.yaml)" for name in unrecorded)
        sections.append(f"## Not yet run\n\nMost of these are sized for a GPU: {links}.\n")
    return "\n".join([INTRODUCTION, *sections, METHOD])


def study_file(studies: Path, name: str) -> Path:
    """The default study is the project's own `params.yaml`."""
    return studies.parent / PARAMS if name == PARAMS.stem else studies / f"{name}.yaml"


def accuracy_text(group: Json) -> str:
    """With the seeds that `settle` added."""
    return str(percent(spread([trial["test_accuracy"] for trial in all_trials(group)]), places=2))


def _best_accuracy(record: Json) -> float:
    return max(fmean(trial["test_accuracy"] for trial in group["trials"]) for group in record["variants"])


def _data_set(file: Path, record: Json) -> str:
    settings = {} if file.name == PARAMS.name else read_yaml(file)  # Another study may have been copied over it.
    task, name = (settings.get("task") or {}).get("name", "plain"), record["data"]["name"]
    title = TASK_TITLES.get(task, f"{{}} ({task})").format(NAMES.get(name, name))
    return _as_text(title[0].upper() + title[1:])


def _rows(record: Json) -> Iterator[list[str]]:
    """An ablation's setting that is one of the variants is left out."""
    shown = {group["trials"][0]["key"] for group in record["variants"]}
    named = [(group["name"], group) for group in record["variants"]]
    for ablation in record["ablations"]:
        own = (group for group in ablation["settings"] if group["trials"][0]["key"] not in shown)
        named += [(f"{ablation['variant']}, {ablation['name']}: {group['name']}", group) for group in own]
    for name, group in named:
        images, trials = group["recipe"].get("training_images") or record["data"]["sizes"]["train"], all_trials(group)
        counts = f"{group['parameters']:,}", f"{images:,}", _epochs(trials), str(len(trials))
        yield [name, *counts, accuracy_text(group), group["published"] or ""]


def _epochs(trials: list[Json]) -> str:
    """Of the longest trial. An older record of cross-validation has only as many as each seed's shortest fold."""
    recorded, best = (max(trial.get(key, 0) for trial in trials) for key in ("epochs", "best_epoch"))
    return str(recorded) if best <= recorded else f"at least {best}"


def _table(rows: list[list[str]]) -> str:
    used = [place for place in range(len(COLUMNS)) if any(row[place] for row in rows)]
    lines = (" | ".join(row[place] for place in used) for row in (COLUMNS, ["---"] * len(COLUMNS), *rows))
    return "".join(f"| {line} |\n" for line in lines)


def _as_text(name: str) -> str:
    """Underscores inside a word mean nothing in Markdown, so model names stay readable in the source too."""
    return re.sub(r"([\\`*<>\[\]|&$~]|\b_|_\b)", r"\\\1", " ".join(name.split()))
