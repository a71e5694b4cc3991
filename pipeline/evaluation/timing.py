"""The time that some work takes, whatever else the machine is doing.

On a CPU it is the processor time of one thread, which stands still while other programs run. What load can still add,
through shared caches, only ever adds. So the fastest repeat counts, and only once others confirm it.
"""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import torch

Work = Callable[[], object]

FEWEST_REPEATS = 5
AGREEING, AGREEMENT = 3, 1.1  # So many of the fastest repeats must lie within this factor.
REMEMBERED = 50  # repeats. One that no other ever confirms is forgotten in the end.
SHORTEST_REPEAT = 0.002  # Seconds. Quicker work is done several times over.
PATIENCE = 30  # Seconds of repeats, and at least twice those remembered.
PATIENCE_AFTER_A_FAILURE = 1  # A machine that stays busy must not cost half a minute for every trial.
_last = {"was_disturbed": False}
LONGEST_IDLE_ANSWER = 0.001  # Seconds. An idle card answers in microseconds, and a busy one after another's time slice.


class Disturbed(Exception):
    """No timing could be trusted. The message says why."""


def seconds_of(work: Work, device: torch.device, budget: float) -> float:
    """The seconds that `work` takes, from the fastest of repeats that agree. On a CPU, one thread's own time.

    Args:
        work: A function with no arguments.
        device: Where it runs.
        budget: The least seconds to spend on repeats.

    Example:
        >>> from pipeline.evaluation.timing import seconds_of
        >>> def measure(subject, settings):
        ...     images = next(subject.batches(1)).images
        ...     seconds = seconds_of(lambda: subject.model(images), images.device, 0.05)
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Several would spend processor time waiting for whichever was put aside.
    try:
        return _fastest(partial(_repeat_on_card if device.type == "cuda" else _repeat, work), budget)
    finally:
        torch.set_num_threads(threads)


def _fastest(repeat: Callable[[], float | None], budget: float) -> float:
    repeat()  # This one fills the caches.
    recent, fastest, count = deque[float](maxlen=REMEMBERED), math.inf, 0
    started, patience = time.thread_time(), PATIENCE_AFTER_A_FAILURE if _last["was_disturbed"] else PATIENCE
    while True:
        count += 1
        if (seconds := repeat()) is not None:
            recent.append(seconds)
        best = sorted(recent)[:AGREEING]
        if len(recent) >= FEWEST_REPEATS and best[-1] <= AGREEMENT * best[0]:
            fastest = min(fastest, best[0])
        spent = time.thread_time() - started
        if spent >= budget and fastest < math.inf:
            _last["was_disturbed"] = False
            return fastest
        if spent >= budget + patience and count >= 2 * REMEMBERED:
            _last["was_disturbed"] = True
            raise Disturbed(
                f"of {count:,} repeats, the fastest never agreed within {AGREEMENT - 1:.0%}"
                if len(recent) >= FEWEST_REPEATS
                else "other programs kept the card, or the processor that drives it, busy"
            )


def _repeat(work: Work) -> float:
    started, passes = time.thread_time(), 0
    while (elapsed := time.thread_time() - started) < SHORTEST_REPEAT or not passes:
        work()
        passes += 1
    return elapsed / passes


def _repeat_on_card(work: Work) -> float | None:
    """Only the wall clock sees a card at work. None if this thread was put aside, or another program has the card."""
    started, running = time.perf_counter(), time.thread_time()
    work()
    _wait_for_card()
    seconds, running = time.perf_counter() - started, time.thread_time() - running
    is_idle = statistics.median(_card_answer_seconds() for _ in range(3)) <= LONGEST_IDLE_ANSWER
    return seconds if is_idle and seconds <= AGREEMENT * running else None


def _card_answer_seconds() -> float:
    started = time.perf_counter()
    torch.zeros(1, device="cuda")
    _wait_for_card()
    return time.perf_counter() - started


def _wait_for_card() -> None:
    """Without sleeping, so that the thread's own clock falls behind only when it is put aside."""
    while not torch.cuda.current_stream().query():
        pass
