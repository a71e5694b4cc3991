"""The page of claims: prose from a Jinja template, with every number, verdict and figure taken from the records.

A sentence asks for an effect by the verdict that it counts on, as in `study.lower(...)`. A new record that overturns
the sentence therefore stops the page from being built.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
import jinja2.sandbox

from capsmodels.errors import UserError, suggest
from capsmodels.statistics import Comparison, Size
from evidence.study_record import SUFFIX, all_groups, all_trials, read_record
from pipeline.evaluation.exports import file_stem
from pipeline.report import charts
from pipeline.report.content import Chart, ComparisonTable, Contrast, Look, Measure, Wording
from pipeline.report.rows import variant_look
from pipeline.report.verdicts import effect_texts
from pipeline.report.wording import digits_of

PICTURES = "pictures/claims"

Json = dict[str, Any]


def _pick(entries: dict[str, Any], name: str, kind: str) -> Any:
    if name not in entries:
        raise UserError(f"the record has no {kind} {name!r}. {suggest(name, entries)}")
    return entries[name]


def _percent_range(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(digits_of(100 * end(shares), 2) + "%" for end in (min, max)))


@dataclass
class RecordedStudy:
    """What the template may ask of one record. A comparison has its planned name, or its name in the report."""

    name: str
    record: Json
    drawn: list[Chart]

    def higher(self, comparison: str, setting: str = "") -> str:
        return self.effect(comparison, setting, "higher")

    def lower(self, comparison: str, setting: str = "") -> str:
        return self.effect(comparison, setting, "lower")

    def equivalent(self, comparison: str, setting: str = "") -> str:
        return self.effect(comparison, setting, "equivalent")

    def undecided(self, comparison: str, setting: str = "") -> str:
        return self.effect(comparison, setting, "undecided")

    def effect(self, comparison: str, setting: str, verdict: str) -> str:
        """The difference and its interval. With no `setting`, that of the comparison's first."""
        table, contrast = self._contrast(comparison, setting)
        if contrast["verdict"] != verdict:
            subject = f"{contrast['setting']} in {self.name}'s {comparison!r}"
            raise UserError(f"the text says that {subject} is {verdict}, but it is {contrast['verdict']}. Rewrite it.")
        return "{} ({})".format(*effect_texts(_comparison(table, contrast), table["points"]))

    def reaches(self, accuracy: float, *variants: str) -> str:
        """The range of the mean test accuracies, if each meets the study's condition. By default, of all variants."""
        groups = [self._variant(name) for name in variants] or self.record["variants"]
        means = {group["name"]: fmean(trial["test_accuracy"] for trial in all_trials(group)) for group in groups}
        if short := [name for name, mean in means.items() if mean < accuracy]:
            raise UserError(f"the text says that {short[0]} in {self.name} reaches {accuracy:.2%}. It does not.")
        return _percent_range(list(means.values()))

    def stops(self, accuracy: float, variant: str) -> str:
        """How many seeds reached the validation accuracy at which they were to stop."""
        best = [max(trial["val_accuracy_by_epoch"]) for trial in all_trials(self._variant(variant))]
        return f"{sum(each >= accuracy for each in best)} of {len(best)}"

    def mean(self, comparison: str, variant: str) -> float:
        """Of a planned comparison's measure."""
        return float(_pick(self._table(comparison)["means"], variant, "variant"))

    def score(self, comparison: str, variant: str) -> str:
        mean = self.mean(comparison, variant)
        return digits_of(100 * mean, 1) + "%" if self._table(comparison)["points"] else digits_of(mean, 2)

    def metric(self, variant: str, name: str, places: int = 2, factor: float = 1) -> str:
        """The mean over every seed that has it. A seed that `settle` added is not asked every question."""
        group = self._variant(variant)
        values = [_pick(trial["metrics"], name, "metric") for trial in group["trials"]]
        values += [trial["metrics"][name] for trial in group.get("added", []) if name in trial["metrics"]]
        return digits_of(factor * fmean(values), places)

    def share(self, variant: str, name: str = "accuracy/accuracy", places: int = 1) -> str:
        return self.metric(variant, name, places, factor=100) + "%"

    def seeds(self, comparison: str, setting: str = "") -> int:
        return int(self._contrast(comparison, setting)[1]["size"][0])

    def forest(self, comparison: str, title: str) -> str:
        table = self._table(comparison)
        contrasts = [
            Contrast(each["setting"], each["baseline"], self._look(each["setting"]), _comparison(table, each))
            for each in table["contrasts"]
        ]
        measure = Measure(comparison, table["points"], table["margin"], None)
        compared = ComparisonTable(self._stem(comparison), "", title, measure, contrasts, Wording("", "", ""))
        return self._shown(charts.forest(compared))

    def _table(self, comparison: str) -> Json:
        return _pick(self.record.get("comparisons", {}), comparison, "comparison")

    def _contrast(self, comparison: str, setting: str) -> tuple[Json, Json]:
        table = self._table(comparison)
        contrasts = {each["setting"]: each for each in table["contrasts"]}
        return table, _pick(contrasts, setting or next(iter(contrasts)), f"setting in {comparison!r} called")

    def _variant(self, name: str) -> Json:
        return _pick({group["name"]: group for group in reversed(all_groups(self.record))}, name, "variant")

    def _look(self, name: str) -> Look:
        names = [group["name"] for group in self.record["variants"]]
        return variant_look(names.index(name) if name in names else 0)

    def _stem(self, subject: str) -> str:
        return file_stem(f"{self.name.removeprefix('claim-')}.{subject}").replace(" ", "-")

    def _shown(self, chart: Chart) -> str:
        self.drawn.append(chart)
        return f"{chart.figure.get_label()}:\n\n![{chart.description}]({PICTURES}/{chart.name}.svg)"


def _comparison(table: Json, contrast: Json) -> Comparison:
    difference, low, high = (float(contrast[key]) for key in ("difference", "low", "high"))
    return Comparison(difference, low, high, contrast["verdict"], table["margin"], Size(*contrast["size"]))


@dataclass
class ClaimsPage:
    text: str = ""
    charts: list[Chart] = field(default_factory=list)


def claims_page(template: Path, records: Path) -> ClaimsPage:
    page = ClaimsPage()

    def study(name: str) -> RecordedStudy:
        return RecordedStudy(name, read_record(records / f"{name}{SUFFIX}"), page.charts)

    environment = jinja2.sandbox.SandboxedEnvironment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    try:
        with charts.styled():
            page.text = environment.from_string(template.read_text(encoding="utf-8-sig")).render(study=study)
    except (jinja2.TemplateError, UserError, UnicodeError) as error:
        raise UserError(f"{template}: {error}") from None
    return page
