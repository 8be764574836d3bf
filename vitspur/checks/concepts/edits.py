"""A graft copies a concept's region from an image that has it. The control copies it from an image that lacks it."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from vitspur.checks import edits
from vitspur.checks.concepts.candidates import Candidate, object_beside
from vitspur.checks.concepts.discovery import EDGE, PRESENT
from vitspur.checks.concepts.halves import Described
from vitspur.checks.edits import Edit, EditedImages, Materials, filled, pasted

MOST_DONORS = 60  # and as many controls of the classes that it goes with, and of the others
CHOICES = 16  # of a donor, and then of a control, for each image
LEAST_OF_A_CLASS = 6  # controls
# A control may hold a cue of its own, so none must serve many images. Each use counts as this much of the region lost.
COST_OF_REUSE = 0.1
OPAQUE_TO_CLEAR = (0.5, 0.8)  # slopes. Even an opaque thing has some, as its region takes in some surroundings.
REACH = 0.2  # A region ends where its enlarged grid falls to this, a little beyond its patches.


@dataclasses.dataclass(frozen=True)
class Erase(Edit):
    region: str

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        grid = materials.grid(self.region)
        return filled(image, _pixels(grid, image.size)) if grid.any() else image


@dataclasses.dataclass(frozen=True)
class Graft(Edit):
    """Erases the image's own concept, if it has any, and pastes in a region of the donor."""

    erased: str
    region: str
    donor: str
    translucency: float  # how far the region's colour follows that of its surroundings

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        image = Erase(self.erased).apply(image, materials)
        grid = materials.grid(self.region)
        donor = materials.image(self.donor).resize(image.size, Image.Resampling.BILINEAR)
        around = _around(grid)
        offset = self.translucency * (_colour(image, around) - _colour(donor, around))
        matched = Image.fromarray((np.asarray(donor) + offset.astype(np.float32)).clip(0, 255).astype(np.uint8))
        return pasted(matched, _pixels(grid, image.size), image)


class Source(NamedTuple):
    digest: str
    label: int
    unit: str
    region: np.ndarray  # of the concept, less the object
    object: np.ndarray


class Grafts(NamedTuple):
    without: EditedImages
    with_it: EditedImages
    donors: np.ndarray
    controls: np.ndarray
    regions: Sequence[np.ndarray]


class Grafter:
    """Takes its donors and controls from the `stock`."""

    def __init__(
        self, candidate: Candidate, stock: Sequence[Described], has_objects: bool, materials: Materials
    ) -> None:
        self._candidate = candidate
        self._materials = materials
        self._donors: list[Source] = []
        of_favoured: list[Source] = []
        of_others: list[Source] = []
        for described in stock:
            materials.add_images(described.images)
            presence = candidate.presence(described)
            is_usable = described.objects.any(axis=1) | (not has_objects)
            is_favoured = candidate.favoured[described.images.labels]
            lacks = presence < EDGE
            kinds = (
                (self._donors, presence > PRESENT),
                (of_favoured, lacks & is_favoured),
                (of_others, lacks & ~is_favoured),
            )
            for sources, is_one in kinds:
                rows = np.flatnonzero(is_one & is_usable)[: MOST_DONORS - len(sources)]
                sources += [self._source(described, row) for row in rows.tolist()]
        self._controls = [*of_favoured, *of_others]
        self._donors = [donor for donor in self._donors if donor.region.any()]
        self._translucency = self._measure_translucency()

    @property
    def has_donors(self) -> bool:
        return len(self._donors) > 1 and bool(self._controls)

    def recipients(self, described: Described, has_objects: bool) -> list[int]:
        """Returns the other classes' images that lack the concept, and the favoured ones' that have it, in turn."""
        presence = self._candidate.presence(described)
        is_favoured = self._candidate.favoured[described.images.labels]
        is_usable = described.objects.any(axis=1) | (not has_objects)
        sides = [~is_favoured & (presence < PRESENT), is_favoured & (presence > PRESENT)]
        turns = [(turn, row) for side in sides for turn, row in enumerate(np.flatnonzero(side & is_usable).tolist())]
        return [row for _, row in sorted(turns)]

    def graft(self, described: Described, rows: Sequence[int]) -> Grafts:
        """A longer list of rows begins with the same grafts."""
        versions: tuple[list[Edit], list[Edit]] = ([], [])
        donors = []
        controls: list[str] = []
        regions = []
        for turn, row in enumerate(rows):
            recipient = self._source(described, row)
            donor, control = self._pair_for(recipient, turn, collections.Counter(controls))
            region = donor.region & ~recipient.object & ~control.object
            for version, source in zip(versions, (control, donor), strict=True):
                masks = self._materials.add_mask(recipient.region), self._materials.add_mask(region)
                version.append(Graft(*masks, source.digest, self._translucency))
            donors.append(donor.digest)
            controls.append(control.digest)
            regions.append(region)
        images = described.images.subset(rows)
        without = edits.edited(images, versions[0], "images without a pattern", self._materials)
        with_it = edits.edited(images, versions[1], "images with a pattern", self._materials)
        return Grafts(without, with_it, np.array(donors), np.array(controls), regions)

    def _source(self, described: Described, row: int) -> Source:
        record = described.images.records[row]
        region = self._candidate.region(described, row)
        protected = object_beside(region, described.objects[row])
        return Source(described.images.digests[row], record.label, record.unit, region & ~protected, protected)

    def _pair_for(self, recipient: Source, turn: int, uses: collections.Counter[str]) -> tuple[Source, Source]:
        """Of a few donors and controls, takes those that leave most of the region clear of the objects."""
        rng = np.random.default_rng(turn)

        def unrelated(sources: list[Source]) -> list[Source]:
            others = [source for source in sources if source.digest != recipient.digest] or sources
            return [source for source in others if not (source.unit and source.unit == recipient.unit)] or others

        def clearest(sources: list[Source], share_covered: Callable[[Source], float]) -> Source:
            drawn = (sources[place] for place in rng.permutation(len(sources))[:CHOICES])
            return min(drawn, key=lambda source: round(share_covered(source), 1))

        donor = clearest(unrelated(self._donors), lambda donor: recipient.object[donor.region].mean())
        controls = unrelated(self._controls)
        # One of the donor's class, so that nothing else that goes with the class comes along.
        of_its_class = [control for control in controls if control.label == donor.label]
        matched = of_its_class if len(of_its_class) >= LEAST_OF_A_CLASS else controls

        def cost(control: Source) -> float:
            return float(control.object[donor.region].mean()) + COST_OF_REUSE * uses[control.digest]

        return donor, clearest(matched, cost)

    def _measure_translucency(self) -> float:
        """Goes by the slope of the region's colour on its surroundings'. Returns 1 for ink on skin, 0 for a sticker."""
        donors = [donor for donor in self._donors[: MOST_DONORS // 2] if not donor.region.all()]
        if len(donors) < 2:
            return 0.0
        images = [self._materials.image(donor.digest) for donor in donors]
        inside = np.array([_colour(image, donor.region) for image, donor in zip(images, donors, strict=True)])
        around = np.array([_colour(image, _around(donor.region)) for image, donor in zip(images, donors, strict=True)])
        around -= around.mean(axis=0)
        slope = (inside * around).sum() / max((around**2).sum(), 1)
        return round(float(np.interp(slope, OPAQUE_TO_CLEAR, (0, 1))), 2)


def _pixels(grid: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(grid.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)) > REACH


def _around(grid: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.binary_dilation(grid, iterations=2) & ~grid)


def _colour(image: Image.Image, grid: np.ndarray) -> np.ndarray:
    patches = np.asarray(image.resize(grid.shape, Image.Resampling.BOX), float)
    return np.asarray(patches[grid].sum(axis=0) / max(grid.sum(), 1))
