"""A repair fits on copies of the objects in front of another class's background."""

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.checks.background.edits import NO_DONOR, Cutouts, pick_donors
from vitspur.checks.background.swaps import TOO_FEW_MASKS, swap_backgrounds
from vitspur.checks.base import NoEvidenceError, Outcome
from vitspur.checks.context import Context
from vitspur.checks.edits import Copies


def swapped_copies(context: Context) -> list[Copies]:
    """Rows are those of the examined images."""
    swaps = context.once(swap_backgrounds)
    if isinstance(swaps, Outcome):
        raise NoEvidenceError(swaps.reason)
    try:
        masked = context.annotators.objects.masked(context.examined()[0])
    except UnavailableError as error:
        raise NoEvidenceError(str(error)) from None
    # Within each split, so that no held-out background gets into a training image.
    donors = np.full(len(masked.rows), NO_DONOR)
    splits = np.array([record.split for record in masked.images.records])
    for members in (np.flatnonzero(splits == split) for split in np.unique(splits)):
        picked = pick_donors([masked.images.records[row] for row in members.tolist()], same_class=False)
        donors[members] = np.where(picked == NO_DONOR, NO_DONOR, members[picked])
    rows = np.flatnonzero(donors != NO_DONOR).tolist()
    if not rows:
        raise NoEvidenceError(masked.failure or TOO_FEW_MASKS)
    swapped = Cutouts(masked, context.materials).swapped(rows, donors[rows].tolist(), "swapped images to fit on")
    return [Copies("on another class's background", [masked.rows[row] for row in rows], swapped)]
