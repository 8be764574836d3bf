"""Properties and marks are measured on many images. Those that the labels or the model follow are moved."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from vitspur import files, threads
from vitspur.analysis import gaps, marks, naming, screening
from vitspur.analysis.scored import units_of
from vitspur.data.edits import edited, swapping
from vitspur.data.edits.properties import PROPERTIES, Property, to_whole_cast, whole_cast
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.interventions.subject import TRIED, Subject, Versions, labels_of
from vitspur.progress import Progress

MEASURED = 3  # times the sample, as measuring is cheap
PASSES = 6  # times the sample, shared among the cues; but each gets at least half of the sample
REMEASURED = 60  # edited images
LEAST_LINKS = 0.7, 0.15
SHAPES = (("size", "large", "small"), ("aspect", "wide", "tall"))

# From images and whether the cue is to be high, to their edited versions.
Mover = Callable[[ImageSet, bool], ImageSet]


@dataclasses.dataclass(frozen=True)
class Cue:
    name: str
    high: str
    low: str
    label: int  # the class that goes with it
    is_high: bool  # whether that class has the high end
    auroc: float
    correlation: float
    offered: bool
    followed: bool
    strength: float
    move: Mover | None = None  # None if it is not worth moving, or cannot be moved
    one_way: bool = False
    has_it: np.ndarray | None = None  # for each measured image, whether it is at the high level already
    versions: Versions | None = None
    verdict: str | None = None
    # Given both versions, whether most images did reach the other level. A mark always does.
    was_varied: Callable[[Versions], bool] | None = None
    favours: int = 0  # the class that the model answers more often at the high end


def examine(subject: Subject, progress: Progress) -> list[Cue]:
    """Returns every cue that was measured. Those that were moved have a verdict."""
    cues = list(_screened(subject, progress))
    versions = sum(2 - cue.one_way for cue in cues if cue.move) + 1
    count = min(subject.size, max(subject.size // 2, PASSES * subject.size // versions))
    return [_tested(cue, subject, count) if cue.move else cue for cue in cues]


def _tested(cue: Cue, subject: Subject, count: int) -> Cue:
    assert cue.move
    images = subject.images.subset(subject.rows(count))
    control = edited.as_they_are(images) if cue.one_way else cue.move(images, False)
    versions = subject.versions(control, cue.move(images, True))
    had_it = cue.has_it[:count] if cue.one_way and cue.has_it is not None else None
    verdict, favours = gaps.between_levels(versions.pairs, TRIED, had_it)
    if verdict == "none_found" and cue.was_varied and not cue.was_varied(versions):
        verdict = "inconclusive"
    return dataclasses.replace(cue, versions=versions, verdict=verdict, favours=favours)


def _screened(subject: Subject, progress: Progress) -> Iterator[Cue]:
    rows = subject.rows(MEASURED * subject.size)
    images = subject.images.subset(rows)
    labels = labels_of(images)
    values, pixels, casts = _measured(images, progress)
    found = marks.find(pixels, labels)
    values = np.column_stack([values, *(mark.presence for mark in found)])
    links = screening.links(values, labels, subject.logits[rows], units_of(images.records), LEAST_LINKS)
    ends = [*((one.name, one.high, one.low) for one in PROPERTIES), *SHAPES]
    ends += [(f"mark at the {mark.place}", "with the mark", "without the mark") for mark in found]

    # Of equally strong links, which two classes always have, the one whose class is at the high end.
    signs = np.where(links.offered != 0, links.offered, links.followed)
    ranks = 2 * (links.offered != 0) + (links.followed != 0) + links.strength + 1e-6 * (links.auroc > 0.5)
    hues = [index for index, one in enumerate(PROPERTIES) if one.name == "colour cast"]
    # Several hues may part the classes perfectly. The one that varies most is then the cast's own.
    weaker_hues = sorted(hues, key=lambda index: (round(ranks[index].max(), 2), values[:, index].std()))[:-1]
    for index in (index for index in range(len(ends)) if index not in weaker_hues):
        at = index, int(ranks[index].argmax())
        linked = bool(links.offered[at]), bool(links.followed[at])
        figures = float(links.auroc[at]), float(links.correlation[at])
        cue = Cue(*ends[index], at[1], bool(signs[at] >= 0), *figures, *linked, float(links.strength[at]))
        own, column = labels == cue.label, values[:, index]
        if any(linked) and index < len(PROPERTIES):
            medians = sorted([np.median(column[own]), np.median(column[~own])]) if cue.offered else None
            low, high = map(float, np.quantile(column, [0.1, 0.9]) if medians is None else medians)
            move = _mover(PROPERTIES[index], low, high)
            if index in hues and cue.offered:
                ends_of_cast = [np.median(casts[side], axis=0) for side in (~own, own)]
                move = _cast_mover(PROPERTIES[index], *(ends_of_cast if cue.is_high else ends_of_cast[::-1]))
            cue = dataclasses.replace(
                cue,
                move=move,
                one_way=PROPERTIES[index].one_way,
                has_it=column >= (low + high) / 2,
                was_varied=functools.partial(_was_varied, PROPERTIES[index], low, high),
            )
        elif any(linked) and (place := index - len(PROPERTIES) - len(SHAPES)) >= 0 and not found[place].is_central:
            cue = dataclasses.replace(cue, move=_transplanter(found[place], images))
        yield cue


def _measured(images: ImageSet, progress: Progress) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each image's properties, size and aspect; its pixels for the search for marks; and its whole cast."""
    examples, measured = images.examples(), []

    def measure(row: int) -> tuple[list[float], np.ndarray, np.ndarray]:
        whole = image_files.decode(examples[row]["image"])
        shape, image = [whole.width * whole.height, whole.width / whole.height], edited.reduced(whole)
        values = [*(one.measure(image) for one in PROPERTIES), *shape]
        return values, image_files.squash(image, marks.SIDE), whole_cast(image)

    with progress("Measuring", "images", 0, len(examples)) as advance:
        for one in threads.in_order(measure, range(len(examples))):
            measured.append(one)
            advance(1)
    values, pixels, casts = zip(*measured, strict=True)
    return np.array(values), np.stack(pixels), np.stack(casts)


def _mover(one: Property, low: float, high: float) -> Mover:
    def move(images: ImageSet, to_high: bool) -> ImageSet:
        read, rows, level = edited.reader(images), range(len(images.records)), high if to_high else low
        name, recipe = f"images, {one.high if to_high else one.low}", [one.name, one.high, level]
        return edited.edited(images, rows, name, [recipe] * len(rows), lambda row: one.move(read(row), level))

    return move


def _cast_mover(hue: Property, low: np.ndarray, high: np.ndarray) -> Mover:
    """Returns a mover to the casts that the classes have. One hue alone would leave the rest of theirs in place."""

    def move(images: ImageSet, to_high: bool) -> ImageSet:
        read = edited.reader(images)
        rows = range(len(images.records))
        cast, words = (high, hue.high) if to_high else (low, hue.low)
        recipes = [[hue.name, cast.tolist()]] * len(rows)
        return edited.edited(images, rows, f"images, {words}", recipes, lambda row: to_whole_cast(read(row), cast))

    return move


def _was_varied(one: Property, low: float, high: float, versions: Versions) -> bool:
    """Tells whether most images of each class moved by half the way or more. A black one cannot be brightened, say."""
    rows = range(min(len(versions.pairs), REMEASURED))
    before, after = (np.array([one.measure(read(row)) for row in rows]) for read in map(edited.reader, versions.images))
    could_move = before < (low + high) / 2 if one.one_way else np.ones(len(rows), bool)
    moved = (after - before)[could_move] >= (high - low) / 2
    labels = versions.pairs.labels[: len(rows)][could_move]
    return bool(high > low and len(moved) and all(moved[labels == label].mean() >= 0.5 for label in np.unique(labels)))


def _transplanter(mark: marks.Mark, stock: ImageSet) -> Mover:
    """Returns a mover that pastes the mark's place from an image that has the mark, or from one that lacks it."""
    has_it, region, of_donor = naming.sides(mark.presence)[0], mark.region.astype(np.float32), edited.reader(stock)
    place = files.digest(np.flatnonzero(mark.region).tolist())

    def move(images: ImageSet, to_high: bool) -> ImageSet:
        donors: Sequence[int] = np.resize(np.flatnonzero(has_it == to_high), len(images.records)).tolist()
        read = edited.reader(images)

        def transplant(row: int) -> Image.Image:
            image = read(row)
            where = np.asarray(Image.fromarray(region).resize(image.size, Image.Resampling.BILINEAR)) > 0.5
            return swapping.pasted(image, ~where, of_donor(donors[row]))

        recipes = [["mark", place, stock.digests[donor]] for donor in donors]
        return edited.edited(
            images, range(len(donors)), f"images {'with' if to_high else 'without'} the mark", recipes, transplant
        )

    return move
