"""`capsmodels settle`: add seeds to the planned comparisons that are undecided, one look at a time.

A look is written to `params.yaml` before it is trained, and `dvc repro` does the training. So a kill loses nothing, and
the file alone says what a fresh clone has to do.
"""

import argparse
import math

from capsmodels.errors import UserError
from pipeline import paths
from pipeline.cli.repro import current_data, repro
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.results import EvaluatedStudy, read_evaluations
from pipeline.report.standings import Standing, standings
from pipeline.report.verdicts import advice, effect_texts
from pipeline.report.wording import counted
from pipeline.store.folders import TrialStore
from pipeline.store.outputs import refill_store
from pipeline.study.evaluation import evaluated_settings
from pipeline.study.settings import Settled, Study, load_study
from pipeline.study.settling import Costs, affordable, write_settled


def run(arguments: argparse.Namespace) -> None:
    study, store = load_study(), TrialStore(paths.trial_store())
    if not any(part.evaluate.comparisons for part in study.parts()):
        raise UserError(
            f"{paths.PARAMS} plans no comparison. Name yours in `evaluate.comparisons`, and run `dvc repro`."
        )
    data = current_data(study.parts(), None)
    refill_store(store, print)
    left = math.inf if arguments.budget is None else 60 * arguments.budget
    if begun := {
        key: cost for own in _costs(study, data, store).values() for key, cost in own.of_begun_looks().items()
    }:
        print(f"A look that `settled` lists is unfinished: {_cost_text(begun)}.")
        if arguments.dry_run:
            return
        if sum(begun.values()) > left:
            raise UserError("That is over the budget. Raise --budget, or run `dvc repro` to finish it.")
        left -= sum(begun.values())
    if not arguments.dry_run:
        _repro()
    while looks := _next_looks(study, _costs(study, data, store), left):
        costs = {key: cost for _, own in looks for key, cost in own.items()}
        print(f"Next look: {_cost_text(costs)}.")
        if arguments.dry_run:
            return
        write_settled(paths.PARAMS, study.settled, [look for look, _ in looks])
        _repro()
        study, left = load_study(), left - sum(_seconds(store, key, cost) for key, cost in costs.items())
    if study.settled:
        print(f"`settled` in {paths.PARAMS} lists the seeds that were added. Commit it, and `dvc repro` repeats them.")


def _repro() -> None:
    if not repro():
        raise UserError("`dvc repro` did not finish. Once that is put right, `capsmodels settle` carries on.")


def _seconds(store: TrialStore, key: str, estimate: float) -> float:
    result = store[key].note("result")
    return result["summary"].get("card_seconds", result["summary"]["core_seconds"]) if result else estimate


def _costs(study: Study, data: dict[str, PreparedData], store: TrialStore) -> dict[str, Costs]:
    costs = {part.dataset: Costs(part, data[part.dataset], store) for part in study.parts()}
    if not all(own.has_first_seeds() for own in costs.values()):
        raise UserError("The study's own seeds are not all trained. Run `dvc repro` first.")
    return costs


def _current_evaluations(study: Study) -> list[EvaluatedStudy]:
    evaluations = read_evaluations(paths.EVALUATION)
    if [each.settings for each in evaluations] != list(map(evaluated_settings, study.parts())):
        raise UserError(f"{paths.PARAMS} has changed since the last evaluation. Run `dvc repro` first.")
    return evaluations


def _next_looks(study: Study, costs: dict[str, Costs], seconds: float) -> list[tuple[Settled, dict[str, float]]]:
    """Prints where each comparison stands. Returns the looks that the budget allows, with their trials' costs."""
    found = [standing for evaluation in _current_evaluations(study) for standing in standings(evaluation)]
    wanted = [(look, costs[look.dataset].of_look(look)) for each in found if (look := each.next_look)]
    chosen = [wanted[place] for place in affordable([own for _, own in wanted], seconds)]
    print()
    for standing in found:
        cost = next((own for look, own in wanted if look == standing.next_look), {})
        print(_line(standing, cost, any(look == standing.next_look for look, _ in chosen)))
    return chosen


def _line(standing: Standing, cost: dict[str, float], goes_on: bool) -> str:
    reached, contrast, points = standing.reached, standing.contrast, standing.measure.points
    difference, interval = effect_texts(contrast.found, points)
    name = reached.comparison + (f" on {reached.dataset}" if reached.dataset else "")
    text = (
        f"{name}: {contrast.setting} against {contrast.baseline} is {contrast.found.verdict} with "
        f"{counted(reached.seeds, 'seed')}, {difference}{' points' if points else ''} ({interval})."
    )
    if standing.is_decided:
        return text
    if look := standing.next_look:
        verb = "Going on to" if goes_on else "The budget does not reach to"
        return f"{text}\n  {verb} {look.seeds} seeds: {_cost_text(cost)}."
    cause = "That was its last look" if reached.seeds == reached.looks[-1] else "No number of seeds can decide it"
    remedy = advice([contrast], standing.measure)
    return f"{text}\n  {cause}; {remedy}." if remedy else f"{text}\n  {cause}."


def _cost_text(costs: dict[str, float]) -> str:
    return (
        f"{counted(len(costs), 'trial')}, about {sum(costs.values()) / 60:,.1f} minutes of training on one core or card"
    )
