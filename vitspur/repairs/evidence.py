"""A repair without labels has two things to go on: edited copies of the images, and groups that a model infers."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from vitspur.checks.background.copies import swapped_copies
from vitspur.checks.base import NoEvidenceError
from vitspur.checks.context import Context
from vitspur.checks.edits import Copies
from vitspur.checks.names.grouping import NO_GROUP, Grouping, groups_by_words
from vitspur.checks.properties.copies import moved_copies
from vitspur.data import splitting
from vitspur.data.image_sets import ImageSet
from vitspur.repairs import xrm
from vitspur.stats.heads import Sample, Standardiser

Kind = Literal["swap", "transplant", "words", "xrm"]

# The checks that each kind comes from.
INTERVENTIONS: dict[Kind, tuple[str, ...]] = {
    "swap": ("background",),
    "transplant": ("properties",),
    "words": ("background", "names"),
    "xrm": (),
}
ALL_KINDS = tuple(INTERVENTIONS)


@dataclasses.dataclass
class Evidence:
    swapped: Sequence[Copies] = ()
    transplanted: Sequence[Copies] = ()
    by_words: Grouping | None = None
    by_xrm: Grouping | None = None
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # why there is none of a kind

    @property
    def copies(self) -> list[Copies]:
        return [*self.swapped, *self.transplanted]


def from_checks(context: Context, kinds: Collection[Kind], images: ImageSet, sample_size: int) -> Evidence:
    """Returns the kinds that rest on interventions, for a sample of the images. Rows are those of `images`."""
    rows = splitting.even_sample(images.records, sample_size)
    sample = images.subset(rows)

    def of_all(copies: Sequence[Copies]) -> list[Copies]:
        return [dataclasses.replace(one_set, rows=[rows[row] for row in one_set.rows]) for one_set in copies]

    evidence = Evidence()
    for kind in ALL_KINDS:
        if kind not in kinds:
            continue
        try:
            if kind == "swap":
                # Swaps that were asked for by name are made whatever the check showed.
                evidence.swapped = of_all(swapped_copies(context, sample, only_if_proven=len(kinds) > 1))
            elif kind == "transplant":
                evidence.transplanted = of_all(moved_copies(context, sample))
            elif kind == "words":
                grouping = groups_by_words(context, sample)
                codes = np.full(len(images.records), NO_GROUP)
                codes[rows] = grouping.codes
                evidence.by_words = Grouping(grouping.names, codes)
        except NoEvidenceError as reason:
            evidence.skipped[kind] = str(reason)
    return evidence


def groups_by_xrm(sample: Sample, seed: int) -> Grouping:
    standardised = Standardiser.of(sample.features)(sample.features)
    return Grouping(("usual", "unusual"), xrm.marked(standardised, sample.labels, seed).astype(np.int64))
