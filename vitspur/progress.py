"""How long jobs tell whoever started them that they are moving."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: int, note: str = "") -> None: ...


# Called with a title, the unit of work, the amount done already and the total.
Progress = Callable[[str, str, int, int], contextlib.AbstractContextManager[Advance]]


@contextlib.contextmanager
def silent(title: str, unit: str, done: int, total: int) -> Iterator[Advance]:
    yield unseen


def unseen(amount: int, note: str = "") -> None:
    """Takes the place of an `Advance` where nobody is watching."""
