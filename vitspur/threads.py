"""Threads can work on several images at once, as Pillow releases the GIL while it decodes and resizes."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Under Slurm or in a container, the machine has more cores than this process may use.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
COUNT = min(CORES, 32)
ITEMS_AHEAD = 2  # for each worker


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """Maps in threads, lazily."""
    with ThreadPoolExecutor(COUNT) as pool:
        yield from results_in_order((pool.submit(function, item) for item in items), COUNT)


def results_in_order(futures: Iterable[Future[Result]], workers: int) -> Generator[Result, None, None]:
    """Stays only a few items ahead. `Executor.map` would take in all the items first and keep all the results."""
    pending: collections.deque[Future[Result]] = collections.deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ITEMS_AHEAD * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
