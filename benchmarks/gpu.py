"""All that needs a card, within a time limit. A job that fails or hangs becomes a row, and the others still run."""

import multiprocessing
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain

from benchmarks.gpu_jobs import CHECKSUM, COMPILED, FAILED, REFERENCES, SETTINGS, TEXTBOOK, TUNED, Jobs
from benchmarks.measuring import Row
from capsmodels.errors import first_line

SECONDS_IN_ALL, SECONDS_TO_BUILD, SECONDS_A_TIMING = 345, 150, 60
REHEARSAL_PATIENCE = 5  # times as long, for Triton's interpreter
MOST_BUILDERS = 8
Job = Callable[[], list[Row]]


def on_a_gpu(rehearsal: bool) -> Iterator[Row]:
    """Several processes build and check the kernels, which fills the caches on disk. Then one takes the timings."""
    jobs, patience, started = Jobs(rehearsal), REHEARSAL_PATIENCE if rehearsal else 1, time.monotonic()
    builders, building = min(MOST_BUILDERS, os.cpu_count() or 1), patience * SECONDS_TO_BUILD
    checksums = {}
    for row in run_jobs(_builds(jobs), building, building, builders):
        if row.baseline == CHECKSUM:
            checksums[row.work] = row.ours
        else:
            yield row
    left = patience * SECONDS_IN_ALL - (time.monotonic() - started)
    for row in run_jobs(_timings(jobs), left, patience * SECONDS_A_TIMING):
        if row.baseline != CHECKSUM:
            yield row
        elif row.work in checksums:
            differs, alone = row.ours != checksums[row.work], "That seed alone, in another process"
            yield Row(row.work, FAILED + alone if differs else alone, "runs differ", [int(differs)], [])


def _builds(jobs: Jobs) -> dict[str, Job]:
    """The checks come first, since a rehearsal must ask for Triton's interpreter before anything imports Triton."""
    listed: dict[str, Job] = {f"{name} against float64": partial(jobs.check, name) for name in SETTINGS}
    listed["Compiling `orthcaps_s`"] = partial(jobs.warm_up, "`orthcaps_s`", COMPILED)
    return listed | {f"{name} alone": partial(jobs.learn, name, 1) for name in SETTINGS}


def _timings(jobs: Jobs) -> dict[str, Job]:
    """The most telling first, in case the time runs out."""
    timed = [(name, seeds, TUNED) for name in SETTINGS for seeds in (1, 5)]
    timed += [("`orthcaps_s`", 5, COMPILED), ("`capsnet`", 1, TEXTBOOK)]
    listed: dict[str, Job] = {f"{each[0]} × {each[1]} against: {each[2]}": partial(jobs.time, *each) for each in timed}
    listed |= {f"{name} beside other seeds": partial(jobs.learn, name, 3) for name in SETTINGS}
    listed |= {f"{name}, peak memory": partial(jobs.peak_memory, name) for name in SETTINGS}
    return listed | {f"{name} against its references": partial(jobs.time, name, 1, REFERENCES) for name in SETTINGS}


def run_jobs(jobs: dict[str, Job], seconds_in_all: float, seconds_a_job: float, processes: int = 1) -> Iterator[Row]:
    deadline, waiting = time.monotonic() + seconds_in_all, deque(jobs.items())
    workers = [_in_one_process(waiting, deadline, seconds_a_job) for _ in range(processes)]
    with ThreadPoolExecutor(processes) as threads:
        yield from workers[0] if processes == 1 else chain.from_iterable(threads.map(list, workers))
    yield from (Row(name, "No time was left", "", [], []) for name, _ in waiting)


def _in_one_process(waiting: deque[tuple[str, Job]], deadline: float, seconds_a_job: float) -> Iterator[Row]:
    """It is replaced after any failure, since a CUDA error outlasts the job that caused it."""
    while waiting and time.monotonic() < deadline:
        with multiprocessing.get_context("spawn").Pool(1) as pool, suppress(IndexError):  # Another took the last job.
            while (left := deadline - time.monotonic()) > 0:
                (name, job), limit = waiting.popleft(), min(left, seconds_a_job)
                try:
                    rows = pool.apply_async(job).get(limit)
                except multiprocessing.TimeoutError:
                    yield Row(name, f"Stopped after {limit:.0f} s", "", [], [])
                    break
                except Exception as error:
                    yield Row(name, f"{FAILED}{type(error).__name__}: {first_line(error)}", "", [], [])
                    break
                yield from rows
