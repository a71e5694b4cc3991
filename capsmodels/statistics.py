"""Every interval and verdict.

The model is Obuchowski and Rockette's for studies with several readers and cases: seeds are the readers, and images,
or groups of images, the cases. Each difference has a variance of its own, and the error rate is shared out equally
among a table's differences and the planned looks at them.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import stdtrit

ALPHA = 0.05
MARGIN = 0.01
CAUTION = 2  # degrees of freedom; set by simulation, so that equal settings differ in about ALPHA of tables
CONTINUITY = 0.2  # of an image of the rarest class. With it, ten such images give 95% coverage at any recall.
MOST_SEEDS = 20  # that it makes sense to advise
IMAGE_FACTORS = (1.5, 2, 3, 5, 10, 20, 50, 100)

Verdict = Literal["higher", "lower", "equivalent", "undecided"]


class Spread(NamedTuple):
    mean: float
    std: float | None  # the sample standard deviation; one seed has none
    n: int


def spread(values: Sequence[float]) -> Spread | None:
    """`None` if any value is not finite: leaving a diverged seed out would flatter the rest."""
    if not values or not all(map(math.isfinite, values)):
        return None
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None, len(values))


class Cases:
    """The independent units of a test set: its groups, or else its images."""

    def __init__(
        self, images: int, groups: ArrayLike | None, name: str = "groups", weights: ArrayLike | None = None
    ) -> None:
        self.of_image = np.arange(images) if groups is None else np.unique(groups, return_inverse=True)[1]
        if self.of_image.shape != (images,):
            raise ValueError(f"{name} needs one entry for each of the {images} images, and has {self.of_image.size}.")
        if weights is not None and np.shape(weights) != (images,):
            raise ValueError(f"weights needs one entry for each of the {images} images, and has {np.size(weights)}.")
        totals = np.bincount(self.of_image, None if weights is None else np.asarray(weights, dtype=float))
        reach = totals / totals.sum()  # the most that each case can move the measure
        of_variance = np.square(reach) / np.square(reach).sum()
        self.are_weighted = weights is not None
        self.shares = of_variance if self.are_weighted else reach
        self.count = 1 / np.square(self.shares).sum()  # A few large groups, or a rare class, count as few.
        self.freedom = max(1.0, self.count - 1)
        # What no case has shown may still happen in the next: the variance if one had gone wholly each way.
        self.least = 2 * float(of_variance @ np.square(reach))

    def deviations(self, outcomes: np.ndarray) -> np.ndarray:
        """[..., images] -> [..., cases], whose squares sum to the variance of the mean over the images."""
        centred = (outcomes - outcomes.mean(-1, keepdims=True)).reshape(-1, len(self.of_image))
        sums = np.stack([np.bincount(self.of_image, row) for row in centred]).reshape(*outcomes.shape[:-1], -1)
        return sums / len(self.of_image) / np.sqrt(np.maximum(1 - self.shares, 1e-12))


def critical_value(freedom: float, alpha: float) -> float:
    """The t that is exceeded, either way, with probability `alpha`."""
    return float(stdtrit(freedom, 1 - alpha / 2))


class Scatter(NamedTuple):
    """How a difference varies between a few seeds or folds, as variances of its mean."""

    seen: float = 0.0
    luck: float = 0.0  # the part of that which comes from single cases, and so is in the images' variance too
    freedom: float = 0.0  # 0 if there is only one seed or fold

    def beyond_luck(self, for_images: float, alpha: float) -> float:
        """What it adds to the square of the half width. `for_images` is the square of their critical value."""
        if not self.freedom:
            return 0.0
        own, at_least = (critical_value(freedom, alpha) ** 2 for freedom in (self.freedom, 2 * self.freedom + 1))
        # A few can agree by chance. So the fewer there are, the less of their scatter is put down to luck, and the
        # more is added even if they agree.
        trust = self.freedom / (self.freedom + CAUTION)
        for_luck = min(own, for_images + trust * (own - for_images))
        return max(0.0, own * self.seen - for_luck * self.luck, (at_least - for_images) * self.luck)

    def with_luck(self, luck: float, factor: float = 1) -> "Scatter":
        """As expected with that much luck, and `factor` times the rest."""
        return self._replace(seen=factor * max(0.0, self.seen - self.luck) + luck, luck=luck)


@dataclass(frozen=True)
class Noise:
    """What makes one difference uncertain."""

    images: float  # its variance between the cases
    image_freedom: float
    least: float  # what `images` is raised to
    seeds: Scatter
    folds: Scatter
    alpha: float  # this difference's share of the table's

    def half_width(self) -> float:
        """The images' part, and what seeds and folds add to it, each at its own critical value (Cochran and Cox)."""
        for_images = critical_value(self.image_freedom, self.alpha) ** 2
        added = sum(each.beyond_luck(for_images, self.alpha) for each in (self.seeds, self.folds))
        return math.sqrt(for_images * max(self.images, self.least) + added)

    def grown(self, seeds: int, new_seeds: float, image_factor: float = 1) -> "Noise":
        """As expected of a larger study."""
        seeds_luck = self.seeds.luck * seeds / new_seeds / image_factor
        images = max(0.0, self.images - self.seeds.luck) / image_factor + seeds_luck
        return replace(
            self,
            images=images,
            image_freedom=self.image_freedom * image_factor,
            least=self.least / image_factor**2,
            seeds=self.seeds.with_luck(seeds_luck, seeds / new_seeds)._replace(
                freedom=new_seeds - 1 if seeds > 1 else 0
            ),
            folds=self.folds.with_luck(images),
        )


class Size(NamedTuple):
    seeds: int
    images: int


@dataclass(frozen=True)
class Comparison:
    """A setting minus its baseline. With one seed, the interval and the verdict hold for those weights only.

    Attributes:
        difference, low, high: The difference of the means, and its interval.
        verdict: `higher`, `lower`, `equivalent` or `undecided`.
        margin: That of `equivalent`.
        size: The numbers of seeds and images.
        every_seed: What each seed shows when it is judged alone, if they all agree.
        noise: The variances behind the interval.

    Example:
        >>> capsmodels.statistics.compare(torch.ones(2, 5, 1000).numpy())[0].difference
        0.0
    """

    difference: float
    low: float
    high: float
    verdict: Verdict
    margin: float
    size: Size
    every_seed: Verdict = "undecided"
    noise: Noise | None = field(default=None, repr=False)

    def needed(self) -> Size | None:
        """About the smallest new study that would decide, if the difference and its noise stay as they are.

        It needs seeds of its own. To add seeds to this one, plan `looks` beforehand.
        """
        if self.noise is None:
            return None
        seeds, images = self.size
        more_seeds = range(seeds + 1, MOST_SEEDS + 1) if seeds > 1 else range(0)
        choices = [*product(more_seeds, [1.0]), *product([seeds], IMAGE_FACTORS), *product(more_seeds, IMAGE_FACTORS)]
        for new_seeds, factor in sorted(choices, key=lambda choice: (choice[1] > 1, choice[0] * choice[1])):
            half = self.noise.grown(seeds, new_seeds, factor).half_width()
            if _verdict(self.difference, half, self.margin) != "undecided":
                return Size(new_seeds, images if factor == 1 else int(float(f"{images * factor:.2g}")))
        return None

    def seeds_could_decide(self) -> bool:
        """False if the test images are too few: no number of seeds would give a verdict.

        More seeds would also move the difference, so all within a standard error of it are tried.
        """
        if self.noise is None:
            return False
        if self.size.seeds == 1:
            return True
        half, step = self.noise.grown(self.size.seeds, 1e9).half_width(), math.sqrt(self.noise.seeds.seen)
        ends = (abs(self.difference) + step, max(0.0, abs(self.difference) - step))
        return any(_verdict(end, half, self.margin) != "undecided" for end in ends)


def _verdict(difference: float, half: float, margin: float) -> Verdict:
    if abs(difference) > half + 1e-12:
        return "higher" if difference > 0 else "lower"
    return "equivalent" if abs(difference) + half <= margin else "undecided"


def _noise(gaps: np.ndarray, cases: Cases, folds: Cases | None, least: float, alpha: float) -> Noise:
    """Of the mean of `gaps`, which is [seeds, images]."""
    seeds, deviations = len(gaps), cases.deviations(gaps)
    between_images, by_seed = float(np.square(deviations.mean(0)).sum()), Scatter()
    if seeds > 1:
        seen, luck = (float(each.var(0, ddof=1).sum()) / seeds for each in (gaps.mean(1), deviations))
        by_seed = Scatter(seen, luck, seeds - 1)
    by_fold = Scatter()
    if folds and len(folds.shares) > 1:
        by_fold = Scatter(float(np.square(folds.deviations(gaps.mean(0))).sum()), between_images, folds.freedom)
    if cases.are_weighted:  # A rare class's few disagreements are skewed. Half a case each way allows for it (Agresti).
        least = max(least, between_images + least / 2)
    return Noise(between_images, cases.freedom, least, by_seed, by_fold, alpha)


def compare(
    outcomes: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    folds: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    looks: Sequence[int] | None = None,
    margin: float = MARGIN,
    alpha: float = ALPHA,
    bound: float | None = None,
) -> list[Comparison]:
    """A `Comparison` for each setting after the first, which is the baseline.

    Args:
        outcomes: [settings, seeds, images]: right or wrong, or any number whose mean is the measure. Every setting has
            the same seeds and images.
        groups: [images], each image's group.
        folds: [images], under cross-validation the fold in which each image was tested.
        weights: [images], if they count unequally in the measure. Balanced accuracy and AUC need those of
            `capsmodels.metrics.image_weights`, or a rare class makes the intervals too narrow.
        looks: The numbers of seeds at which you planned to judge the table, such as `[5, 10, 20]`. `outcomes` has one
            of them. The intervals then hold at every look, so you may stop at the first verdict.
        margin: A setting that is neither `higher` nor `lower` is `equivalent` if its interval lies within this of zero.
        alpha: If the settings are equal, the chance that any is called `higher` or `lower`.
        bound: The largest difference that the measure allows, at which the intervals end. By default 1 if every
            outcome is between 0 and 1, and else there is none.

    Example:
        >>> right = torch.rand(2, 5, 1000) < torch.tensor([0.7, 0.9])[:, None, None]
        >>> capsmodels.statistics.compare(right.numpy())[0].verdict
        'higher'
    """
    values = np.asarray(outcomes, dtype=float)
    if values.ndim != 3 or not values.size:
        raise ValueError(f"outcomes must be [settings, seeds, images], with none empty, but has shape {values.shape}.")
    (baseline, *others), size = values, Size(*values.shape[1:])
    if looks is not None and size.seeds not in looks:
        raise ValueError(f"outcomes has {size.seeds} seeds, and looks plans {list(looks)}. Judge at a planned number.")
    cases = Cases(size.images, groups, weights=weights)
    by_fold = None if folds is None else Cases(size.images, folds, "folds")
    judgements = len(others) * (1 if looks is None else len(set(looks)))

    def one(setting: np.ndarray) -> Comparison:
        pair = np.stack([baseline, setting])
        end = bound or (1.0 if 0 <= pair.min() <= pair.max() <= 1 else math.inf)
        if not np.isfinite(pair).all():
            return Comparison(math.nan, -end, end, "undecided", margin, size)
        gaps = setting - baseline
        difference = float(gaps.mean())
        if len(cases.shares) < 2:
            return Comparison(difference, -end, end, "undecided", margin, size)
        is_share = cases.are_weighted or np.isin(pair, (0, 1)).all() or (bound == 1 and groups is not None)
        least = cases.least if is_share else 0.0
        noise, *by_seed = (_noise(each, cases, by_fold, least, alpha / judgements) for each in (gaps, *gaps[:, None]))
        alone = {_verdict(gap, own.half_width(), margin) for gap, own in zip(gaps.mean(1), by_seed, strict=True)}
        half, every_seed = noise.half_width(), alone.pop() if len(alone) == 1 else "undecided"
        low, high = max(difference - half, min(difference, -end)), min(difference + half, max(difference, end))
        return Comparison(difference, low, high, _verdict(difference, half, margin), margin, size, every_seed, noise)

    return list(map(one, others))


def compare_pairs(
    pairs: Sequence[tuple[ArrayLike, ArrayLike]],
    groups: ArrayLike | None = None,
    *,
    alpha: float = ALPHA,
    **options: Any,
) -> list[Comparison]:
    """A table in which each setting has a baseline of its own: (baseline, setting), both [seeds, images].

    The other arguments are those of `compare`, and `alpha` is for the whole table.
    """
    return [compare(np.stack(pair), groups, alpha=alpha / len(pairs), **options)[0] for pair in pairs]


def ratio_outcomes(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """A number for each image (the last axis), whose mean is the ratio of the sums and varies as it does."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = denominators.mean(-1, keepdims=True)
        ratio = numerators.mean(-1, keepdims=True) / scale
        return ratio + (numerators - ratio * denominators) / scale


def share_interval(outcomes: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float]:
    """For the mean of [seeds, images] as a share, over the choice of images.

    It is Wilson's interval, at the number of independent images that the outcomes are worth (Korn and Graubard).
    """
    values = np.asarray(outcomes, dtype=float).mean(0)
    return mean_share_interval([(values, np.ones(len(values), bool))], groups)


def mean_share_interval(
    shares: Iterable[tuple[np.ndarray, np.ndarray]], groups: ArrayLike | None = None
) -> tuple[float, float]:
    """For the mean of several shares, such as each class's recall: the score interval, which for one is Wilson's.

    Each share is a number for every image, whose mean it is, and a mask of the images that limit how well it is known.
    """
    z, found, summed, apart = critical_value(math.inf, ALPHA), [], np.zeros(1), 0.0
    for number, (parts, members) in enumerate(shares):
        if not number:
            cases = Cases(len(parts), groups)
        own, deviations = Cases(int(members.sum()), cases.of_image[members]), cases.deviations(parts)
        share, variance = min(1.0, max(0.0, parts.mean())), float(np.square(deviations).sum())
        worth = share * (1 - share) / max(variance, own.least) * (z / critical_value(own.freedom, ALPHA)) ** 2
        found.append((share, min(max(worth, own.count), len(parts))))
        summed, apart = summed + deviations, apart + variance
    # Shares that rise and fall together, as those of one patient's classes do, cancel less of each other's luck.
    together = max(1.0, np.square(summed).sum() / apart) if apart > 1e-20 else 1.0
    seen, worths = np.array(found).T
    limit, step = z**2 * together, 0.0
    if len(found) > 1:  # Each share is estimated, which costs it an image (Miettinen and Nurminen).
        worths, step = np.maximum(worths - 1, 0.5), CONTINUITY / worths.min() / len(found)
    low, high = 1 - _upper_end(1 - seen, worths, limit), _upper_end(seen, worths, limit)
    return max(0.0, float(low - step)), min(1.0, float(high + step))


def _upper_end(seen: np.ndarray, counts: np.ndarray, limit: float) -> float:
    """The highest mean of binomial shares whose score statistic is `limit`."""

    def likeliest(pull: float) -> np.ndarray:
        """The shares that best fit what was seen, among all with their mean. `pull` is the Lagrange multiplier."""
        slack = counts / pull - 1
        return (np.sqrt(slack**2 + 4 * seen * (slack + 1)) - slack) / 2

    def excess(log_pull: float) -> float:
        return math.exp(log_pull) * float((likeliest(math.exp(log_pull)) - seen).sum()) - limit

    if (seen > 1 - 1e-8).all():
        return 1.0
    return float(likeliest(math.exp(brentq(excess, -10, 25))).mean())
