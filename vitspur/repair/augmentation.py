"""`train.swap` fine-tunes on images of which a share have another class's background."""

import logging

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.objects import Masked
from vitspur.data.edits.swapping import RandomSwaps
from vitspur.data.image_sets import ImageSet
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.interventions.investigation import Annotators
from vitspur.workdir.arrays import ArrayFolder
from vitspur.workdir.folder import RunFolder

log = logging.getLogger(__name__)


def check(dataset: Dataset, annotators: Annotators | None) -> None:
    """Refuses, before the run's folder is made, data whose objects cannot be found."""
    _masked(dataset, annotators, None)


def swaps(share: float, dataset: Dataset, annotators: Annotators | None, folder: RunFolder) -> RandomSwaps:
    """The masks stay in the run's folder, so that a resume on another machine has the very same."""
    masked = _masked(dataset, annotators, ArrayFolder(folder.analyses, "masks"))
    log.info(
        f"Swapping the backgrounds of {share:.0%} of the training images that have a mask: {masked.given:,} of yours, "
        f"and {len(masked.rows) - masked.given:,} model-labelled."
    )
    return RandomSwaps(masked.cutouts, masked.rows, share)


def _masked(dataset: Dataset, annotators: Annotators | None, stored: ArrayFolder | None) -> Masked:
    assert annotators

    def find(images: ImageSet) -> np.ndarray:
        if not stored:
            return annotators.objects.grids(images)
        return stored.remembered(
            "training_masks", images.fingerprint, lambda: {"grids": annotators.objects.grids(images)}
        )["grids"]

    try:
        masked = annotators.objects.masked(dataset.images("train"), find)
    except UnavailableError as error:
        raise InputError(f"train.swap needs object masks, and {error}.") from None
    if masked.failure:
        raise InputError(f"train.swap cannot work, as {masked.failure}.")
    return masked
