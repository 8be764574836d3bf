"""Edited images are made when they are read, and are known by what they are made of."""

from collections.abc import Callable, Sequence

import grain
import numpy as np
from PIL import Image

from vitspur import files
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet

# Part of every edited image's digest. Raise it when an edit changes, so that no cached features are served.
VERSION = 1
LONGEST_SIDE = 512

Reader = Callable[[int], Image.Image]


def reduced(image: Image.Image) -> Image.Image:
    """Returns the image in its own shape, but no larger than edits need."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
    return image


def reader(images: ImageSet) -> Reader:
    examples = images.examples()
    return lambda row: reduced(image_files.decode(examples[row]["image"]))


def edited(images: ImageSet, rows: Sequence[int], name: str, recipes: Sequence[object], make: Reader) -> ImageSet:
    """Returns a version of each of `rows`, under that row's record. `make` and `recipes` go by place in `rows`."""
    digests = [files.digest([VERSION, images.digests[row], one]) for row, one in zip(rows, recipes, strict=True)]
    stored = grain.MapDataset.source(range(len(rows))).map(
        lambda place: {"image": np.asarray(make(place)), "label": 0, "attribute": 0}
    )
    return ImageSet([images.records[row] for row in rows], digests, name, stored)


def as_they_are(images: ImageSet) -> ImageSet:
    """Returns the control for an edit that can only be added: the same images, reduced as edited ones are."""
    rows = range(len(images.records))
    return edited(images, rows, "the unedited sample", ["reduced"] * len(rows), reader(images))
