"""`train.swap` fine-tunes on images of which a share have another class's background."""

import logging

import numpy as np
from PIL import Image

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.objects import Masked
from vitspur.checks import edits
from vitspur.checks.background.edits import Cutouts
from vitspur.checks.context import Context
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError
from vitspur.results.arrays import ArrayFolder

log = logging.getLogger(__name__)


class RandomSwaps:
    """Puts a share of the training images on another class's background. The caller's generator decides all."""

    def __init__(self, context: Context, share: float, stored: ArrayFolder) -> None:
        """The masks are `stored` in the run's folder, so that a resume on another machine has the very same."""
        masked = training_masks(context, stored)
        log.info(
            f"Swapping the backgrounds of {share:.0%} of the training images that have a mask: "
            f"{masked.num_given:,} of yours, and {len(masked.rows) - masked.num_given:,} model-labelled."
        )
        self._share = share
        self._materials = context.materials
        self._cutouts = Cutouts(masked, context.materials)
        self._read = edits.reader(masked.images)
        self._labels = masked.images.labels
        self._places = {row: place for place, row in enumerate(masked.rows)}

    def __call__(self, row: int, rng: np.random.Generator) -> Image.Image | None:
        """Returns None for an image that stays as it is."""
        if rng.random() >= self._share or row not in self._places:
            return None
        place = self._places[row]
        donors = np.flatnonzero(self._labels != self._labels[place])
        if not len(donors):
            return None
        return self._cutouts.swap(place, int(rng.choice(donors))).apply(self._read(place), self._materials)


def training_masks(context: Context, stored: ArrayFolder | None = None) -> Masked:
    """Refuses data whose objects cannot be found."""
    objects = context.annotators.objects

    def find(images: ImageSet) -> np.ndarray:
        if stored is None:
            return objects.grids(images)
        arrays = stored.remembered("training_masks", images.fingerprint, lambda: {"grids": objects.grids(images)})
        return arrays["grids"]

    try:
        masked = objects.masked(context.dataset.images("train"), find)
    except UnavailableError as error:
        raise InputError(f"train.swap needs object masks, and {error}.") from None
    if masked.failure:
        raise InputError(f"train.swap cannot work, as {masked.failure}.")
    return masked
