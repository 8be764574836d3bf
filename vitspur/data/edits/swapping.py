"""A swap pastes an image's object on another image's background (Xiao et al. 2021)."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from vitspur import files
from vitspur.data.edits import edited
from vitspur.data.image_sets import ImageSet
from vitspur.data.probes import masks as mask_files
from vitspur.data.records import Record

# Of the longer side: how far around the object is blanked too, and how much the filling is blurred.
MARGIN, SMOOTHING = 0.04, 0.02

# A file, or a grid of any size in which the object is over 0.5.
Mask = Path | np.ndarray


def covered(mask: Mask, size: tuple[int, int]) -> np.ndarray:
    """Returns which pixels of an image of that width and height are the object's."""
    values = Image.fromarray(mask_files.decode(mask)).resize(size, Image.Resampling.BICUBIC)
    inside = np.asarray(values) > 0.5
    # A user's mask is taken as it is. A found one misses plain patches within the object.
    return inside if isinstance(mask, Path) else np.asarray(ndimage.binary_fill_holes(inside))


def blanked(image: Image.Image, mask: Mask) -> Image.Image:
    """Returns the image with its object filled from the nearest background."""
    inside, side = covered(mask, image.size), max(image.size)
    hole = ndimage.distance_transform_edt(~inside) <= MARGIN * side if inside.any() else inside
    hole = inside if hole.all() else hole
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    filled = Image.fromarray(np.asarray(image)[tuple(nearest)]).filter(ImageFilter.GaussianBlur(SMOOTHING * side))
    return pasted(filled, hole, image)


def pasted(image: Image.Image, where: np.ndarray, ground: Image.Image) -> Image.Image:
    """Returns `ground`, resized to the image, with the image's own pixels `where` they are wanted."""
    alpha = Image.fromarray(where.astype(np.uint8) * 255).filter(ImageFilter.GaussianBlur(1))
    return Image.composite(image, ground.resize(image.size, Image.Resampling.BILINEAR), alpha)


def donors(records: Sequence[Record], same_class: bool) -> np.ndarray:
    """Returns a row for each record, or -1 if none will do. Donors take turns, and none is of the record's unit."""
    labels, found = np.array([record.label for record in records]), np.full(len(records), -1)
    rng = np.random.default_rng(int(same_class))
    for label in np.unique(labels):
        stock = rng.permutation(np.flatnonzero((labels == label) == same_class)).tolist()
        for turn, row in enumerate(np.flatnonzero(labels == label).tolist()):
            in_turn = (stock[(turn + step) % len(stock)] for step in range(len(stock)))
            unit = records[row].unit
            found[row] = next((one for one in in_turn if one != row and not (unit and records[one].unit == unit)), -1)
    return found


@dataclasses.dataclass(frozen=True)
class Cutouts:
    """Holds images, each with the mask of its object."""

    images: ImageSet
    masks: Sequence[Mask]

    def swap(self, read: edited.Reader, row: int, donor: int) -> Image.Image:
        image = read(row)
        return pasted(image, covered(self.masks[row], image.size), blanked(read(donor), self.masks[donor]))

    def swapped(self, rows: Sequence[int], donors: Sequence[int], name: str) -> ImageSet:
        read, pairs = edited.reader(self.images), list(zip(rows, donors, strict=True))
        recipes = [["swap", self._key(row), self.images.digests[donor], self._key(donor)] for row, donor in pairs]
        return edited.edited(self.images, rows, name, recipes, lambda place: self.swap(read, *pairs[place]))

    def backgrounds(self) -> ImageSet:
        read, rows = edited.reader(self.images), range(len(self.masks))
        recipes = [["blank", self._key(row)] for row in rows]
        return edited.edited(self.images, rows, "backgrounds", recipes, lambda row: blanked(read(row), self.masks[row]))

    def _key(self, row: int) -> str:
        mask = self.masks[row]
        return files.sha256(mask) if isinstance(mask, Path) else hashlib.sha256(mask.tobytes()).hexdigest()


class RandomSwaps:
    """Puts a share of the training images on another class's background. The caller's generator decides all."""

    def __init__(self, cutouts: Cutouts, rows: Sequence[int], share: float) -> None:
        """`rows` has each cutout's row in the training split."""
        self._cutouts, self._share, self._read = cutouts, share, edited.reader(cutouts.images)
        self._places = {row: place for place, row in enumerate(rows)}
        self._labels = np.array([record.label for record in cutouts.images.records])

    def __call__(self, row: int, rng: np.random.Generator) -> Image.Image | None:
        """Returns None for an image that stays as it is."""
        if rng.random() >= self._share or (place := self._places.get(row)) is None:
            return None
        others = np.flatnonzero(self._labels != self._labels[place])
        return self._cutouts.swap(self._read, place, int(rng.choice(others))) if len(others) else None
