"""The next looks of `capsmodels settle`: what they cost, which the budget allows, and their place in `params.yaml`."""

import io
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from ruamel.yaml import YAML

from capsmodels.common.atomic import write_atomically
from capsmodels.errors import UserError
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.looks import added_seeds
from pipeline.settings.reading import parse_value, read_yaml
from pipeline.store.folders import State, TrialStore
from pipeline.store.keys import Catalogue, Trial
from pipeline.store.outputs import record_of
from pipeline.study.plan import plan_study
from pipeline.study.planned import Member, member_of
from pipeline.study.settings import Settled, Study

# The key, and the lines under it with any comments between them.
SETTLED_BLOCK = re.compile(r"^settled *:.*\n?(?:(?:\r?\n|#.*\n)*[ -].*\n?)*", re.MULTILINE)


class Costs:
    """The trials of one data set that the store lacks, each with the mean time of its setting's first seeds."""

    def __init__(self, part: Study, data: PreparedData, store: TrialStore) -> None:
        self.part, self.data, self.store, self.catalogue = part, data, store, Catalogue(store)
        self.plans = plan_study(part)

    def has_first_seeds(self) -> bool:
        planned = (trial for plan in self.plans.values() for trial in replace(plan, added={}).trials(self.data))
        return all(self._is_finished(self.catalogue.locate(trial)) for trial in planned)

    def of_begun_looks(self) -> dict[str, float]:
        """Seconds of a card, or else of a core, by trial key, for the seeds that `settled` lists already."""
        added = {
            Member(stage, group): seeds for stage, plan in self.plans.items() for group, seeds in plan.added.items()
        }
        return self._of(added)

    def of_look(self, look: Settled) -> dict[str, float]:
        baseline = self.part.evaluate.comparisons[look.comparison].baseline
        members = [member_of(self.part, label) for label in (baseline, look.setting)]
        return self._of({member: added_seeds(self.plans[member.stage].seeds, look.seeds) for member in members})

    def _of(self, added: dict[Member, list[int]]) -> dict[str, float]:
        costs = dict[str, float]()
        for member, seeds in added.items():
            first = self._trials(member, self.plans[member.stage].seeds)
            records = [record_of(trial, self.store) for trial in first]
            each = fmean(record.card_seconds or record.core_seconds for record in records)
            costs |= {trial.key: each for trial in self._trials(member, seeds) if not self._is_finished(trial)}
        return costs

    def _trials(self, member: Member, seeds: list[int]) -> list[Trial]:
        plan = self.plans[member.stage]
        settings = [setting for setting in plan.settings if setting.group == member.group]
        return list(
            map(self.catalogue.locate, replace(plan, settings=settings, seeds=seeds, added={}).trials(self.data))
        )

    def _is_finished(self, trial: Trial) -> bool:
        return self.store[trial.key].state == State.FINISHED


def affordable(costs: list[dict[str, float]], seconds: float) -> list[int]:
    """The positions of the looks that fit, the cheapest first. Looks that share a trial pay for it once."""
    chosen, paid = [], dict[str, float]()
    for place in sorted(range(len(costs)), key=lambda place: sum(costs[place].values())):
        if sum((paid | costs[place]).values()) <= seconds:
            chosen.append(place)
            paid |= costs[place]
    return sorted(chosen)


def write_settled(path: Path, earlier: list[Settled], looks: list[Settled]) -> None:
    """Only the lines of `settled` change, so the user's comments and layout stay."""
    latest = {(each.dataset, each.comparison, each.setting): each for each in (*earlier, *looks)}
    entries = [each.model_dump(exclude_defaults=True) for each in latest.values()]
    yaml, block = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 10_000
    yaml.indent(sequence=4, offset=2)
    yaml.dump({"settled": entries}, block)
    text = path.read_bytes().decode(errors="surrogateescape")
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = block.getvalue().replace("\n", newline)
    edited, replaced = SETTLED_BLOCK.subn(lambda _: lines, text)
    if not replaced:
        edited = text + newline * (2 - text.endswith("\n")) + lines
    try:
        is_right = parse_value(edited.removeprefix("\ufeff")) == read_yaml(path) | {"settled": entries}
    except UserError:
        is_right = False
    if not is_right:
        raise UserError(
            f"{path} is laid out so that `settled` cannot be written into it, and is unchanged. "
            f"Put this in it yourself, and run `capsmodels settle` again:\n{block.getvalue()}"
        )
    write_atomically(path.resolve(), edited.encode(errors="surrogateescape"))
