"""A colour or a texture may be the object's own. Unless it covers the whole image, each part is moved by itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import mannwhitneyu

from vitspur import threads
from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.tokens import unit_length
from vitspur.checks import edits
from vitspur.checks.context import Context
from vitspur.checks.edits import Edit, Materials, Unchanged, pasted
from vitspur.checks.properties.interventions import Cue, Link
from vitspur.checks.properties.levels import SetLevel
from vitspur.data.image_sets import ImageSet
from vitspur.data.masks import Mask, covered
from vitspur.stats.screening import within_classes

MOST_UNEVEN = 2.0  # the change of one part's level, as a multiple of the other's
LEAST_TOGETHER = 0.4  # the correlation of the two parts' levels within the classes
LEAST_AUROCS = (0.9, 0.8)  # for the class: off the object, and on it, where its own look adds noise


@dataclasses.dataclass(frozen=True)
class Within(Edit):
    edit: SetLevel
    mask: str
    on_object: bool

    def inside(self, image: Image.Image, materials: Materials) -> np.ndarray:
        return np.asarray(covered(materials.mask(self.mask), image.size) == self.on_object)

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        inside = self.inside(image, materials)
        return pasted(self.edit.moved(image, inside), inside, image)

    def record(self) -> dict[str, Any]:
        return super().record() | {"edit": type(self).__name__, "within": self.edit.record()}


def masks_by_row(context: Context, images: ImageSet) -> dict[int, Mask]:
    try:
        masked = context.annotators.objects.masked(images)
    except UnavailableError:  # The checks that need masks say so.
        return {}
    return dict(zip(masked.rows, masked.masks, strict=True))


def confined(context: Context, whole: Sequence[Edit], originals: ImageSet, on_object: bool) -> list[Edit]:
    """Returns each image's edit for one part of it. An image without a mask stays as it is."""
    masks = masks_by_row(context, originals)
    return [
        Within(edit, context.materials.add_mask(masks[row]), on_object)
        if isinstance(edit, SetLevel) and row in masks
        else Unchanged()
        for row, edit in enumerate(whole)
    ]


def levels(cues: Sequence[Cue], images: ImageSet, masks: dict[int, Mask]) -> np.ndarray:
    """Returns (cues, 2, images): off the object, and on it. An image without a mask has its whole level for both."""
    read = edits.reader(images)

    def measure(row: int) -> list[list[float]]:
        image = read(row)
        inside = covered(masks[row], image.size) if row in masks else None
        sides = (None, None) if inside is None else (~inside, inside)
        return [[cue.divisible.measure(image, side) for side in sides] for cue in cues if cue.divisible]

    return np.stack(list(threads.in_order(measure, range(len(images.records)))), axis=-1)


def covers_both(both: np.ndarray, cue: Cue, labels: np.ndarray) -> bool:
    """Takes the levels off the object and on it. They must change alike, and not by the chance of a class's look."""
    assert cue.link and cue.variation
    off = both[0]
    low, high = np.quantile(off, [0.25, 0.75])
    first, second = (cue.link.in_class, ~cue.link.in_class) if cue.link.with_class else (off <= low, off >= high)
    off_change, on_change = (float(np.median(part[first]) - np.median(part[second])) for part in both)
    if off_change * on_change <= 0:
        return False
    # A degradation takes both parts to one level, from wherever each was.
    if not (cue.variation.one_way or 1 / MOST_UNEVEN <= on_change / off_change <= MOST_UNEVEN):
        return False
    off_ranks, on_ranks = unit_length(within_classes(both.T, labels).T)
    if off_ranks @ on_ranks >= LEAST_TOGETHER:
        return True
    in_class = cue.link.in_class
    pairs = in_class.sum() * (~in_class).sum()
    aurocs = [mannwhitneyu(part[in_class], part[~in_class]).statistic / pairs for part in np.sign(off_change) * both]
    return cue.link.with_class and bool(np.all(np.greater_equal(aurocs, LEAST_AUROCS)))


def name_of_part(cue: Cue, on_object: bool) -> str:
    return f"{'object' if on_object else 'background'}'s {cue.name}"


def part_of(cue: Cue, values: np.ndarray, link: Link, on_object: bool) -> Cue:
    """The background is moved in any case, as the whole image's link has made it a candidate."""
    assert cue.divisible
    part = "object" if on_object else "background"
    is_moved = link.with_class or link.with_scores or not on_object
    return Cue(
        name_of_part(cue, on_object),
        f"with the {part} {cue.high}",
        f"with the {part} {cue.low}",
        "on_object" if on_object else "off_object",
        values,
        variation=cue.divisible.vary(values, link) if is_moved else None,
        link=link,
        is_a_part=True,
        in_full=(f"with the {part} {cue.low}", f"with the {part} {cue.high}"),
    )
