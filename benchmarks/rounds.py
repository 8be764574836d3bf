"""A shared machine's speed drifts, so things that are compared take turns."""

import contextlib
import platform
import statistics
from collections.abc import Callable, Sequence

ROUNDS = 7


def alternating(*measures: Callable[[], float]) -> list[list[float]]:
    """Returns each measure's figure in every round. Who goes first alternates too."""
    figures: list[list[float]] = [[] for _ in measures]
    for index in range(ROUNDS):
        for turn in sorted(range(len(measures)), reverse=index % 2 == 1):
            figures[turn].append(measures[turn]())
    return figures


def ratio(firsts: Sequence[float], seconds: Sequence[float]) -> str:
    """Returns the median of the rounds' ratios, with their range."""
    ratios = [first / second for first, second in zip(firsts, seconds, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def processor() -> str:
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor()
