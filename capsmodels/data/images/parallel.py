"""Decoding on every core, in order, with a fixed amount in flight."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from capsmodels.data.images.reading import BadImage

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 16
_MAX_THREADS = 8  # Each holds one picture at its full size.


def decode_all(decode: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | BadImage]:
    """`decode` of each item, or its `BadImage`. Threads suffice: Pillow decodes and resizes without the GIL."""

    def attempt(item: Item) -> Result | BadImage:
        try:
            return decode(item)
        except BadImage as error:
            return BadImage(str(error))  # The original's traceback would keep the picture alive.

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)
    remaining = iter(items)
    pending: deque[Future[list[Result | BadImage]]] = deque()
    pool = ThreadPoolExecutor(threads)
    with warnings.catch_warnings():
        # Pillow warns of odd metadata and of large pictures without naming the file; what matters is refused.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            while chunk := list(islice(remaining, _CHUNK)):
                pending.append(pool.submit(list, map(attempt, chunk)))
                if len(pending) > 2 * threads:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
