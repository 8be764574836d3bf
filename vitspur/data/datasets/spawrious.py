"""Spawrious (Lynch et al. 2023) has generated dogs in `<environment>/<background>/<breed>/`.

Each of its six benchmarks takes some of those folders for training, and others for testing.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vitspur.data.datasets import published
from vitspur.data.formats import folders
from vitspur.data.records import Entry, Source
from vitspur.errors import InputError, suggest

CLASSES = ("bulldog", "corgi", "dachshund", "labrador")
BREEDS = ("bulldog", "dachshund", "labrador", "corgi")  # in the order of a benchmark's backgrounds
BACKGROUNDS = ("beach", "desert", "dirt", "jungle", "mountain", "snow")
FOLDER_SIZE = 3168
# In one-to-one benchmarks, a breed's training images on its own background, by environment: 97% and 87%.
ON_OWN_BACKGROUND = {"0": 3072, "1": 2756}


class Benchmark(NamedTuple):
    train: tuple[str, ...]
    test: tuple[str, ...]
    shared: str = ""  # the background of a breed's other training images. Many-to-many benchmarks have none.


class Part(NamedTuple):
    split: str
    environment: str
    background: str
    breed: str
    limit: int | None = None  # None: the whole folder


BENCHMARKS = {
    "o2o_easy": Benchmark(("desert", "jungle", "dirt", "snow"), ("dirt", "snow", "desert", "jungle"), "beach"),
    "o2o_medium": Benchmark(("mountain", "beach", "dirt", "jungle"), ("jungle", "dirt", "beach", "snow"), "desert"),
    "o2o_hard": Benchmark(("jungle", "mountain", "snow", "desert"), ("mountain", "snow", "desert", "jungle"), "beach"),
    "m2m_easy": Benchmark(("desert", "mountain", "dirt", "jungle"), ("dirt", "jungle", "mountain", "desert")),
    "m2m_medium": Benchmark(("beach", "snow", "mountain", "desert"), ("desert", "mountain", "beach", "snow")),
    "m2m_hard": Benchmark(("dirt", "jungle", "snow", "beach"), ("snow", "beach", "dirt", "jungle")),
}


def read(source: str, *, variant: str, val_share: float = 0.2, split_seed: int = 0) -> Source:
    """Without a `variant` it is all the folders that are there, with no splits of their own."""
    if variant and variant not in BENCHMARKS:
        raise InputError(f"Name a benchmark, as in data.name=spawrious:o2o_easy. {suggest(variant, BENCHMARKS)}")
    if not source:
        raise InputError("data.name=spawrious needs its folder, as in --config.data.source=data/spawrious224.")
    root = folders.find(folders.as_folder(source), ["0"], Path.is_dir).parent
    entries = []
    short = 0
    for part in _parts(BENCHMARKS[variant]) if variant else _present(root):
        folder = root / part.environment / part.background / part.breed
        if not folder.is_dir():
            raise InputError(
                f"data.source: {variant} needs the folder {folder}. Fetch that benchmark, or the whole set."
            )
        images = list(folders.images_below(folder))[: part.limit]
        short += len(images) < (part.limit or FOLDER_SIZE)
        cells = {"background": part.background}
        entries += [
            Entry(path.relative_to(root).as_posix(), path, part.breed, "", part.split, cells=cells) for path in images
        ]
    classes = [breed for breed in CLASSES if any(entry.label == breed for entry in entries)]
    made = published.source(entries, classes, "background", f"Spawrious, {variant or 'with all its folders'}")
    if short and variant:
        warning = (
            f"{short} folders have fewer images than Spawrious's, so the shortcut's strength is not the benchmark's."
        )
        made = dataclasses.replace(made, warnings=[*made.warnings, warning])
    return published.with_every_split(made, val_share, 0, split_seed)


def is_its_folder(root: Path) -> bool:
    return next(_present(root), None) is not None


def _present(root: Path) -> Iterator[Part]:
    for names in itertools.product(ON_OWN_BACKGROUND, BACKGROUNDS, CLASSES):
        if root.joinpath(*names).is_dir():
            yield Part("train", *names)


def _parts(benchmark: Benchmark) -> Iterator[Part]:
    for place, breed in enumerate(BREEDS):
        if benchmark.shared:
            for environment, count in ON_OWN_BACKGROUND.items():
                yield Part("train", environment, benchmark.train[place], breed, count)
                yield Part("train", environment, benchmark.shared, breed, FOLDER_SIZE - count)
                yield Part("test", environment, benchmark.test[place], breed)
        else:  # The first two breeds share the first two backgrounds, and the others the rest.
            for background in (0, 1) if place < 2 else (2, 3):
                yield Part("train", "0", benchmark.train[background], breed, FOLDER_SIZE)
                yield Part("test", "0", benchmark.test[background], breed)
