"""How long jobs tell whoever started them that they are moving."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Protocol

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


class Advance(Protocol):
    def __call__(self, amount: int, note: str = "") -> None: ...


# Called with a title, the unit of work, the amount done already and the total.
Progress = Callable[[str, str, int, int], contextlib.AbstractContextManager[Advance]]


@contextlib.contextmanager
def silent(title: str, unit: str, done: int, total: int) -> Iterator[Advance]:
    yield unseen


@contextlib.contextmanager
def logged(title: str, unit: str, done: int, total: int) -> Iterator[Advance]:
    """Logs a line now and then, for a caller in Python."""
    last = time.monotonic()

    def advance(amount: int, note: str = "") -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last > SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            log.info(", ".join(filter(None, [f"{title}: {done:,}/{total:,} {unit}", note])))

    yield advance


def unseen(amount: int, note: str = "") -> None:
    """Takes the place of an `Advance` where nobody is watching."""
