"""Cues are measured on many images. Those that go with a class or with the model's scores are varied on a sample."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from vitspur import threads
from vitspur.checks import edits, paired
from vitspur.checks.context import Context
from vitspur.checks.edits import EditedImages
from vitspur.checks.paired import EditedPairs
from vitspur.checks.properties import colour_cast, marks, quality, shape
from vitspur.checks.properties.interventions import Cue, Intervention, Link, Variation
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

MEASURED = 3  # times the sample, as measuring is cheap
PASSES = 6  # times the sample, shared among the cues; but each gets at least half of the sample
REMEASURED = 60  # edited images
THRESHOLDS = screening.Thresholds(auroc=0.7, correlation=0.15)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Holds a cue, and if it was varied the model's answers and their verdict."""

    cue: Cue
    pairs: EditedPairs | None = None
    verdict: Verdict | None = None


def run_experiments(context: Context) -> list[Experiment]:
    cues = _screened_cues(context)
    size = context.settings.sample
    # The unchanged images are one version, which all the one-way cues share.
    versions = 1 + sum(1 if cue.variation.one_way else 2 for cue in cues if cue.variation)
    images, _ = context.sample(min(size, max(size // 2, PASSES * size // versions)))
    return [_experiment(context, cue, images) for cue in cues]


def at_level(context: Context, cue: Cue, images: ImageSet, high: bool) -> EditedImages:
    assert cue.variation
    in_turn = itertools.cycle(cue.variation.to_high if high else cue.variation.to_low)
    own_edits = list(itertools.islice(in_turn, len(images.records)))
    return edits.edited(images, own_edits, f"images, {cue.high if high else cue.low}", context.materials)


def _screened_cues(context: Context) -> list[Cue]:
    images, logits = context.sample(MEASURED * context.settings.sample)
    proposed = [
        intervention.cues(measurements, images, context.materials)
        for intervention, measurements in zip(INTERVENTIONS, _measure(context, images), strict=True)
    ]
    # All together, so that the screening allows for how many there are.
    values = np.column_stack([cue.values for cues in proposed for cue in cues if cue.values is not None])
    links = screening.links(values, images.labels, logits, units_of(images.records), THRESHOLDS)
    in_order = (_closest_link(links, column, images.labels) for column in itertools.count())

    screened = []
    for intervention, cues in zip(INTERVENTIONS, proposed, strict=True):
        linked = [cue if cue.values is None else dataclasses.replace(cue, link=next(in_order)) for cue in cues]
        for cue in intervention.select(linked):
            if cue.vary and cue.link and (cue.link.with_class or cue.link.with_scores):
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


def _experiment(context: Context, cue: Cue, images: ImageSet) -> Experiment:
    variation = cue.variation
    if not variation:
        return Experiment(cue)
    low = at_level(context, cue, images, high=False)
    high = at_level(context, cue, images, high=True)
    pairs = paired.predict_both(context, low, high)
    had_cue = None
    if variation.one_way and variation.scale and cue.values is not None:
        had_cue = cue.values[: len(images.records)] >= variation.scale.middle
    verdict = gaps.between_levels(pairs.answers, context.num_tests, had_cue)
    if verdict == "none_found" and not _was_varied(variation, pairs):
        verdict = "inconclusive"
    return Experiment(cue, pairs, verdict)


def _was_varied(variation: Variation, pairs: EditedPairs) -> bool:
    """Tells whether most images of each class moved by half the way or more. A black one cannot be brightened, say."""
    scale = variation.scale
    if scale is None:
        return True
    count = min(len(pairs.answers), REMEASURED)

    def levels(images: ImageSet) -> np.ndarray:
        read = edits.reader(images)
        return np.array([scale.measure(read(row)) for row in range(count)])

    before = levels(pairs.control.images)
    after = levels(pairs.edited.images)
    could_move = before < scale.middle if variation.one_way else np.ones(count, bool)
    if scale.high <= scale.low or not could_move.any():
        return False
    moved = (after - before)[could_move] >= (scale.high - scale.low) / 2
    labels = pairs.answers.labels[:count][could_move]
    return all(moved[labels == label].mean() >= 0.5 for label in np.unique(labels))
