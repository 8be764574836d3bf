"""A mark in a fixed place, such as a watermark, is transplanted from images that have it and that lack it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from vitspur.checks.edits import Edit, Materials, pasted
from vitspur.checks.properties import mark_search
from vitspur.checks.properties.interventions import Cue, Intervention, Link, Variation
from vitspur.checks.properties.mark_search import Mark
from vitspur.data import masks
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.stats.screening import two_sides


@dataclasses.dataclass(frozen=True)
class Transplant(Edit):
    region: str
    donor: str

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        region = Image.fromarray(masks.decode(materials.mask(self.region)))
        inside = np.asarray(region.resize(image.size, Image.Resampling.BILINEAR)) > 0.5
        return pasted(image, ~inside, materials.image(self.donor))


class Marks(Intervention):
    most_tests = mark_search.MOST_MARKS

    def measure(self, image: Image.Image, original_size: tuple[int, int]) -> np.ndarray:
        return image_files.squash(image, mark_search.SIDE)

    def cues(self, measurements: Sequence[np.ndarray], images: ImageSet, materials: Materials) -> list[Cue]:
        return [_cue(mark, images, materials) for mark in mark_search.find(np.stack(measurements), images.labels)]


def _cue(mark: Mark, images: ImageSet, materials: Materials) -> Cue:
    name = f"mark at the {mark.place}"
    cue = Cue(name, "with the mark", "without the mark", "on_object", mark.presence)
    if mark.is_central:  # It may be the object, so it is not moved.
        return cue
    return dataclasses.replace(
        cue,
        where="off_object",
        vary=functools.partial(_variation, mark, images, materials),
        in_full=(f"without the {name}", f"with the {name}"),
    )


def _variation(mark: Mark, donors: ImageSet, materials: Materials, link: Link) -> Variation | None:
    has_mark, _ = two_sides(mark.presence)
    if has_mark.all() or not has_mark.any():
        return None
    materials.add_images(donors)
    region = materials.add_mask(mark.region)
    return Variation(
        to_low=[Transplant(region, donors.digests[row]) for row in np.flatnonzero(~has_mark).tolist()],
        to_high=[Transplant(region, donors.digests[row]) for row in np.flatnonzero(has_mark).tolist()],
    )
