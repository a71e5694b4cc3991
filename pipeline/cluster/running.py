"""Have a queue's jobs run: on Ray, or a few measurements in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from capsmodels.training.step import tune_process
from pipeline.cluster.driver import Driver
from pipeline.cluster.jobs import Failure, JobQueue, MeasurementJob, measurement_jobs
from pipeline.cluster.settings import cluster_address, set_ray_switches
from pipeline.evaluation.measuring import Measurement, measure

MOST_WITHOUT_RAY = 4  # Measuring so few trials takes no longer than starting it.


def run_on_ray(driver: Driver, queue: JobQueue, measure_on: str | None = None) -> None:
    """`measure_on` is `evaluate.device`, if measurements are among the jobs."""
    if driver.claim_next(queue):
        if queue.variants:
            driver.tracker.check_destination()
        # Ray is imported only now: it reads its switches as it is, and a stage with no work never needs it.
        set_ray_switches(driver.settings)
        from pipeline.cluster.connection import connected

        with driver.progress.showing(queue.total), ExitStack() as own:
            if (scratch := driver.ray_folder) is None:
                holder = driver.holder_of_ray or own
                driver.ray_folder = scratch = holder.enter_context(connected(driver.settings, driver.progress.notify))
                holder.callback(setattr, driver, "ray_folder", None)
            driver.interruption.listen()
            from pipeline.cluster.scheduler import run_with_tune

            run_with_tune(driver, queue, scratch, measure_on)


@contextmanager
def starting_ray_once(driver: Driver) -> Iterator[None]:
    """For all the queues that run within the block."""
    try:
        with ExitStack() as driver.holder_of_ray:
            yield
    finally:
        driver.holder_of_ray = None


def make_measurements(driver: Driver, measurements: list[Measurement], measure_on: str, device: torch.device) -> None:
    """Timings come last, in this process: nothing else of ours then runs, and all are of one machine."""
    anywhere = [each for each in measurements if not (each.timed or each.reads_files)]
    jobs, all_threads = measurement_jobs(anywhere), torch.get_num_threads()
    if len(jobs) > (0 if cluster_address(driver.settings) else MOST_WITHOUT_RAY):
        run_on_ray(driver, JobQueue(jobs), measure_on)
        driver.raise_failures()
    # With a worker's threads, sums are rounded as they would be there.
    _measure_here(driver, anywhere, device, driver.settings.cpus_per_trial)
    _measure_here(driver, [each for each in measurements if not each.timed], device, all_threads)
    _measure_here(driver, measurements, device, all_threads)


def _measure_here(driver: Driver, measurements: list[Measurement], device: torch.device, threads: int) -> None:
    tune_process(threads)
    while driver.wait_for_other_runs() or not all(map(driver.answer, measurements)):
        queue = JobQueue(measurement_jobs(each for each in measurements if not driver.answer(each)))
        driver.progress.count_to(queue.total)
        while isinstance(job := driver.admit(queue), MeasurementJob):
            failure, weights = None, job.measurements[0].weights.read_bytes()
            for each in job.measurements:
                try:
                    answer = measure(each, weights, driver.data[job.dataset], device)
                except Exception as error:
                    failure = Failure.of(error, job)
                    break
                driver.store[each.trial_key].save_measurement(each.key, answer)
            driver.end(job, failure)
            driver.raise_failures()
