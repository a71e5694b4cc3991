"""Trials with no Ray, checkpoint or tracking. Prints when each began and ended, and what it spent, as JSON.

The processes that train import the training loop, and this one imports next to nothing.
"""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path


def train(prepared: Path, model: str, epochs: int, seed: int) -> tuple[float, float, dict[str, float]]:
    import torch

    from capsmodels.training.recipe import Recipe
    from capsmodels.training.step import tune_process
    from pipeline.data.prepared import load_prepared
    from pipeline.tasks import TaskSettings
    from pipeline.training.building import build_trainer

    tune_process(1)
    recipe = Recipe(epochs=epochs, precision="float32")
    trainer = build_trainer(model, {}, recipe, TaskSettings(), seed, load_prepared(prepared), torch.device("cpu"))
    started = time.time()
    while not trainer.finished:
        trainer.run_epoch()
    return started, time.time(), dict(trainer.costs.spent)


def main(prepared: str, model: str, trials: str, epochs: str, width: str) -> None:
    with ProcessPoolExecutor(int(width), multiprocessing.get_context("spawn")) as pool:
        print(json.dumps(list(pool.map(partial(train, Path(prepared), model, int(epochs)), range(int(trials))))))


if __name__ == "__main__":
    main(*sys.argv[1:])
