import sys

import numpy as np
import pytest
from scipy.spatial import KDTree

from capsmodels.data.splitting import neighbours
from capsmodels.data.splitting.neighbours import LEAF, near_pairs


@pytest.mark.parametrize("count", [2, 9, LEAF // 2 + 1, 1500])
def test_close_pairs_are_those_of_an_exact_search(count):
    random = np.random.default_rng(0)
    points = random.normal(100, 10, (count, 16))
    points = np.concatenate([points, points + random.normal(0, 0.2, points.shape)])
    assert set(map(tuple, near_pairs(points, 2, "").tolist())) == KDTree(points).query_pairs(2)


def test_the_distances_that_are_computed_grow_only_with_the_number_of_points(monkeypatch):
    computed, plain = [], neighbours._squared_distances
    monkeypatch.setattr(neighbours, "_squared_distances", lambda leaves: computed.append(len(leaves)) or plain(leaves))
    leaves = []
    for count in (5 * LEAF, 50 * LEAF):
        computed.clear()
        assert len(near_pairs(np.random.default_rng(0).normal(size=(count, 16)), 100, "")) <= 8 * count
        leaves.append(sum(computed))
    assert leaves[1] == 10 * leaves[0]


def test_a_slow_search_shows_a_bar_and_a_quick_one_nothing(monkeypatch, capsys):
    points = np.random.default_rng(0).normal(size=(2 * LEAF, 16))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for seconds, shows in ((1e9, False), (-1, True)):
        monkeypatch.setattr("capsmodels.common.progress.QUIET_SECONDS", seconds)
        monkeypatch.setattr("capsmodels.common.progress.SECONDS_BETWEEN_BARS", -1)
        near_pairs(points, 1, "Looking")
        assert ("Looking  ##########..........  50%" in capsys.readouterr().out) == shows
