import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from capsmodels.training.recipe import Recipe
from tests.support.bars import (
    bar_splits,
    bar_trainer,
)
from tests.support.models import TINY_OPTIONS


def train(rank=None, meeting_place=None):
    if meeting_place:
        torch.distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=2)
    # An odd batch and an odd validation split. capsnet has no batch norm, whose statistics would be per rank.
    recipe = Recipe(epochs=2, batch_size=7, precision="float32")
    trainer = bar_trainer("capsnet", TINY_OPTIONS["capsnet"], recipe, splits=bar_splits(21, 11))
    return [trainer.run_epoch() for _ in range(2)], trainer.best_model()


@pytest.mark.slow
def test_two_ranks_learn_what_one_process_learns(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        first, second = pool.map(train, [0, 1], [(tmp_path / "meeting").as_uri()] * 2)
    alone, _ = train()
    assert first == second
    assert first[0] == [pytest.approx(row, rel=1e-3) for row in alone]
