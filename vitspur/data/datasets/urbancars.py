"""UrbanCars (Li et al. 2023) has two shortcuts at once: the background, and an object beside the car."""

import itertools
from pathlib import Path

from vitspur.data.datasets import published
from vitspur.data.formats import folders
from vitspur.data.records import Entry, Source
from vitspur.errors import InputError

KINDS = ("urban", "country")  # of cars, backgrounds and objects alike
SKEWED = "bg-0.95_co_occur_obj-0.95"
BALANCED = "bg-0.5_co_occur_obj-0.5"
PLACES = {"train": SKEWED, "val": BALANCED, "test": BALANCED}
# The groups are of both, and each also gets a verdict of its own.
ATTRIBUTES = "background+object,background,object"


def read(source: str, *, attribute_column: str = "") -> Source:
    if not source:
        raise InputError("data.name=urbancars needs its folder, as in --config.data.source=data/urbancars.")
    root = folders.find(folders.as_folder(source), [SKEWED], Path.is_dir).parent
    entries = []
    for split, place in PLACES.items():
        for car, background, beside in itertools.product(KINDS, repeat=3):
            folder = root / place / split / f"obj-{car}_bg-{background}_co_occur_obj-{beside}"
            if not folder.is_dir():
                raise InputError(f"data.source: UrbanCars has a folder for each group, but there is no {folder}.")
            cells = {"background": background, "object": beside}
            # The PNG files beside them are masks.
            photographs = [path for path in folders.children(folder) if path.suffix.lower() == ".jpg"]
            entries += [
                Entry(path.relative_to(root).as_posix(), path, car, "", split, cells=cells) for path in photographs
            ]
    return published.source(entries, KINDS, attribute_column or ATTRIBUTES, "a set in UrbanCars' layout")
