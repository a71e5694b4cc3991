"""What a report is made of. Sections describe it with these; the page, CSV and LaTeX writers only lay it out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from capsmodels.statistics import Comparison


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    line: object = "-"


class Number(NamedTuple):
    value: float
    text: str  # as shown; CSV files get the value
    std: float | None = None
    std_text: str = ""
    interval: tuple[float, float] | None = None  # part of the text; CSV files give it two columns

    def __str__(self) -> str:
        return f"{self.text} ± {self.std_text}" if self.std_text else self.text


class NotApplicableCell(NamedTuple):
    """Fills the rest of its row."""

    reason: str

    def __str__(self) -> str:
        return f"not applicable: {self.reason}"


Cell = str | Number | NotApplicableCell | None


@dataclass
class Table:
    name: str  # of its files
    caption: str
    columns: list[str]
    rows: list[list[Cell]]
    folded: bool = False  # detail that the reader opens when they want it
    colours: list[str] = field(default_factory=list)  # of each row's variant
    opening: bool = False  # whether it opens the report, in place of standing in its section
    highest: str | None = None  # the name of the row that is marked for its score

    def is_numeric(self, column: int) -> bool:
        return any(len(row) > column and isinstance(row[column], Number) for row in self.rows)

    def spread_widths(self) -> list[int]:
        """Of each column, in characters. Padding every spread to it lines up the means."""
        widths = [0] * len(self.columns)
        for row in self.rows:
            for column, cell in enumerate(row):
                if isinstance(cell, Number):
                    widths[column] = max(widths[column], len(cell.std_text))
        return widths


class Chart(NamedTuple):
    name: str  # of its files
    description: str
    figure: Figure


class Widget(NamedTuple):
    kind: str  # a template and a script of this name under page/
    data: Any


class Measure(NamedTuple):
    name: str  # in comparisons.csv
    points: bool  # whether it is a share, whose differences are shown in percentage points
    margin: float
    groups: np.ndarray | None  # of the images that it is taken on
    folds: np.ndarray | None = None  # likewise
    bound: float | None = None  # of a difference; by default 1 if all outcomes are between 0 and 1
    more_images: tuple[tuple[float, str], ...] = ()  # up to how many images each remedy gives, in order
    weights: np.ndarray | None = None  # of the images, in a mean over classes


class Contrast(NamedTuple):
    setting: str
    baseline: str
    look: Look
    found: Comparison
    seeds_keys: tuple[str, ...] = ("train.seeds",)  # those that set the seeds of both sides
    last_look: int = 0  # the number of seeds to which `settle` can take it


class Wording(NamedTuple):
    """What each verdict means for a question. `{}` stands for the models that have it."""

    higher: str
    lower: str
    equivalent: str
    sought: int = 0  # the sign of the differences that the question asks about


class ComparisonTable(NamedTuple):
    """A question and the table of comparisons that answers it. It becomes a finding, a forest plot and a table."""

    name: str  # of its files, and its anchor
    question: str
    title: str  # what is set against what
    measure: Measure
    contrasts: list[Contrast]
    wording: Wording
    noun: str = "model"
    leading: bool = True
    preface: str = ""  # how the answer starts


class Finding(NamedTuple):
    headline: str
    evidence: str
    question: str = ""  # by default, the section's title
    figure: str = ""  # the name of the chart that shows it
    leading: bool = True  # whether it is among the answers that open the report, as well as under its figure
    seeds: int = 0  # of the quoted effect


@dataclass
class Section:
    name: str  # its anchor
    label: str  # in the list of contents
    title: str
    reading: str  # how to read it
    findings: list[Finding] = field(default_factory=list)
    widget: Widget | None = None
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listing: str = ""  # the settings, as YAML
    comparisons: list[ComparisonTable] = field(default_factory=list)
