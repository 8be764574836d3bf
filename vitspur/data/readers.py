"""The datasets that `data.name` can name."""

from collections.abc import Callable

from vitspur.data import cmnist, digits, waterbirds
from vitspur.data.records import Source
from vitspur.errors import InputError, suggest

# Each takes `data.source`.
READERS: dict[str, Callable[[str], Source]] = {
    "waterbirds": waterbirds.read,
    "cmnist": cmnist.read,
    "digits": digits.read,
}


def read(name: str, source: str) -> Source:
    if name not in READERS:
        raise InputError(f"data.name cannot be {name!r}. {suggest(name, READERS)}")
    return READERS[name](source)
