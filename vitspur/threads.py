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


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """Maps in threads, lazily. `Executor.map` would take in all the items first and keep all the results."""
    with ThreadPoolExecutor(COUNT) as pool:
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
