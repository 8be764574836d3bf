"""A concept is shown, and named, by crops of the images that have most of it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.words import LEAST_FIT, PLACE, VOCABULARY, without_article
from vitspur.checks import edits
from vitspur.checks.concepts.candidates import Candidate, object_beside
from vitspur.checks.concepts.edits import Erase
from vitspur.checks.concepts.halves import Halves
from vitspur.checks.context import Context
from vitspur.checks.edits import Edit, Materials
from vitspur.data import image_sets
from vitspur.data.image_sets import ImageSet
from vitspur.display.gallery import Tile, answer, thumbnail

UNNAMED = "unnamed pattern"
VIEWS = 6
NAMED_BY = 3  # crops
LEAST_SIDE = 0.35  # of a crop, as a share of the image's
# In SigLIP's logits: how much better a word must suit the crops than it does with the concept erased.
LEAST_LEAD = 4.0
LEAST_LEAD_OF_A_PLACE = 6.0  # over other images, which differ in more


@dataclasses.dataclass(frozen=True)
class Crop(Edit):
    """Its fields are shares of the image's sides."""

    left: float
    top: float
    side: float

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        corners = np.array([self.left, self.top, self.left + self.side, self.top + self.side]) * (image.size * 2)
        return image.resize(image.size, Image.Resampling.BICUBIC, tuple(corners.tolist()))


@dataclasses.dataclass(frozen=True)
class Examples:
    images: ImageSet
    logits: np.ndarray
    regions: Sequence[np.ndarray]
    crops: Sequence[Crop]
    objects: Sequence[np.ndarray]
    lacking: "Examples | None" = None  # the same crops of images that have least of it

    def tile(self, caption: str, context: Context) -> Tile:
        """Has `VIEWS` pictures, of which some repeat if there are fewer images."""
        read = edits.reader(self.images)
        rows = np.resize(np.arange(len(self.crops)), VIEWS).tolist()
        pictures = []
        regions = []
        for row in rows:
            image = read(row)
            region = Image.fromarray(self.regions[row].astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR)
            crop = self.crops[row]
            regions.append(np.asarray(crop.apply(region, context.materials)) > 0.3)
            pictures.append(thumbnail(np.asarray(crop.apply(image, context.materials))))
        labels = [answer(self.logits[row], context.classes) for row in rows]
        return Tile(pictures, labels, [self.images.records[row].id for row in rows], caption, regions)


def examples(candidate: Candidate, halves: Halves) -> Examples:
    described = halves.proposing
    order = np.argsort(-candidate.presence(described)).tolist()
    crops = [_crop_around(candidate.region(described, row)) for row in order[:VIEWS]]

    def of_rows(rows: list[int], lacking: Examples | None = None) -> Examples:
        regions = [candidate.region(described, row) for row in rows]
        objects = [object_beside(region, described.objects[row]) for row, region in zip(rows, regions, strict=True)]
        return Examples(described.images.subset(rows), described.logits[rows], regions, crops, objects, lacking)

    return of_rows(order[:VIEWS], of_rows(order[-VIEWS:]))


def name(context: Context, shown: Examples, may_be_a_place: bool) -> str:
    """Returns the word that fits the crops, or nothing if none does."""
    if "names" not in context.settings.interventions:
        return ""
    try:
        word = _thing(context, shown) or (_place(context, shown) if may_be_a_place else "")
    except UnavailableError:  # The check of names says so.
        return ""
    return without_article(word)


def _thing(context: Context, shown: Examples) -> str:
    """Returns a word that stops fitting when the concept is erased."""
    questions = [question for question, asked in VOCABULARY.items() if asked["where"] == "off_object"]
    with_it = _cropped(context, shown)
    without = _cropped(context, shown, erased=shown.regions)
    return _best(context, questions, with_it, without, LEAST_LEAD)


def _place(context: Context, shown: Examples) -> str:
    """A part of a scene is still that scene when it is erased, so a place is compared with other images."""
    assert shown.lacking
    here = _cropped(context, shown, erased=shown.objects)
    elsewhere = _cropped(context, shown.lacking, erased=shown.lacking.objects)
    return _best(context, [PLACE], here, elsewhere, LEAST_LEAD_OF_A_PLACE)


def _cropped(context: Context, shown: Examples, erased: Sequence[np.ndarray] = ()) -> ImageSet:
    count = min(NAMED_BY, len(shown.crops))
    images = shown.images.subset(range(count))
    if erased:
        erasures = [Erase(context.materials.add_mask(region)) for region in erased[:count]]
        images = edits.edited(images, erasures, "crops", context.materials)
    return edits.edited(images, shown.crops[:count], "crops", context.materials)


def _best(context: Context, questions: Sequence[str], with_it: ImageSet, without: ImageSet, least_lead: float) -> str:
    """Goes by each word's median logit on the crops."""
    scorer = context.annotators.words
    embeddings = scorer.of_images(image_sets.joined(with_it, without, "crops"))  # Both fit in one batch.
    words = [word for question in questions for word in scorer.words(question)]
    logits = [scorer.of_embeddings(embeddings, question)[:, : len(scorer.words(question))] for question in questions]
    fits, fits_without = (np.median(side, axis=0) for side in np.split(np.hstack(logits), [len(with_it.records)]))
    leads = fits - fits_without
    eligible = np.where((fits >= LEAST_FIT) & (leads >= least_lead), fits + leads, 0)
    return words[int(eligible.argmax())] if eligible.any() else ""


def _crop_around(region: np.ndarray) -> Crop:
    """Returns a square around the region's largest part."""
    parts, count = ndimage.label(region, np.ones((3, 3)))
    if not count:
        return Crop(0.0, 0.0, 1.0)
    rows, columns = ndimage.find_objects(parts)[np.bincount(parts.ravel())[1:].argmax()]
    grid = len(region)
    side = min(1.0, max(LEAST_SIDE, (max(rows.stop - rows.start, columns.stop - columns.start) + 2) / grid))
    left, top = (
        float(np.clip((span.start + span.stop) / 2 / grid - side / 2, 0, 1 - side)) for span in (columns, rows)
    )
    return Crop(left, top, side)
