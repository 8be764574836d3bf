"""An edit is a small record from which an edited image can be made again. The image is made only when it is read."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import grain
import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from vitspur import files
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.data.masks import Mask

# Part of every edited image's digest. Raise it when an edit changes, so that no cached features are served.
VERSION = 3
LONGEST_SIDE = 512
FILLED_AT = 96  # pixels along the longer side: a filling is smooth, so it needs no more
SMOOTHING = 0.02  # of a filling, as a share of the longer side

Reader = Callable[[int], Image.Image]


class Materials:
    """Holds the other images and the masks that edits draw on, which an edit knows by their digests."""

    def __init__(self) -> None:
        self._images: dict[str, Callable[[], Image.Image]] = {}
        self._masks: dict[str, Mask] = {}

    def add_images(self, images: ImageSet) -> None:
        read = reader(images)
        self._images |= {digest: functools.partial(read, row) for row, digest in enumerate(images.digests)}

    def add_mask(self, mask: Mask) -> str:
        """Returns the mask's digest."""
        digest = files.sha256(mask) if isinstance(mask, Path) else hashlib.sha256(mask.tobytes()).hexdigest()
        self._masks[digest] = mask
        return digest

    def image(self, digest: str) -> Image.Image:
        return self._images[digest]()

    def mask(self, digest: str) -> Mask:
        return self._masks[digest]

    def grid(self, digest: str) -> np.ndarray:
        """Returns a mask that is no file."""
        return np.asarray(self._masks[digest])


@dataclasses.dataclass(frozen=True)
class Edit(abc.ABC):
    """Its fields hold only what JSON can."""

    @abc.abstractmethod
    def apply(self, image: Image.Image, materials: Materials) -> Image.Image: ...

    def record(self) -> dict[str, Any]:
        return {"edit": type(self).__name__, **dataclasses.asdict(self)}


@dataclasses.dataclass(frozen=True)
class Unchanged(Edit):
    """The control for an edit that can only be added: the same image, reduced as edited ones are."""

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        return image


@dataclasses.dataclass(frozen=True)
class EditedImages(ImageSet):
    """Each has the record of its original."""

    edits: Sequence[Edit] = ()

    def after(self, count: int) -> ImageSet:
        """Returns all but the first few, as a set that owes nothing to this one."""
        rest = self.subset(range(count, len(self.records)))
        return ImageSet(rest.records, rest.digests, self.name, rest.examples())


@dataclasses.dataclass(frozen=True)
class Copies:
    """Holds edited images for a repair to fit on."""

    name: str  # follows a class's name
    rows: Sequence[int]  # of the originals
    images: ImageSet


def edited(images: ImageSet, edits: Sequence[Edit], name: str, materials: Materials) -> EditedImages:
    """Returns the images, each with its own edit."""
    read = reader(images)
    rows = {digest: row for row, digest in enumerate(images.digests)}

    @functools.lru_cache(maxsize=2)  # One image may get many edits in a row.
    def original(digest: str) -> Image.Image:
        return read(rows[digest])

    def example(row: int) -> dict[str, Any]:
        image = edits[row].apply(original(images.digests[row]).copy(), materials)
        return {"image": np.asarray(image), "label": 0, "attribute": 0}

    digests = [
        files.digest([VERSION, digest, edit.record()]) for digest, edit in zip(images.digests, edits, strict=True)
    ]
    examples = grain.MapDataset.source(range(len(edits))).map(example)
    return EditedImages(images.records, digests, name, examples, edits=edits)


def reader(images: ImageSet) -> Reader:
    examples = images.examples()
    return lambda row: reduced(image_files.decode(examples[row]["image"]))


def reduced(image: Image.Image) -> Image.Image:
    """Returns the image in its own shape, but no larger than edits need."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
    return image


def pasted(image: Image.Image, where: np.ndarray, ground: Image.Image) -> Image.Image:
    """Returns `ground`, resized to the image, with the image's own pixels `where` they are wanted."""
    alpha = Image.fromarray(where.astype(np.uint8) * 255).filter(ImageFilter.GaussianBlur(1))
    return Image.composite(image, ground.resize(image.size, Image.Resampling.BILINEAR), alpha)


def filled(image: Image.Image, hole: np.ndarray) -> Image.Image:
    """Returns the image with the hole filled smoothly from the nearest pixels outside it."""
    small = image.copy()
    small.thumbnail((FILLED_AT, FILLED_AT), Image.Resampling.NEAREST, reducing_gap=None)
    small_hole = np.asarray(Image.fromarray(hole.astype(np.float32)).resize(small.size, Image.Resampling.BOX)) > 0
    nearest = ndimage.distance_transform_edt(small_hole, return_distances=False, return_indices=True)
    filling = Image.fromarray(np.asarray(small)[tuple(nearest)])
    return pasted(image, ~hole, filling.filter(ImageFilter.GaussianBlur(SMOOTHING * max(small.size))))
