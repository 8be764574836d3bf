"""One table lists the datasets that `data.name` can name."""

import contextlib
import gc
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vitspur.config import READER_OPTIONS
from vitspur.data.datasets import celeba, cmnist, digits, from_tfds, own, spawrious, urbancars, waterbirds, wilds
from vitspur.data.formats import tables
from vitspur.data.records import Source
from vitspur.errors import InputError, suggest

# Each takes `data.source`, and by name those of READER_OPTIONS that apply to it.
# One that takes a `variant` is named with it, as in `tfds:cifar10`.
READERS: dict[str, Callable[..., Source]] = {
    "waterbirds": waterbirds.read,
    "celeba": celeba.read,
    "cmnist": cmnist.read,
    "digits": digits.read,
    "table": own.read,
    "wilds": wilds.read,
    "spawrious": spawrious.read,
    "urbancars": urbancars.read,
    "tfds": from_tfds.read,
}


def read(name: str, source: str, **options: Any) -> Source:
    kind, _, variant = name.partition(":")
    has_variants = kind in READERS and "variant" in inspect.signature(READERS[kind]).parameters
    if name not in READERS and not has_variants:
        raise InputError(f"data.name cannot be {name!r}. {suggest(name, READERS)}")
    options = accepted(kind, options) | ({"variant": variant} if has_variants else {})
    with _without_collecting(), tables.each_read_once():
        return READERS[kind](source, **options)


def takes(name: str, options: Iterable[str]) -> bool:
    return set(options) <= inspect.signature(READERS[name]).parameters.keys()


def accepted(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that the reader takes. It refuses any other that is set."""
    takes = inspect.signature(READERS[name]).parameters
    for option, value in options.items():
        if option not in takes and value != READER_OPTIONS[option]:
            raise InputError(f"data.{option} is set, but means nothing to data.name={name}. Change one of them.")
    return {option: value for option, value in (READER_OPTIONS | options).items() if option in takes}


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses the garbage collector, which would go through all the records again and again as they are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
