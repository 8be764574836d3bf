"""A mark in a fixed place, such as a watermark, shows in the mean of many images' detail, where all else cancels."""

import dataclasses

import numpy as np
from scipy import ndimage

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


def find(pixels: np.ndarray, labels: np.ndarray) -> list[Mark]:
    """Returns the clearest marks of (images, SIDE, SIDE, 3) pixels."""
    if len(pixels) < 2 * LEAST_IMAGES:
        return []
    detail = np.stack([_detail(image) for image in pixels])
    templates = [_clear_part(detail, labels == label) for label in np.unique(labels)] + [_clear_part(detail, None)]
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
        of_classes = max((template[region] for template in templates[:-1]), key=np.count_nonzero)
        overall = templates[-1][region]
        template = of_classes if 2 * np.count_nonzero(of_classes) > np.count_nonzero(overall) else overall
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


def _clear_part(detail: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    """Returns the mean of the images `inside` less the others', or of all, with zeros where it could be chance."""
    sides = [np.ones(len(detail), bool)] if inside is None else [inside, ~inside]
    if min(side.sum() for side in sides) < LEAST_IMAGES:
        return np.zeros(detail.shape[1:], np.float32)
    sums = [np.zeros((2, *detail.shape[1:]), np.float32) for _ in sides]
    for total, side in zip(sums, sides, strict=True):
        for row in np.flatnonzero(side):
            total += detail[row], detail[row].astype(np.float32) ** 2
    means, squares = zip(*(total / side.sum() for total, side in zip(sums, sides, strict=True)), strict=True)
    variances = [square - mean**2 + 1 for mean, square in zip(means, squares, strict=True)]
    gap = means[0] - sum(means[1:])
    error = np.sqrt(sum(variance / side.sum() for variance, side in zip(variances, sides, strict=True)))
    least = (LEAST_OVERALL if inside is None else LEAST_BETWEEN) * np.sqrt(np.mean(variances, axis=0))
    return np.where(np.abs(gap) > np.maximum(LEAST_T * error, least), gap, 0)
