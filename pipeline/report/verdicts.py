"""Comparisons in plain words, and as tables."""

import math
from collections import defaultdict
from collections.abc import Sequence

from capsmodels.statistics import MOST_SEEDS, Comparison, Size
from pipeline.report.content import Cell, ComparisonTable, Contrast, Finding, Measure, Number, Table
from pipeline.report.wording import counted, digits_of, listed, whole

MOST_NAMED, MOST_PLACES = 5, 6


def effect_texts(found: Comparison, points: bool = True, places: int = 0) -> tuple[str, str]:
    """The difference and its interval, by default with as many places as the interval's width calls for."""
    if math.isnan(found.difference):
        return "not measurable", "no interval"
    factor, half = 100 if points else 1, (found.high - found.low) / 2
    places = places or (1 + (half < 0.005) if points else 2 + (half < 0.02))
    nearest = factor * min(abs(found.low), abs(found.high))
    while found.verdict in ("higher", "lower") and not round(nearest, places) and places < MOST_PLACES:
        places += 1  # An interval that excludes zero must not seem to end there.
    difference, *ends = (digits_of(factor * each, places, True) for each in (found.difference, found.low, found.high))
    return difference, " to ".join(ends) if math.isfinite(half) else "no interval"


def verdict_text(found: Comparison) -> str:
    return found.verdict + (", for these weights" if found.size.seeds == 1 else "")


def difference_cells(found: Comparison, points: bool = True) -> list[Cell]:
    difference, interval = effect_texts(found, points, 2 if points else 3)
    return [Number(found.difference * (100 if points else 1), difference), f"[{interval}]", verdict_text(found)]


def advice(undecided: Sequence[Contrast], measure: Measure) -> str:
    """The one study that would settle them all, and how to get it.

    Only `settle` may add seeds to this study, since its looks were planned. Any other study needs seeds of its own.
    """
    contrasts = [one for one in undecided if one.found.verdict == "undecided" and one.found.noise]
    if not contrasts:
        return ""
    sizes = [size for one in contrasts if (size := one.found.needed())]
    keys = listed(dict.fromkeys(key for one in contrasts for key in one.seeds_keys))
    new_seeds = f"run a new study, with only unused seeds in {keys}"
    if not sizes:
        return f"over {MOST_SEEDS} seeds would settle it: {new_seeds}"
    now, needed = min(one.found.size for one in contrasts), Size(*map(max, zip(*sizes, strict=True)))
    amounts, remedies = [], []
    if needed.seeds > now.seeds:
        amounts.append(counted(needed.seeds, "seed"))
        remedies.append("run capsmodels settle" if needed.seeds <= contrasts[0].last_look else new_seeds)
    if needed.images > now.images:
        amounts.append(counted(needed.images, "image"))
        remedies += [remedy for most, remedy in measure.more_images if needed.images <= most][:1]
    study = f"{'about' if len(sizes) == len(contrasts) else 'more than'} {listed(amounts)}"
    return f"{study} would settle it" + (f": {', and '.join(remedies)}" if remedies else "")


def _names(contrasts: Sequence[Contrast], compared: ComparisonTable) -> str:
    if len(contrasts) == len(compared.contrasts) > 2:
        return f"all {len(contrasts)} {compared.noun}s"
    if len(contrasts) > MOST_NAMED:
        return counted(len(contrasts), compared.noun)
    return listed(f"“{one.setting}”" if compared.noun == "setting" else one.setting for one in contrasts)


def answer(compared: ComparisonTable) -> str:
    by_verdict: dict[str, list[Contrast]] = defaultdict(list)
    for contrast in compared.contrasts:
        found = contrast.found
        uneven = found.verdict == "undecided" and found.every_seed in ("higher", "lower")
        by_verdict[f"{found.every_seed} in every seed" if uneven else found.verdict].append(contrast)
    sentences = [compared.preface] if compared.preface else []
    for verdict in ("higher", "lower", "equivalent"):
        if contrasts := by_verdict[verdict]:
            sentences.append(getattr(compared.wording, verdict).format(_names(contrasts, compared)))
    for verdict in ("higher in every seed", "lower in every seed", "undecided"):
        if contrasts := by_verdict[verdict]:
            remarks = [f"{verdict} so far"] if verdict != "undecided" else []
            remarks += filter(None, [advice(contrasts, compared.measure)])
            sentences.append(
                f"Undecided for {_names(contrasts, compared)}" + (f" ({'; '.join(remarks)})" if remarks else "")
            )
    one_seed = any(one.found.size.seeds == 1 for one in compared.contrasts)
    return ". ".join(sentences) + (": one seed, so for these weights only" if one_seed else "") + "."


def finding(compared: ComparisonTable) -> Finding:
    """It quotes the effect furthest in the direction asked about. The intervals hold together, so that is fair."""

    def interest(contrast: Contrast) -> tuple[bool, float]:
        found = contrast.found
        if math.isnan(found.difference):
            return False, -math.inf
        if compared.wording.sought:
            return True, compared.wording.sought * found.difference
        return found.verdict in ("higher", "lower"), abs(found.difference)

    quoted = max(compared.contrasts, key=interest)
    difference, interval = effect_texts(quoted.found, compared.measure.points)
    effect = f"{quoted.setting}: {difference}"
    if not math.isnan(quoted.found.difference):
        effect += f"{' points' if compared.measure.points else ''} ({interval})"
    return Finding(
        answer(compared), effect, compared.question, compared.name, compared.leading, quoted.found.size.seeds
    )


def table(compared: ComparisonTable) -> Table:
    points = compared.measure.points
    columns = [compared.noun.capitalize(), "Difference" + (" (points)" if points else ""), "95% interval", "Verdict"]
    rows: list[list[Cell]] = [
        [
            one.setting,
            *difference_cells(one.found, points),
            one.baseline,
            whole(one.found.size.seeds),
            advice([one], compared.measure) or None,
        ]
        for one in compared.contrasts
    ]
    columns += ["Against", "Seeds", "Advice"]
    return Table(compared.name, f"{compared.title}: the numbers.", columns, rows, folded=True)
