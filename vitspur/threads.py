"""Threads suffice to work on many images at once: Pillow releases the GIL while it decodes and resizes."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

COUNT = min(os.cpu_count() or 1, 32)


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps in threads, lazily. `Executor.map` would take in all the items first and keep all the results."""
    with ThreadPoolExecutor(COUNT) as pool:
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
