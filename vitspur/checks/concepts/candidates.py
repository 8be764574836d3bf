"""The proposing images say which concepts are worth a test: what each goes with, and whether it lies on the object."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vitspur.checks import definitions
from vitspur.checks.concepts import discovery, halves
from vitspur.checks.concepts.discovery import EDGE, PRESENT, Concepts
from vitspur.checks.concepts.halves import Described, Halves
from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition, KnownCue
from vitspur.checks.findings import Association, Where
from vitspur.errors import InputError
from vitspur.stats import screening
from vitspur.stats.scored import units_of

THRESHOLDS = screening.Thresholds(auroc=0.7, correlation=0.15)
DIGEST_LETTERS = 16
LEAST_HAVING = 5  # images
LEAST_LACKING = 0.15  # of the images
USUAL = 0.5  # A further class goes with a concept if this share of its images has it.
PLACED_BY = 20  # images
# A part of the object always touches the rest of it. A sticker may lie on the object, but often lies clear of it.
DETACHED = 0.75  # of a region's patches, that do not touch the object
LEAST_DETACHED = 0.3  # of the images
# In a close-up everything touches the object. What the masks leave out is off it too, unless it only lines the edge.
MOST_OVERLAP = 0.03
LEAST_CLEAR = 0.25
# Where there is no object, only a small concept can be moved, and only one near the rim is surely beside the point.
MOST_AREA = 0.12
RIM = 0.2  # of the side
LEAST_ON_RIM = 0.85
# The masks may miss one class's objects. A concept is then not believed to be off them,
LEAST_MASKED = 1 / 3  # if the masks beside it are smaller than it, and than this much of their usual area,
MOST_CENTRAL = 2 / 3  # or if more than this of it lies in the middle quarter of the images.
# A concept is part of another if it lies on or beside it, unless it is so small that it may be a mark on it.
LEAST_WITHIN = 0.8
LEAST_OF_THE_WHOLE = 0.2


@dataclasses.dataclass(frozen=True)
class Candidate:
    concept: Concepts  # this one alone
    presence: Callable[[Described], np.ndarray]
    label: int  # the class that it goes with most
    favoured: np.ndarray  # for each class, whether it goes with it
    association: Association
    correlation: float  # with the model's score for that class, within the classes
    where: Where
    can_be_moved: bool
    known: KnownCue | None = None

    def region(self, described: Described, row: int) -> np.ndarray:
        return discovery.region(self.concept.map(described.patches, row)[0])

    def definition(self, context: Context, word: str = "") -> Definition:
        if self.known:
            return self.known.definition
        centres = definitions.packed(self.concept.centres[list(self.concept.members[0])])
        return Definition("pattern", word, centres, _annotator(context), goes_with=context.classes[self.label])


class Proposal(NamedTuple):
    halves: Halves
    num_concepts: int
    candidates: list[Candidate]  # the known ones, and then the most promising first


def propose(context: Context) -> Proposal:
    divided = halves.divide(context)
    proposing = divided.proposing
    labels = proposing.images.labels
    discovered = discovery.discover(proposing.patches, labels)
    known = [cue for cue in context.known_cues if cue.definition.kind == "pattern"]
    concepts = discovered.after([_centres(context, cue, discovered) for cue in known])

    @functools.cache
    def of_all(described: Described) -> np.ndarray:
        return concepts.presence(described.patches)

    def of_one(index: int, described: Described) -> np.ndarray:
        return of_all(described)[:, index]

    presence = of_all(proposing)
    links = screening.links(presence, labels, proposing.logits, units_of(proposing.images.records), THRESHOLDS)
    has = presence > PRESENT
    lacks = presence < EDGE
    # Where no image goes against a cue, only its link to the class shows. And a real thing is there or is not.
    promise = (links.correlation.clip(0) + (links.auroc - 0.5).clip(0)) * (has | lacks).mean(axis=0)[:, None]
    promise[:, np.bincount(labels, minlength=promise.shape[1]) == 0] = -1

    expected = [concepts.only([index]) for index, cue in enumerate(known) if cue.decision == "expected"]
    candidates = []
    most_promising = len(known) + np.argsort(-promise[len(known) :].max(axis=1))
    for index in [*range(len(known)), *most_promising.tolist()]:
        cue = known[index] if index < len(known) else None
        if has[:, index].sum() < (1 if cue else LEAST_HAVING):
            continue
        if not cue and lacks[:, index].mean() < LEAST_LACKING:
            continue
        label = context.classes.index(cue.definition.goes_with) if cue else int(promise[index].argmax())
        at = index, label
        concept = concepts.only([index])
        having = np.flatnonzero(has[:, index])[:PLACED_BY].tolist()
        if not cue and any(_is_part(concept, other, proposing, having) for other in expected):
            continue
        where, can_be_moved = _place(concept, proposing, having, divided.has_objects)
        candidate = Candidate(
            concept,
            functools.partial(of_one, index),
            label,
            _favoured(has[:, index], labels, label, len(context.classes)),
            Association(bool(links.with_class[at] > 0), float(links.auroc[at]), float(links.strength[at])),
            float(links.correlation[at]),
            where,
            can_be_moved,
            cue,
        )
        candidates.append(candidate)
    return Proposal(divided, len(discovered.members), candidates)


def _annotator(context: Context) -> str:
    return context.annotators.patches.digest[:DIGEST_LETTERS]


def _centres(context: Context, cue: KnownCue, discovered: Concepts) -> np.ndarray:
    centres = definitions.unpacked(cue.definition.centres)
    if cue.definition.annotator != _annotator(context) or centres.shape[1] != discovered.centres.shape[1]:
        raise InputError(
            f"--review: the pattern “{cue.name}” was defined with other weights than eval.mask_weights names. "
            "Give the same weights, or review an audit with these."
        )
    return centres


def object_beside(region: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns the object's patches, less those of a concept that is small beside it: a mask may take in a sticker."""
    whole = shares.reshape(region.shape) > 0.1
    rest = whole & ~region
    return rest if rest.sum() >= 2 * (whole & region).sum() else whole


def _favoured(has: np.ndarray, labels: np.ndarray, label: int, num_classes: int) -> np.ndarray:
    shares = np.bincount(labels, has, num_classes) / np.bincount(labels, minlength=num_classes).clip(1)
    favoured = (shares >= max(USUAL, 1.5 * has.mean())) & (num_classes > 2)
    favoured[label] = True
    return favoured if not favoured[labels].all() else np.arange(num_classes) == label


def _is_part(concept: Concepts, whole: Concepts, described: Described, rows: list[int]) -> bool:
    """Tells a concept that is only the rim or one look of another, as clusters of other images may cut it up anew."""
    own, others = (
        np.array([discovery.region(one.map(described.patches, row)[0]) for row in rows]) for one in (concept, whole)
    )
    touched = ndimage.binary_dilation(others, np.ones((1, 3, 3)))
    return bool(touched[own].mean() >= LEAST_WITHIN and own.sum() >= LEAST_OF_THE_WHOLE * others.sum())


def _place(concept: Concepts, described: Described, rows: list[int], has_objects: bool) -> tuple[Where, bool]:
    """Returns where the concept lies in these images, and whether it can be moved."""
    regions = {row: discovery.region(concept.map(described.patches, row)[0]) for row in rows}
    heat = np.mean(list(regions.values()), axis=0)
    if has_objects:
        if _may_be_a_missed_object(heat, described.objects[rows].mean(), described.objects.mean()):
            return "on_object", False
        masked = [row for row in rows if described.objects[row].any()]
        is_apart = _is_apart([regions[row] for row in masked], described.objects[masked])
        return ("off_object", True) if is_apart else ("on_object", False)

    if heat.mean() > MOST_AREA:
        return "whole_image", False
    rim = round(RIM * len(heat))
    on_rim = 1 - heat[rim:-rim, rim:-rim].sum() / heat.sum()
    return "off_object" if on_rim >= LEAST_ON_RIM else "on_object", True


def _may_be_a_missed_object(heat: np.ndarray, masked_area: float, usual_area: float) -> bool:
    margin = len(heat) // 4
    is_central = heat[margin:-margin, margin:-margin].sum() > MOST_CENTRAL * heat.sum()
    return bool(is_central or masked_area < min(heat.mean(), LEAST_MASKED * usual_area))


def _is_apart(regions: list[np.ndarray], objects: np.ndarray) -> bool:
    if not regions:
        return False
    pairs = list(zip(regions, objects, strict=True))
    near = [ndimage.binary_dilation(object_beside(region, shares), np.ones((3, 3))) for region, shares in pairs]
    clear = np.array([1 - patches[region].mean() for patches, region in zip(near, regions, strict=True)])
    overlap = np.mean([shares[region.ravel()].mean() for region, shares in pairs])
    is_often_detached = np.mean(clear >= DETACHED) > LEAST_DETACHED
    return bool(is_often_detached or (overlap < MOST_OVERLAP and clear.mean() >= LEAST_CLEAR))
