"""Making one of Ray's processes ready for a job, of either kind."""

import gc

import torch

from pipeline.cluster.placement import Placement
from pipeline.plugins import plugin_modules
from pipeline.training.step import tune_process


def prepare_process(placement: Placement) -> None:
    tune_process(placement.cpus)
    plugin_modules()
    gc.collect(1)  # The last job's model: a worker seldom collects by itself.


def reserved_device(placement: Placement) -> torch.device:
    return torch.device("cuda" if placement.gpus and torch.cuda.is_available() else "cpu")
