"""Where each planned comparison stands, and whether it should take another look."""

from dataclasses import dataclass

from pipeline.evaluation.results import EvaluatedStudy
from pipeline.report.content import Contrast, Measure
from pipeline.report.sections.planned import judge
from pipeline.study.settings import Settled


@dataclass(frozen=True)
class Standing:
    """One setting of a planned comparison, at the look that it has reached."""

    reached: Settled
    contrast: Contrast
    measure: Measure

    @property
    def is_decided(self) -> bool:
        """A verdict on one seed is about those weights only."""
        return self.contrast.found.verdict != "undecided" and self.reached.seeds > 1

    @property
    def next_look(self) -> Settled | None:
        later = [look for look in self.reached.looks if look > self.reached.seeds]
        if self.is_decided or not later or not self.contrast.found.seeds_could_decide():
            return None
        return self.reached.model_copy(update={"seeds": later[0]})


def standings(evaluation: EvaluatedStudy) -> list[Standing]:
    found = []
    for name in evaluation.settings["evaluate"]["comparisons"]:
        judged = judge(evaluation, name)
        for setting, contrast in judged.contrasts.items():
            seeds = contrast.found.size.seeds
            reached = Settled(
                comparison=name, setting=setting, seeds=seeds, dataset=evaluation.dataset, looks=judged.looks
            )
            found.append(Standing(reached, contrast, judged.measure))
    return found
