"""What the planned comparisons ask of training and evaluation: which settings, with which seeds and questions."""

from collections import defaultdict
from typing import NamedTuple

from capsmodels.errors import UserError, suggest
from pipeline import paths
from pipeline.evaluation.looks import added_seeds, planned_looks, seeds_reached
from pipeline.evaluation.settings import MEASURES
from pipeline.store.folders import State, TrialStore
from pipeline.store.keys import Catalogue, Trial
from pipeline.study.settings import Study

BACK_OR_ANEW = (
    "Put the seeds, `evaluate.looks` and `settled` back as they were. Or start a new study: remove `settled`, and list "
    "only seeds that were not used before."
)


class Member(NamedTuple):
    """A variant, or an ablation's setting."""

    stage: str
    group: str


def member_of(study: Study, label: str) -> Member:
    if label in study.train.variants:
        return Member("train", label)
    ablation, _, setting = label.partition("/")
    return Member(f"ablate@{ablation}", setting)


def first_seeds(study: Study, stage: str) -> list[int]:
    own = None if stage == "train" else study.ablations[stage.removeprefix("ablate@")].seeds
    return own or study.train.seeds


def planned_questions(study: Study) -> dict[Member, dict[int, set[str]]]:
    """By seed, in the order in which they are used: first the study's own, then those that `settle` added."""
    wanted: dict[Member, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    settled = [entry.model_dump() for entry in study.settled]
    for name, plan in study.evaluate.comparisons.items():
        for label in plan.variants:
            for member in (member_of(study, plan.baseline), member_of(study, label)):
                seeds = first_seeds(study, member.stage)
                for seed in (*seeds, *added_seeds(seeds, seeds_reached(settled, name, label, len(seeds)))):
                    wanted[member][seed].add(MEASURES[plan.measure])
    return wanted


def check_planned(study: Study, groups: dict[str, list[str]]) -> None:
    """`groups` are the names of each stage's settings."""
    for name, plan in study.evaluate.comparisons.items():
        source = f"{paths.PARAMS}: evaluate.comparisons.{name}"
        seeds = first_seeds(study, member_of(study, plan.baseline).stage)
        for label in (plan.baseline, *plan.variants):
            stage, group = member_of(study, label)
            if group not in groups[stage]:
                raise UserError(f"{source}: the ablation has no setting {group!r}. {suggest(group, groups[stage])}")
            if first_seeds(study, stage) != seeds:
                raise UserError(f"{source}: {label} and {plan.baseline} are paired by seed. Give both the same seeds.")
        looks = planned_looks(study.evaluate.looks, len(seeds))
        for entry in (entry for entry in study.settled if entry.comparison == name):
            if entry.seeds not in looks[1:] or entry.looks not in ([], looks):
                raise UserError(
                    f"{paths.PARAMS}: settled: {name} has reached {entry.seeds} seeds, and its looks are now {looks}, "
                    f"so its interval would not allow for those taken. {BACK_OR_ANEW}"
                )


def note_added_seeds(study: Study, trials: list[Trial], store: TrialStore) -> None:
    """Remember the trials that a look is about to train, and refuse a pair that has such trials as its own seeds.

    `settled` holds the looks taken, but a user can remove it and list its seeds by hand.
    """
    catalogue = Catalogue(store)
    for name, plan in study.evaluate.comparisons.items():
        for label in plan.variants:
            pair = [member_of(study, each) for each in (plan.baseline, label)]
            own, taken = first_seeds(study, pair[0].stage), set[Member]()
            for trial in (each for each in trials if each.dataset == study.dataset):
                if (member := Member(trial.stage, trial.group)) not in pair:
                    continue
                folder = store[catalogue.locate(trial).key]
                if trial.seed not in own and folder.state == State.NEW:
                    folder.write_note("look", {"comparison": name})
                elif trial.seed in own and folder.note("look"):
                    taken.add(member)
            if len(taken) == len(pair):
                raise UserError(
                    f"{paths.PARAMS}: evaluate.comparisons.{name}: the seeds of {label} and {plan.baseline} include "
                    f"some that `settle` added, so the interval would not allow for the looks taken. {BACK_OR_ANEW}"
                )
