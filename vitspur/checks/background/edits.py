"""A swap pastes an image's object on another image's background, from which that image's own object is blanked."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from vitspur.annotators.objects import Masked
from vitspur.checks.edits import Edit, EditedImages, Materials, edited, pasted
from vitspur.data.masks import Mask, covered
from vitspur.data.records import Record

# Both are shares of the longer side.
MARGIN = 0.04  # around the object, which is blanked too
SMOOTHING = 0.02  # of the filling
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
        return pasted(image, covered(materials.mask(self.mask), image.size), background)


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
    side = max(image.size)
    hole = covered(mask, image.size)
    if hole.any():
        with_margin = ndimage.distance_transform_edt(~hole) <= MARGIN * side
        if not with_margin.all():
            hole = with_margin
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    filled = Image.fromarray(np.asarray(image)[tuple(nearest)]).filter(ImageFilter.GaussianBlur(SMOOTHING * side))
    return pasted(filled, hole, image)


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
