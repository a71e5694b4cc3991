"""Run measurements as Ray tasks. Neither side imports Tune, which takes seconds."""

import contextlib
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from capsmodels.errors import UserError
from pipeline.cluster.nodes import survey_cards
from pipeline.cluster.placement import Placement, place
from pipeline.cluster.process import prepare_process, reserved_device
from pipeline.data.prepared import PreparedData
from pipeline.evaluation.measuring import Measurement, measure

if TYPE_CHECKING:
    from pipeline.cluster.driver import Driver, MeasurementQueue

SECONDS_BETWEEN_CHECKS = 0.5


def measure_on_ray(driver: "Driver", queue: "MeasurementQueue", device: str) -> None:
    gpus = {"cpu": 0, "cuda": driver.settings.gpus_per_trial or 1}.get(device, driver.settings.gpus_per_trial)
    settings = driver.settings.model_copy(update={"gpus_per_trial": gpus, "variants": {}})
    cluster = survey_cards(settings, driver.progress.notify)
    placement = place("the evaluation", settings, cluster, driver.progress.notify)
    # By default Ray starts a new process for every task that has a GPU.
    reusing = ray.remote(max_calls=0, max_retries=settings.retries, label_selector=placement.node_labels())
    task = reusing(measure_on_worker).options(num_cpus=placement.cpus, num_gpus=placement.gpus)
    shared = ray.put(driver.data.without("train"))
    weights, running = lru_cache(1)(lambda path: ray.put(path.read_bytes())), dict[Any, Any]()
    while True:
        while len(running) < placement.at_once and (job := queue.claim_next()):
            running[task.remote(job, weights(job.weights), shared, placement, Path.cwd())] = job
        if not running:
            return
        for done in ray.wait(list(running), timeout=SECONDS_BETWEEN_CHECKS)[0]:
            try:
                queue.save(job := running.pop(done), ray.get(done))
            except ray.exceptions.RayTaskError as error:
                raise (error.cause if isinstance(error.cause, UserError) else error) from None
            except ray.exceptions.RayError:
                raise UserError(f"{job}: lost its worker. If memory is short, lower evaluate.batch_size.") from None
        driver.interruption.check()


def measure_on_worker(job: Measurement, weights: bytes, data: PreparedData, placement: Placement, cwd: Path) -> bytes:
    prepare_process(placement)
    # Where the project can be seen, a question finds its files as it would on the driver.
    with contextlib.chdir(cwd if cwd.is_dir() else Path.cwd()):
        return measure(job, weights, data, reserved_device(placement))
