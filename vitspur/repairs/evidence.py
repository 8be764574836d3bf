"""A repair has two things to go on: edited copies of the images, and weights or groups that balance the cues."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.tokens import unit_length
from vitspur.checks.background.copies import swapped_copies
from vitspur.checks.base import NoEvidenceError
from vitspur.checks.concepts.copies import grafted_copies
from vitspur.checks.context import Context
from vitspur.checks.definitions import BACKGROUND, KnownCue
from vitspur.checks.edits import Copies
from vitspur.checks.names.grouping import NO_GROUP, Grouping, groups_by_words
from vitspur.checks.properties.copies import moved_copies
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Column
from vitspur.repairs import xrm
from vitspur.repairs.balance import Balance, balance
from vitspur.repairs.search import Search
from vitspur.stats.heads import Sample, Standardiser

Kind = Literal["swap", "transplant", "graft", "cues", "words", "xrm"]

# The checks that each kind comes from.
INTERVENTIONS: dict[Kind, tuple[str, ...]] = {
    "swap": ("background",),
    "transplant": ("properties",),
    "graft": ("concepts",),
    "cues": ("background", "concepts", "properties", "names", "suspects"),
    "words": ("background", "names"),
    "xrm": (),
}
# The cues include the words that matter, at a fraction of the cost.
USUAL_KINDS: tuple[Kind, ...] = ("swap", "transplant", "graft", "cues", "xrm")


@dataclasses.dataclass
class Evidence:
    cues: Sequence[KnownCue] = ()  # that the search found, or a review marks as shortcuts
    swapped: Sequence[Copies] = ()
    transplanted: Sequence[Copies] = ()
    grafted: Sequence[Copies] = ()
    balance: Balance | None = None
    by_words: Grouping | None = None
    by_xrm: Grouping | None = None
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # why there is none of a kind

    @property
    def copies(self) -> list[Copies]:
        return [*self.swapped, *self.transplanted, *self.grafted]

    @property
    def can_judge(self) -> bool:
        return bool(self.groups or self.copies)

    @property
    def groups(self) -> Grouping | None:
        """Returns the groups that no head's errors defined."""
        return self.balance.groups if self.balance else self.by_words


def gather(
    context: Context,
    found: Search | None,
    kinds: Collection[Kind],
    images: ImageSet,
    columns: Sequence[Column],
    features: Sample | None,
) -> Evidence:
    """Returns these kinds, for the images that were searched. `columns` are the user's attributes of them."""
    evidence = Evidence(found.cues if found else ())
    if found:
        _add_from_the_search(evidence, found, kinds, len(images.records))
    try:
        measured = found if "cues" in kinds else None
        evidence.balance = balance(images.labels, columns, measured, lambda: _descriptions(context, images, features))
    except UnavailableError as error:
        evidence.skipped["cues"] = str(error)
    if "cues" in kinds and not evidence.balance:
        failure = found.failures.get("concepts") if found else ""
        evidence.skipped.setdefault("cues", failure or "no cue was flagged that can be measured in each image")
    if "xrm" in kinds and features is not None:
        evidence.by_xrm = groups_by_xrm(features, context.settings.seed)
    elif "xrm" in kinds:
        evidence.skipped["xrm"] = context.lacks["features"]
    return evidence


def groups_by_xrm(sample: Sample, seed: int) -> Grouping:
    standardised = Standardiser.of(sample.features)(sample.features)
    return Grouping(("usual", "unusual"), xrm.marked(standardised, sample.labels, seed).astype(np.int64))


def _add_from_the_search(evidence: Evidence, found: Search, kinds: Collection[Kind], count: int) -> None:
    def of_all(copies: Sequence[Copies]) -> list[Copies]:
        return [dataclasses.replace(one_set, rows=[found.rows[row] for row in one_set.rows]) for one_set in copies]

    for kind in (kind for kind in INTERVENTIONS if kind in kinds):
        try:
            if kind == "swap":
                evidence.swapped = of_all(_swapped(found, is_asked_for_by_name=len(kinds) == 1))
            elif kind == "transplant":
                evidence.transplanted = of_all(_transplanted(found))
            elif kind == "graft":
                evidence.grafted = of_all(_grafted(found))
            elif kind == "words":
                grouping = groups_by_words(found.context, found.context.examined()[0])
                codes = np.full(count, NO_GROUP)
                codes[found.rows] = grouping.codes
                evidence.by_words = Grouping(grouping.names, codes)
        except NoEvidenceError as reason:
            evidence.skipped[kind] = str(reason)


def _swapped(found: Search, is_asked_for_by_name: bool) -> list[Copies]:
    is_flagged = any(cue.definition == BACKGROUND for cue in found.cues)
    if not (is_asked_for_by_name or is_flagged) or "background" not in found.ran:
        raise NoEvidenceError(found.failures.get("background", "the background is not flagged"))
    return swapped_copies(found.context)


def _transplanted(found: Search) -> list[Copies]:
    names = [cue.definition.key for cue in found.cues if cue.definition.kind == "property"]
    copies = moved_copies(found.context, names) if "properties" in found.ran else []
    if not copies:
        raise NoEvidenceError(found.failures.get("properties", "no mark or image property is flagged"))
    return copies


def _grafted(found: Search) -> list[Copies]:
    patterns = [cue for cue in found.cues if cue.definition.kind == "pattern" and "concepts" in found.ran]
    copies = [one_set for cue in patterns for one_set in grafted_copies(found.context, cue.definition, cue.name)]
    if not copies:
        raise NoEvidenceError(found.failures.get("concepts", "no pattern is flagged that can be moved"))
    return copies


def _descriptions(context: Context, images: ImageSet, sample: Sample | None) -> np.ndarray:
    """Takes the model's own features if it has any, as they cost no further pass."""
    if sample is None:
        return np.concatenate([patches.summaries() for patches in context.annotators.patches.stream(images)])
    return unit_length(Standardiser.of(sample.features)(sample.features))
