"""The page of results, as Markdown."""

import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import Any

from capsmodels.statistics import MARGIN, Comparison, compare, spread
from evidence.study_record import SUFFIX, all_groups, all_trials, read_record, right_answers
from pipeline.records import UNCOMMITTED
from pipeline.report.content import ComparisonTable, Contrast, Look, Measure
from pipeline.report.sections.ablations import WORDING
from pipeline.report.verdicts import answer, effect_texts, verdict_text
from pipeline.report.wording import percent

INTRODUCTION = """\
# Results

`python -m evidence page` builds this page from the records in `evidence/records/`, which also hold every trial's
settings, learning curve and scores. To run a study and record it:

```sh
cp studies/NAME.yaml params.yaml && dvc repro
python -m evidence record studies/NAME.yaml
```

Accuracy is that of single models on the test split, with no test-time augmentation, as the mean ± standard
deviation over seeds. Settings and checkpoints were chosen on validation. Differences are in points, from the row marked
as the baseline, with 95% [intervals](evaluation.md#intervals-and-verdicts) that hold together over a table.
*Equivalent* means within {margin} point either way, unless a study says otherwise. Published figures come from the
papers' own, far longer, training.
"""
COARSE = "Findings of an older analysis, with no chance level, pairing or correction for their number:\n"
KEPT = "redundancy/capsules_kept"

Json = dict[str, Any]


def results_page(studies: Path, folder: Path, with_claims: Collection[str] = ()) -> str:
    """`folder` holds the records. The comparisons of the studies `with_claims` are left to the page of claims."""
    records = {path.name.removesuffix(SUFFIX): read_record(path) for path in folder.glob(f"*{SUFFIX}")}
    hours = _core_hours(_trials(*records.values()))
    sections = [f"Training all of them took {hours:.1f} core-hours. A trial that several studies share counts once.\n"]
    # The largest studies first: they hold the headline figures.
    for name, record in sorted(records.items(), key=lambda item: (-item[1]["data"]["sizes"]["train"], item[0])):
        sections.append(_section(studies / f"{name}.yaml", record, name in with_claims))
    if unrecorded := sorted(path.stem for path in studies.glob("*.yaml") if path.stem not in {*records, "smoke"}):
        lines = (f"- `studies/{name}.yaml`. {_purpose(studies / f'{name}.yaml')}".rstrip() for name in unrecorded)
        sections.append("## Not yet run\n\n" + "".join(f"{line}\n" for line in lines))
    return "\n".join([INTRODUCTION.format(margin=f"{100 * MARGIN:g}"), *sections])


def accuracy_text(group: Json) -> str:
    return str(percent(spread([trial["test_accuracy"] for trial in group["trials"]]), places=2))


def _trials(*records: Json) -> list[Json]:
    """Each once, though several tables may share it."""
    groups = (group for record in records for group in all_groups(record))
    return list({trial["key"]: trial for group in groups for trial in all_trials(group)}.values())


def _core_hours(trials: list[Json]) -> float:
    return sum(trial["core_seconds"] for trial in trials) / 3600


def _section(study_file: Path, record: Json, has_claims: bool) -> str:
    sizes, trials, margin = record["data"]["sizes"], _trials(record), record.get("margin", MARGIN)
    setups = ", ".join(sorted({f"{trial['precision']} on {trial['hardware']}" for trial in trials}))
    short = {trial["commit"][:7] + (UNCOMMITTED if trial["commit"].endswith(UNCOMMITTED) else "") for trial in trials}
    commits = ", ".join(f"`{commit}`" for commit in sorted(short))
    parts = [
        f"## `studies/{study_file.name}`\n",
        _purpose(study_file),
        f"{record['data']['name']}: {sizes['train']:,} training, {sizes['val']:,} validation and "
        f"{sizes['test']:,} test images. {_core_hours(trials):.2f} core-hours in {setups}, at commit {commits}.\n",
    ]
    if has_claims:
        scores = _scores("Variant", [group | {"trials": all_trials(group)} for group in record["variants"]], {}, "")
        return "\n".join([*filter(None, parts), scores, "Its comparisons are among [the claims](claims.md).\n"])
    parts += [
        (f"The margin is {100 * margin:g} points.\n" if margin != MARGIN else ""),
        *_compared(record, "Variant", record["variants"], record.get("baseline"))[:1],
    ]
    for ablation in record["ablations"]:
        parts += _compared(record, ablation["name"], ablation["settings"], ablation.get("baseline"))
    for table in record["tables"]:
        parts += [f"{_as_text(table['caption'])}\n", _table(table["columns"], table["rows"])]
    parts.append(COARSE if record["format_version"] == 1 and bool(record["findings"]) else "")
    parts.append("".join(f"- {_as_text(' '.join(finding.values()))}\n" for finding in record["findings"]))
    return "\n".join(filter(None, parts))


def _purpose(study_file: Path) -> str:
    """The comment at the top of the study."""
    lines = study_file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    comment = " ".join(line.lstrip("#") for line in takewhile(lambda line: line.startswith("#"), lines))
    return comment and f"{_as_text(comment)}\n"


def _compared(record: Json, title: str, groups: list[Json], baseline: str | None) -> list[str]:
    """The table, and what it shows in words."""
    first = next((group for group in groups if group["name"] == baseline), groups[0])
    others, images = [group for group in groups if group is not first], record["data"]["sizes"]["test"]
    outcomes = [[right_answers(trial, images) for trial in group["trials"]] for group in (first, *others)]
    measure = Measure("accuracy", True, record.get("margin", MARGIN), None)
    table = compare(outcomes, record["groups"].split() if record.get("groups") else None, margin=measure.margin)
    found = {group["name"]: comparison for group, comparison in zip(others, table, strict=True)}

    contrasts = [Contrast(name, first["name"], Look(""), comparison) for name, comparison in found.items()]
    words = contrasts and answer(ComparisonTable(title, "", "", measure, contrasts, WORDING, "setting"))
    return [_scores(title, groups, found, ("baseline" if others else "")), f"{_as_text(words)}\n" if words else ""]


def _scores(title: str, groups: list[Json], found: dict[str, Comparison], role: str) -> str:
    rows = [_cells(group, found.get(group["name"]), role) for group in groups]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    body = [[group["name"], *(row[column] for column in columns)] for group, row in zip(groups, rows, strict=True)]
    return _table([title, *columns], body)


def _cells(group: Json, found: Comparison | None, role: str) -> dict[str, str]:
    trials = group["trials"]
    kept = spread([trial["metrics"][KEPT] for trial in trials if KEPT in trial["metrics"]])
    return {
        "Parameters": f"{group['parameters']:,}",
        "Epochs": _epochs(trials),
        "Seeds": str(len(trials)),
        "Test accuracy, %": accuracy_text(group),
        "Difference": "{} ({})".format(*effect_texts(found, places=2)) if found else "",
        "Verdict": verdict_text(found) if found else role,
        "Published, %": group["published"] or "",
        "Capsules kept, %": str(percent(kept.mean, places=0)) if kept else "",
        "Core-minutes a trial": f"{sum(trial['core_seconds'] for trial in trials) / len(trials) / 60:.1f}",
    }


def _epochs(trials: list[Json]) -> str:
    """Of the longest trial. An older record of cross-validation has only as many as each seed's shortest fold."""
    recorded, best = (max(trial.get(key, 0) for trial in trials) for key in ("epochs", "best_epoch"))
    return str(recorded) if best <= recorded else f"at least {best}"


def _table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [
        [*map(_as_text, row), *[""] * (len(columns) - len(row))] for row in (columns, ["---"] * len(columns), *rows)
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _as_text(name: str) -> str:
    """Underscores inside a word mean nothing in Markdown, so model names stay readable in the source too."""
    return re.sub(r"([\\`*<>\[\]|&$~]|\b_|_\b)", r"\\\1", " ".join(name.split()))
