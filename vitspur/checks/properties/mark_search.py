"""A mark in a fixed place, such as a watermark, shows in the mean of many images' detail, where all else cancels."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from vitspur import threads

SIDE = 112  # of the squashed images that are searched
SCALES = (0, 1.5, 5)  # Detail is what lies between two of these blurs.
LEAST_T = 5.5  # which chance reaches in about one of 300 searches
# In deviations: of all images' mean from nothing, and of a class's mean from the others'.
LEAST_OVERALL = 0.4
LEAST_BETWEEN = 0.6
LEAST_IMAGES = 10
LEAST_PIXELS = 4
MOST_AREA = 0.25
MOST_MARKS = 3
PLACES = [["top left", "top", "top right"], ["left", "centre", "right"], ["bottom left", "bottom", "bottom right"]]
CORNERS = [place for row in PLACES[::2] for place in row[::2]]


@dataclasses.dataclass(frozen=True)
class Mark:
    region: np.ndarray  # (SIDE, SIDE)
    presence: np.ndarray  # how strongly each image has it

    @property
    def is_central(self) -> bool:
        """Tells a mark that may be the object itself, if the objects are aligned as faces are."""
        return _is_central(self.region)

    @property
    def place(self) -> str:
        return _place(self.region)


class _Sums(NamedTuple):
    images: int
    values: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, detail: np.ndarray) -> Self:
        return cls(
            len(detail), detail.sum(axis=0, dtype=float), np.einsum("n...,n...->...", detail, detail, dtype=float)
        )

    def less(self, part: Self) -> Self:
        return type(self)(self.images - part.images, self.values - part.values, self.squares - part.squares)


def find(pixels: np.ndarray, labels: np.ndarray) -> list[Mark]:
    """Returns the clearest marks of (images, SIDE, SIDE, 3) pixels."""
    if len(pixels) < 2 * LEAST_IMAGES:
        return []
    detail = np.stack(list(threads.in_order(_detail, pixels)))
    of_all = _Sums.of(detail)
    large = (
        label for label, count in enumerate(np.bincount(labels)) if LEAST_IMAGES <= count <= len(labels) - LEAST_IMAGES
    )
    of_classes = (_Sums.of(detail[labels == label]) for label in large)
    templates = [_clear_part([sums, of_all.less(sums)], LEAST_BETWEEN) for sums in of_classes]
    templates.append(_clear_part([of_all], LEAST_OVERALL))
    clear = np.any(templates, axis=0)
    marks = []
    regions = _regions(clear.any(axis=-1))
    # Aligned objects, such as chests, make one wide region of coarse detail. A sharp mark in a corner is its own.
    taken = np.any(
        [np.zeros((SIDE, SIDE), bool), *(earlier for earlier in regions if not _is_central(earlier))], axis=0
    )
    sharp = _regions(clear[..., :3].any(axis=-1) & ~taken)
    regions += [patch for patch in sharp if _place(patch) in CORNERS]
    for region in sorted(regions, key=_is_central)[:MOST_MARKS]:
        # A class's own template tells its mark from another class's in the same place.
        overall = templates[-1][region]
        of_a_class = max((template[region] for template in templates[:-1]), key=np.count_nonzero, default=overall)
        template = of_a_class if 2 * np.count_nonzero(of_a_class) > np.count_nonzero(overall) else overall
        presence = np.einsum("npc,pc->n", detail[:, region].astype(np.float32), template)
        marks.append(Mark(region, presence * np.sign(np.quantile(presence, [0.05, 0.95]).sum() or 1)))
    return marks


def _regions(clear: np.ndarray) -> list[np.ndarray]:
    """Returns the connected regions that could be marks, the largest first."""
    numbers, count = ndimage.label(ndimage.binary_dilation(clear, iterations=3))
    sizes = np.bincount(numbers[clear], minlength=count + 1)
    regions = []
    for number in np.argsort(-sizes)[: np.sum(sizes >= LEAST_PIXELS)]:
        # A frame has the whole image within it, and is left unfilled.
        shapes = ndimage.binary_fill_holes(numbers == number), numbers == number
        regions += [shape for shape in shapes if shape.mean() <= MOST_AREA][:1]
    return regions


def _is_central(region: np.ndarray) -> bool:
    return bool(region[SIDE // 3 : -SIDE // 3, SIDE // 3 : -SIDE // 3].any())


def _place(region: np.ndarray) -> str:
    row, column = (int(3 * middle / SIDE) for middle in ndimage.center_of_mass(region))
    return "centre" if _is_central(region) else PLACES[row][column].replace("centre", "edges")


def _detail(image: np.ndarray) -> np.ndarray:
    blurred = [ndimage.gaussian_filter(image.astype(np.float32), (scale, scale, 0)) for scale in SCALES]
    return np.concatenate([blurred[0] - blurred[1], blurred[1] - blurred[2]], axis=-1).round().astype(np.int16)


def _clear_part(sides: Sequence[_Sums], least_deviations: float) -> np.ndarray:
    """Returns the first side's mean less any other's, with zeros where it could be chance."""
    means = [side.values / side.images for side in sides]
    variances = [side.squares / side.images - mean**2 + 1 for side, mean in zip(sides, means, strict=True)]
    gap = means[0] - sum(means[1:])
    error = np.sqrt(sum(variance / side.images for variance, side in zip(variances, sides, strict=True)))
    least = least_deviations * np.sqrt(np.mean(variances, axis=0))
    return np.where(np.abs(gap) > np.maximum(LEAST_T * error, least), gap, 0).astype(np.float32)
