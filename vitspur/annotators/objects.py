"""An object's mask is the user's where there is one. DINOv2 finds the others, and knows when there is no object."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from vitspur import cache, files
from vitspur.annotators import fetching, segmentation
from vitspur.annotators.tokens import PatchReader
from vitspur.data import splitting
from vitspur.data.image_sets import ImageSet
from vitspur.data.masks import Mask, covered

FITTED_ON = 96  # images
LEAST_TO_TEACH = 5  # of the user's masks
LEAST_USABLE = 0.6  # Below this share, even the masks that look usable are not believed.
MOST_AREA = 0.95  # of a user's mask, which must leave some background


@dataclasses.dataclass(frozen=True)
class Masked:
    """Holds those images of a set that have a usable mask."""

    images: ImageSet
    masks: Sequence[Mask]
    rows: list[int]  # in the set
    num_given: int  # how many of the masks are the user's
    usable_share: float | None  # of the masks that DINOv2 found, if it looked for any

    def count_among_first(self, count: int) -> int:
        """Returns how many of the set's first `count` images have a mask."""
        return bisect.bisect_left(self.rows, count)

    @property
    def has_no_objects(self) -> bool:
        return not self.rows and self.usable_share is not None

    @property
    def failure(self) -> str:
        """Returns the reason if there are no masks to go by."""
        if self.rows:
            return ""
        if self.usable_share is None:
            return "the masks of data.masks are empty, or leave no background"
        return (
            "the images have no object that stands out from a background, as with X-rays, textures and scenes. "
            "If they have one, give ten masks as data.masks"
        )


class ObjectFinder:
    """Learns what an object looks like from the user's masks of `teaching`, or else from a sample of `fitting`."""

    def __init__(
        self, reader: PatchReader, fitting: ImageSet, given: Mapping[str, Mask], teaching: ImageSet | None = None
    ) -> None:
        self._reader = reader
        self._fitting = fitting
        self._given = given
        self._teaching = teaching
        self._cache = cache.Arrays("annotations")

    def masked(self, images: ImageSet, find: Callable[[ImageSet], np.ndarray] | None = None) -> Masked:
        """Returns the images that have a mask. `find` stands in for `grids`, for a caller that has stored them."""
        given = {row: self._given[record.id] for row, record in enumerate(images.records) if record.id in self._given}
        masks = {row: mask for row, mask in given.items() if _is_usable(mask)}
        num_given = len(masks)
        usable_share = None
        if others := [row for row in range(len(images.records)) if row not in given]:
            try:
                grids = (find or self.grids)(images.subset(others))
            except fetching.UnavailableError:
                if not masks:
                    raise
            else:
                usable_share = float(grids.any(axis=(1, 2)).mean())
                if usable_share >= LEAST_USABLE:
                    masks |= {row: grid for row, grid in zip(others, grids, strict=True) if grid.any()}
        rows = sorted(masks)
        return Masked(images.subset(rows), [masks[row] for row in rows], rows, num_given, usable_share)

    def grids(self, images: ImageSet) -> np.ndarray:
        """Returns each image's mask by patch, over 0.5 on the object, or all zeros if it is not usable."""
        weights = self._patch_classifier

        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            for patches in self._reader.stream(images.subset(rows)):
                yield segmentation.segment(patches.tokens(0), weights)[None]

        maker = ["masks", self._reader.digest, weights.tobytes().hex()]
        return np.stack(self._cache.for_each(files.digest(maker), images.digests, compute))

    @functools.cached_property
    def _patch_classifier(self) -> np.ndarray:
        records = self._teaching.records if self._teaching else ()
        usable = [row for row, record in enumerate(records) if _is_usable(self._given[record.id])]
        if self._teaching and len(usable) >= LEAST_TO_TEACH:
            patches = self._reader.read(self._teaching.subset(usable))
            is_object = np.stack([by_patch(self._given[records[row].id], patches.grid) > 0.5 for row in usable])
            if is_object.any() and not is_object.all():
                return segmentation.fit_to_masks(patches, is_object)
        sample = self._fitting.subset(splitting.even_sample(self._fitting.records, FITTED_ON))
        return segmentation.fit(self._reader.read(sample))


def by_patch(mask: Mask, grid: int) -> np.ndarray:
    """Returns the object's share of each patch, in reading order."""
    return np.asarray(covered(mask, (4 * grid, 4 * grid)).reshape(grid, 4, grid, 4).mean(axis=(1, 3)).ravel())


def _is_usable(mask: Mask) -> bool:
    return bool(0 < covered(mask, (64, 64)).mean() < MOST_AREA)
