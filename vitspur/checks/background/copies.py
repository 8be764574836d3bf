"""A repair fits on copies of the objects in front of another class's background."""

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.checks.background.edits import NO_DONOR, Cutouts, pick_donors
from vitspur.checks.background.swaps import TOO_FEW_MASKS, swap_backgrounds
from vitspur.checks.base import NoEvidenceError, Outcome
from vitspur.checks.context import Context
from vitspur.checks.edits import Copies
from vitspur.data.image_sets import ImageSet


def swapped_copies(context: Context, images: ImageSet, only_if_proven: bool) -> list[Copies]:
    swaps = context.once(swap_backgrounds)
    if isinstance(swaps, Outcome):
        raise NoEvidenceError(swaps.reason)
    if only_if_proven and swaps.verdict != "shortcut":
        raise NoEvidenceError("swapped backgrounds showed no shortcut")
    try:
        masked = context.annotators.objects.masked(images)
    except UnavailableError as error:
        raise NoEvidenceError(str(error)) from None
    donors = pick_donors(masked.images.records, same_class=False)
    rows = np.flatnonzero(donors != NO_DONOR).tolist()
    if not rows:
        raise NoEvidenceError(masked.failure or TOO_FEW_MASKS)
    swapped = Cutouts(masked, context.materials).swapped(rows, donors[rows].tolist(), "swapped images to fit on")
    return [Copies("on another class's background", [masked.rows[row] for row in rows], swapped)]
