"""Cues are measured on many images. Those that go with a class or with the model's scores are varied on a sample."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from vitspur import threads
from vitspur.checks import edits, paired
from vitspur.checks.context import Context
from vitspur.checks.edits import EditedImages
from vitspur.checks.paired import EditedPairs, Version
from vitspur.checks.properties import colour_cast, marks, parts, quality, shape
from vitspur.checks.properties.interventions import Cue, Intervention, Link, Scale, Variation
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.stats import gaps, screening
from vitspur.stats.scored import units_of
from vitspur.stats.verdicts import Verdict

INTERVENTIONS: list[Intervention] = [
    quality.BRIGHTNESS,
    colour_cast.ColourCast(),
    quality.BLUR,
    quality.NOISE,
    quality.COMPRESSION,
    quality.GREYSCALE,
    shape.Shape(),
    marks.Marks(),
]

FURTHER_PASSES = 4  # times the sample, shared among the cues that the first round leaves undecided
REMEASURED = 60  # edited images
THRESHOLDS = screening.Thresholds(auroc=0.7, correlation=0.15)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Holds a cue, and if it was varied the model's answers and their verdict."""

    cue: Cue
    pairs: EditedPairs | None = None
    verdict: Verdict | None = None


def run_experiments(context: Context) -> list[Experiment]:
    cues = _in_parts(context, _screened_cues(context))
    size = context.sample_size
    rows = list(range(min(max(size // 2, context.num_named), len(context.examined()[1]))))
    first = [_experiment(context, cue, rows) for cue in cues]
    undecided = sum(bool(_to_follow_up(experiment)) for experiment in first)
    most_further = FURTHER_PASSES * context.settings.sample // max(2 * undecided, 1)

    def followed_up(experiment: Experiment) -> Experiment:
        further = paired.further_rows(context, _to_follow_up(experiment), range(len(rows)))[:most_further]
        return _experiment(context, experiment.cue, [*rows, *further], experiment) if further else experiment

    return [followed_up(experiment) for experiment in first]


def at_level(context: Context, cue: Cue, images: ImageSet, high: bool, originals: ImageSet) -> EditedImages:
    """The images are the `originals`, or edits of them."""
    assert cue.variation
    in_turn = itertools.cycle(cue.variation.to_high if high else cue.variation.to_low)
    own_edits = list(itertools.islice(in_turn, len(images.records)))
    if cue.is_a_part:
        own_edits = parts.confined(context, own_edits, originals, cue.where == "on_object")
    return edits.edited(images, own_edits, f"images, {cue.high if high else cue.low}", context.materials)


def _to_follow_up(experiment: Experiment) -> list[int]:
    """A first round can only clear a cue, so that there is one chance of a false shortcut and not two."""
    if not experiment.pairs or not experiment.verdict:
        return []
    answers = experiment.pairs.answers
    if not answers.has_many_classes:
        return [] if experiment.verdict == "none_found" else list(answers.by_class())
    link = experiment.cue.link
    return [*([link.label] if link else []), answers.favoured_class(), *answers.to_follow_up(both_ways=True)]


def _in_parts(context: Context, cues: list[Cue]) -> list[Cue]:
    """Replaces each varied cue that does not cover the whole image by its two parts."""
    images, logits = context.examined()
    divisible = [cue for cue in cues if cue.divisible and cue.variation]
    masks = parts.masks_by_row(context, images) if divisible else {}
    if not masks:
        return cues
    replaced = {}
    for cue, both in zip(divisible, parts.levels(divisible, images, masks), strict=True):
        if not parts.covers_both(both, cue, images.labels):
            links = screening.links(both.T, images.labels, logits, units_of(images.records), THRESHOLDS)
            replaced[cue.name] = [
                parts.part_of(cue, values, _closest_link(links, column, images.labels), on_object=bool(column))
                for column, values in enumerate(both)
            ]
    return [part for cue in cues for part in replaced.get(cue.name, [cue])]


def _screened_cues(context: Context) -> list[Cue]:
    images, logits = context.examined()
    proposed = [
        intervention.cues(measurements, images, context.materials)
        for intervention, measurements in zip(INTERVENTIONS, _measure(context, images), strict=True)
    ]
    # All together, so that the screening allows for how many there are.
    values = np.column_stack([cue.values for cues in proposed for cue in cues if cue.values is not None])
    links = screening.links(values, images.labels, logits, units_of(images.records), THRESHOLDS)
    in_order = (_closest_link(links, column, images.labels) for column in itertools.count())

    known = {cue.definition.key for cue in context.known_cues if cue.definition.kind == "property"}
    screened = []
    for intervention, cues in zip(INTERVENTIONS, proposed, strict=True):
        linked = [cue if cue.values is None else dataclasses.replace(cue, link=next(in_order)) for cue in cues]
        for cue in intervention.select(linked):
            is_known = not known.isdisjoint([cue.name, parts.name_of_part(cue, on_object=False)])
            if cue.vary and cue.link and (cue.link.with_class or cue.link.with_scores or is_known):
                cue = dataclasses.replace(cue, variation=cue.vary(cue.link))
            screened.append(cue)
    return screened


def _measure(context: Context, images: ImageSet) -> list[tuple[Any, ...]]:
    """Returns each intervention's measurements. Every image is decoded once for all of them."""
    examples = images.examples()

    def measure(row: int) -> list[Any]:
        original = image_files.decode(examples[row]["image"])
        original_size = original.size
        image = edits.reduced(original)
        return [intervention.measure(image, original_size) for intervention in INTERVENTIONS]

    by_image = []
    with context.progress("Measuring", "images", 0, len(examples)) as advance:
        for measurements in threads.in_order(measure, range(len(examples))):
            by_image.append(measurements)
            advance(1)
    return list(zip(*by_image, strict=True))


def _closest_link(links: screening.Links, column: int, labels: np.ndarray) -> Link:
    def link_to(label: int) -> Link:
        at = (column, label)
        return Link(
            label,
            in_class=labels == label,
            is_high=bool((links.with_class[at] or links.with_scores[at]) >= 0),
            with_class=bool(links.with_class[at]),
            with_scores=bool(links.with_scores[at]),
            auroc=float(links.auroc[at]),
            correlation=float(links.correlation[at]),
            strength=float(strengths[label]),
        )

    strengths = links.strength[column]
    # Of equally close links, which two classes always have, the one whose class is at the high level.
    return max(map(link_to, range(len(strengths))), key=lambda link: link.rank + (1e-6 if link.auroc > 0.5 else 0))


def _experiment(context: Context, cue: Cue, rows: list[int], earlier: Experiment | None = None) -> Experiment:
    """The rows are those of `context.all_images()`, and begin with the `earlier` round's."""
    variation = cue.variation
    if not variation:
        return Experiment(cue)
    every, _ = context.all_images()
    if cue.is_a_part:
        rows = [rows[place] for place in parts.masks_by_row(context, every.subset(rows))]
    if len(rows) <= (len(earlier.pairs.answers) if earlier and earlier.pairs else 0):
        return earlier or Experiment(cue)
    images = every.subset(rows)
    low = at_level(context, cue, images, high=False, originals=images)
    high = at_level(context, cue, images, high=True, originals=images)
    pairs = paired.predict_both(context, low, high, earlier.pairs if earlier else None)
    if cue.where == "on_object":  # Every model uses its object.
        return Experiment(cue, pairs)
    had_cue = None
    if variation.one_way and variation.scale:
        had_cue = _levels(context, variation.scale, pairs, pairs.control, len(rows)) >= variation.scale.middle
    verdict = gaps.between_levels(pairs.answers, context.num_tests, had_cue)
    if verdict == "none_found" and not _was_varied(context, variation, pairs):
        verdict = "inconclusive"
    return Experiment(cue, pairs, verdict)


def _levels(context: Context, scale: Scale, pairs: EditedPairs, version: Version, count: int) -> np.ndarray:
    """Measures the first images of one version, in the part that was moved."""
    read = edits.reader(version.images)

    def level(row: int) -> float:
        image = read(row)
        edit = pairs.edited.images.edits[row]
        return scale.measure(image, edit.inside(image, context.materials) if isinstance(edit, parts.Within) else None)

    return np.array(list(threads.in_order(level, range(count))))


def _was_varied(context: Context, variation: Variation, pairs: EditedPairs) -> bool:
    """Tells whether most images of each class moved by half the way or more. A black one cannot be brightened, say."""
    scale = variation.scale
    if scale is None:
        return True
    count = min(len(pairs.answers), REMEASURED)
    before = _levels(context, scale, pairs, pairs.control, count)
    after = _levels(context, scale, pairs, pairs.edited, count)
    could_move = before < scale.middle if variation.one_way else np.ones(count, bool)
    if scale.high <= scale.low or not could_move.any():
        return False
    moved = (after - before)[could_move] >= (scale.high - scale.low) / 2
    if pairs.answers.has_many_classes:
        return bool(moved.mean() >= 0.5)
    labels = pairs.answers.labels[:count][could_move]
    return all(moved[labels == label].mean() >= 0.5 for label in np.unique(labels))
