"""Known cases against SciPy, and the error rates in seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from capsmodels.statistics import compare, compare_pairs, ratio_outcomes, share_interval, spread

TABLES = 400
CLAIMS = ("higher", "lower")
MOST_FALSE = {3: 0.10, 5: 0.07}  # of the tables with no true difference, by the number of seeds


def simulated(random, accuracies, seeds, images=1000, seed_noise=0.02, parts=None, part_noise=0.4):
    """Right or wrong. All models find the same images hard, and each setting has groups or folds that it is bad at."""
    settings = len(accuracies)
    luck = random.standard_normal((settings, seeds, images), dtype=np.float32)
    trouble = 0.7**0.5 * random.normal(size=images) + 0.3**0.5 * luck
    trouble += np.reshape(seed_noise, (-1, 1, 1)) * random.normal(size=(settings, seeds, 1))
    if parts is not None:
        trouble += part_noise * random.normal(size=(settings, 1, parts.max() + 1))[..., parts]
    return trouble < stats.norm.ppf(accuracies)[:, None, None]


def tables(*arguments, **more):
    random = np.random.default_rng(0)
    return (simulated(random, *arguments, **more) for _ in range(TABLES))


def share_claiming(found):
    return np.mean([any(one.verdict in CLAIMS for one in table) for table in found])


@pytest.mark.parametrize("seeds", MOST_FALSE)
@pytest.mark.parametrize(
    "seed_noise",
    [[0.02] * 6, [0.15] * 6, [0.02] * 5 + [0.2], [0.2] + [0.02] * 5],
    ids=["steady", "as noisy as is hardest to see", "one noisy setting", "a noisy baseline"],
)
def test_equal_settings_are_seldom_called_different(seeds, seed_noise):
    assert share_claiming(map(compare, tables([0.98] * 6, seeds, seed_noise=seed_noise))) <= MOST_FALSE[seeds]


@pytest.mark.parametrize("seeds", MOST_FALSE)
@pytest.mark.parametrize(
    ("unit", "sizes"), [("groups", [40] * 16), ("groups", [5, 10, 25, 120] * 4), ("folds", [128] * 5)]
)
def test_groups_and_folds_have_luck_of_their_own(seeds, unit, sizes):
    parts = np.repeat(np.arange(len(sizes)), sizes)
    outcomes = list(tables([0.9] * 6, seeds, 640, parts=parts, part_noise=0.4 if unit == "groups" else 0.2))
    assert share_claiming(compare(one, **{unit: parts}) for one in outcomes) <= MOST_FALSE[seeds]
    assert share_claiming(map(compare, outcomes[:50])) > 0.25, "the simulation must be one in which they matter"


@pytest.mark.parametrize("first", MOST_FALSE)
def test_stopping_at_the_first_verdict_of_three_looks_is_allowed_for(first):
    looks = [first, 2 * first, 4 * first]
    outcomes = list(tables([0.9] * 2, looks[-1], 500, seed_noise=0.2))

    def claiming(**planned):
        return share_claiming([compare(one[:, :seeds], **planned)[0] for seeds in looks] for one in outcomes)

    assert claiming(looks=looks) <= MOST_FALSE[first]
    assert claiming() > 0.1, "the simulation must be one in which looks matter"


def test_a_loss_of_a_point_and_a_half_is_found():
    found = [compare(one)[-1] for one in tables([0.98] * 5 + [0.965], 5)]
    assert np.mean([one.verdict == "lower" for one in found]) >= 0.8
    assert np.mean([one.low <= -0.015 <= one.high for one in found]) >= 0.95


def test_a_gain_is_found_beside_a_noisy_setting():
    found = (compare(one)[0] for one in tables([0.97, 0.985, 0.97], 5, seed_noise=[0.02, 0.02, 0.4]))
    assert np.mean([one.verdict == "higher" for one in found]) >= 0.8


def test_no_settings_noise_decides_anothers_verdict():
    outcomes = next(tables([0.98] * 5 + [0.965], 5))
    before = compare(outcomes)
    outcomes[1, 0] = False
    after = compare(outcomes)
    assert after[1:] == before[1:]
    assert (after[0].verdict, after[-1].verdict) == ("undecided", "lower")


def test_a_diverged_baseline_decides_nothing():
    outcomes = next(tables([0.98] * 6, 3))
    outcomes[0, 0] = False
    assert {one.verdict for one in compare(outcomes)} == {"undecided"}


def test_a_table_of_pairs_is_corrected_too():
    found = (compare_pairs(list(zip(one[:4], one[4:], strict=True))) for one in tables([0.9] * 8, 1, 300, 0))
    assert share_claiming(found) <= 0.07


def test_one_seed_gives_the_paired_t_interval_over_images_or_groups():
    outcomes = np.random.default_rng(0).normal(size=(2, 1, 60))
    for groups, units in ((None, outcomes[:, 0]), (np.repeat(list("abcdef"), 10), outcomes.reshape(2, 6, 10).mean(2))):
        (found,) = compare(outcomes, groups)
        assert (found.low, found.high) == pytest.approx(tuple(stats.ttest_rel(*units[::-1]).confidence_interval()))
        assert found.size.seeds == 1


@pytest.mark.parametrize(("settings", "looks"), [(2, None), (4, None), (4, [3, 6])])
def test_without_noise_from_images_it_is_the_paired_t_interval_over_seeds_at_bonferronis_level(settings, looks):
    seeds = np.array([[0.97, 0.975, 0.981], *[[0.93, 0.96, 0.95]] * (settings - 1)])
    found = compare(seeds[:, :, None].repeat(10, 2), looks=looks)[0]
    expected = stats.ttest_rel(seeds[1], seeds[0]).confidence_interval(1 - 0.05 / (settings - 1) / len(looks or [3]))
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_without_other_noise_it_is_the_paired_t_interval_over_folds():
    by_fold = np.array([[0.9, 0.8, 0.85, 0.7], [0.93, 0.8, 0.9, 0.79]])
    (found,) = compare(by_fold[:, None].repeat(50_000, 2), folds=np.arange(4).repeat(50_000))
    expected = stats.ttest_rel(*by_fold[::-1]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-5)


def test_an_interval_ends_where_its_measure_does():
    outcomes = first_right((1000, 100), (100, 900))
    (found,), (doubled,), (bounded,) = compare(outcomes), compare(2 * outcomes), compare(2 * outcomes, bound=2)
    assert (found.low, found.high, bounded.low, bounded.high) == (-1, 1, -2, 2)
    assert doubled.high > 10


def first_right(*counts, images=1000):
    return np.arange(images) < np.array(counts)[..., None]


def test_the_four_verdicts():
    found = compare(first_right((900, 900), (980, 980), (800, 800), (901, 901), (895, 895)), margin=0.008)
    assert [one.verdict for one in found] == ["higher", "lower", "equivalent", "undecided"]
    assert [one.difference for one in found] == pytest.approx([0.08, -0.1, 0.001, -0.005])


def test_agreeing_on_a_few_images_is_not_equivalence():
    (found,) = compare(first_right((10, 10), (10, 10), images=10))
    assert found.verdict == "undecided"
    assert compare(np.ones((2, 2, found.needed().images)))[0].verdict == "equivalent"


def test_the_advised_seeds_do_settle_it():
    settled, random = [], np.random.default_rng(0)
    for _ in range(40):
        found = compare(simulated(random, [0.9, 0.9, 0.87], 3, 4000, 0.1))[-1]
        if found.verdict == "undecided" and (size := found.needed()) and size.images == 4000:
            assert size.seeds > 3
            again = compare(simulated(random, [0.9, 0.9, 0.9 + found.difference], size.seeds, 4000, 0.1))[-1]
            settled.append(again.verdict == "lower")
    assert len(settled) >= 15
    assert 0.3 < np.mean(settled) < 0.9


@pytest.mark.parametrize(("images", "could"), [(30, False), (5000, True)])
def test_more_seeds_cannot_make_up_for_too_few_images(images, could):
    outcomes = simulated(np.random.default_rng(0), [0.9, 0.9], 400, images, 0.15)
    (found,) = compare(outcomes[:, :5])
    assert (found.verdict, found.seeds_could_decide()) == ("undecided", could)
    assert (compare(outcomes, margin=0.01)[0].verdict != "undecided") == could


def test_seeds_that_agree_in_sign_but_not_in_size():
    (found,) = compare(first_right((980, 980), (900, 500)))
    assert (found.verdict, found.every_seed) == ("undecided", "lower")


def test_what_cannot_be_judged_is_undecided():
    outcomes = first_right((900, 901), (500, 501), (900, 901)).astype(float)
    assert {one.verdict for one in compare(outcomes, np.zeros(1000))} == {"undecided"}
    outcomes[2, 0, 0] = math.nan
    assert [one.verdict for one in compare(outcomes)] == ["lower", "undecided"]
    assert compare(outcomes[:1]) == []
    with pytest.raises(ValueError, match=r"\[settings, seeds, images\]"):
        compare(outcomes[0])
    with pytest.raises(ValueError, match="each of the 1000 images"):
        compare(outcomes, [0, 1])
    with pytest.raises(ValueError, match="folds needs one entry"):
        compare(outcomes, folds=[0, 1])
    with pytest.raises(ValueError, match=r"has 2 seeds, and looks plans \[5, 10\]"):
        compare(outcomes, looks=[5, 10])


def test_a_ratio_varies_as_its_bootstrap_does():
    random = np.random.default_rng(0)
    below = random.gamma(2, size=400)
    above = below * random.uniform(0, 1, 400)
    outcomes, draws = ratio_outcomes(above, below), random.integers(400, size=(2000, 400))
    assert outcomes.mean() == pytest.approx(above.sum() / below.sum())
    assert stats.sem(outcomes) == pytest.approx((above[draws].sum(1) / below[draws].sum(1)).std(), rel=0.06)


@pytest.mark.parametrize(("right", "images"), [(0, 10), (975, 1000), (7, 7)])
def test_a_share_gets_wilsons_interval(right, images):
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert share_interval(first_right(right, images=images)) == pytest.approx(tuple(expected))


def test_a_share_over_groups_covers_the_truth():
    groups, random = np.arange(640) // 40, np.random.default_rng(0)
    outcomes = random.random((TABLES, 1, 640)) < random.beta(4, 1, (TABLES, 1, 16))[..., groups]
    covered = [low <= 0.8 <= high for low, high in (share_interval(one, groups) for one in outcomes)]
    assert np.mean(covered) >= 0.93


def test_one_seed_has_no_spread():
    assert spread([0.9]) == (0.9, None, 1)
    assert spread([1, 3]) == (2, math.sqrt(2), 2)
    assert spread([1, math.nan]) is None


def test_a_table_of_pairs_takes_its_own_alpha():
    outcomes = first_right((900, 905), (920, 930))
    assert compare_pairs([outcomes] * 2, alpha=0.01) == compare(outcomes, alpha=0.005) * 2
