"""A swap pastes an image's object on another image's background, from which that image's own object is blanked."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from vitspur.annotators.objects import Masked
from vitspur.checks.edits import Edit, EditedImages, Materials, edited, filled, pasted
from vitspur.data.masks import Mask, covered
from vitspur.data.records import Record

MARGIN = 0.035  # around the object, which is blanked too: a share of the longer side
# Of a found mask. What is left of a donor's object would pass for its background, so all that may be object is blanked.
GENEROUS_CUT = 0.05
PASTING_CUT = 0.4
NO_DONOR = -1


@dataclasses.dataclass(frozen=True)
class Blank(Edit):
    mask: str

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        return blanked(image, materials.mask(self.mask))


@dataclasses.dataclass(frozen=True)
class Swap(Edit):
    mask: str
    donor: str
    donor_mask: str

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        background = blanked(materials.image(self.donor), materials.mask(self.donor_mask))
        return pasted(image, covered(materials.mask(self.mask), image.size, PASTING_CUT), background)


class Cutouts:
    """Makes the edits of images that have a mask. Rows are those of `masked.images`."""

    def __init__(self, masked: Masked, materials: Materials) -> None:
        self.images = masked.images
        self._materials = materials
        self._masks = [materials.add_mask(mask) for mask in masked.masks]
        materials.add_images(masked.images)

    def swap(self, row: int, donor: int) -> Swap:
        return Swap(self._masks[row], self.images.digests[donor], self._masks[donor])

    def swapped(self, rows: Sequence[int], donors: Sequence[int], name: str) -> EditedImages:
        swaps = [self.swap(row, donor) for row, donor in zip(rows, donors, strict=True)]
        return edited(self.images.subset(rows), swaps, name, self._materials)

    def backgrounds(self) -> EditedImages:
        return edited(self.images, [Blank(mask) for mask in self._masks], "backgrounds", self._materials)


def blanked(image: Image.Image, mask: Mask) -> Image.Image:
    """Returns the image with its object filled from the nearest background."""
    hole = covered(mask, image.size, GENEROUS_CUT)
    with_margin = ndimage.maximum_filter(hole, 2 * round(MARGIN * max(image.size)) + 1)
    return filled(image, hole if with_margin.all() else with_margin)


def pick_donors(records: Sequence[Record], same_class: bool) -> np.ndarray:
    """Returns a row for each record, or `NO_DONOR`. Donors take turns, and none is of the record's unit."""
    labels = np.array([record.label for record in records])
    donors = np.full(len(records), NO_DONOR)
    rng = np.random.default_rng(int(same_class))
    for label in np.unique(labels):
        stock = rng.permutation(np.flatnonzero((labels == label) == same_class)).tolist()
        for turn, row in enumerate(np.flatnonzero(labels == label).tolist()):
            unit = records[row].unit
            in_turn = (stock[(turn + step) % len(stock)] for step in range(len(stock)))
            unrelated = (donor for donor in in_turn if donor != row and not (unit and records[donor].unit == unit))
            donors[row] = next(unrelated, NO_DONOR)
    return donors
