"""Each object is pasted on a background of its own class, and on one of another class.

Both images have the same pasting artefacts, so a gap between the two is the background's.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.objects import Masked
from vitspur.checks import paired
from vitspur.checks.background.edits import NO_DONOR, Cutouts, pick_donors
from vitspur.checks.base import Outcome
from vitspur.checks.context import Context
from vitspur.checks.paired import EditedPairs, Version
from vitspur.data.records import Record
from vitspur.stats import gaps, verdicts
from vitspur.stats.gaps import Paired
from vitspur.stats.scored import margins
from vitspur.stats.verdicts import Verdict

TOO_FEW_MASKS = "too few images of two classes have a mask"


class Ordering(NamedTuple):
    """Says which of a pair's two backgrounds is the control, and has the names of both in the results and in words."""

    key: str
    title: str
    control_key: str
    other_key: str
    control_words: str
    other_words: str


BY_CLASS = Ordering(
    key="by_class",
    title="By the background's class",
    control_key="same_class",
    other_key="other_class",
    control_words="its own class's background",
    other_words="another class's",
)
# Where the classes have the same backgrounds, as in a balanced test set, only this one can show a gap.
BY_SCORE = Ordering(
    key="by_leaning",
    title="By the model's score for the background alone",
    control_key="favoured",
    other_key="disfavoured",
    control_words="the background that suits the model",
    other_words="the other one",
)
ORDERINGS = (BY_CLASS, BY_SCORE)


@dataclasses.dataclass(frozen=True)
class Swaps:
    masked: Masked
    pairs: EditedPairs
    donors: np.ndarray  # (2, pairs): the rows of `backgrounds` behind the control and behind the edited version
    backgrounds: Version  # with the objects blanked
    num_tests: int
    followed_up: Sequence[int] = ()  # the classes that got further pairs,
    num_first: int = 0  # which come after so many

    def ordered(self, ordering: Ordering) -> Paired:
        if ordering == BY_CLASS:
            return self.pairs.answers
        scores_for_own_class = margins(self.backgrounds.logits)[self.donors, self.pairs.answers.labels]
        return self.higher_first(scores_for_own_class)

    def higher_first(self, scores: np.ndarray) -> Paired:
        """Returns the pairs with the background of the higher score as the control. `scores` is like `donors`."""
        return self.pairs.answers.swap_sides(scores[1] > scores[0])

    @property
    def verdict(self) -> Verdict:
        return verdicts.strongest(self._verdicts.values())

    @property
    def decisive(self) -> Ordering:
        only_by_score = self.verdict == "shortcut" and self._verdicts[BY_CLASS] != "shortcut"
        return BY_SCORE if only_by_score else BY_CLASS

    @functools.cached_property
    def _verdicts(self) -> dict[Ordering, Verdict]:
        return {ordering: self._verdict(ordering) for ordering in ORDERINGS}

    def _verdict(self, ordering: Ordering) -> Verdict:
        """The second ordering gathers every small sway of any background, so its classes are cleared together."""
        pairs = self.ordered(ordering)
        follow_up = None
        if self.followed_up and pairs.has_many_classes:
            follow_up = pairs[np.arange(self.num_first, len(pairs))]
        return gaps.against_a_control(pairs, self.num_tests, follow_up, clears_each=ordering == BY_CLASS)


def swap_backgrounds(context: Context) -> Swaps | Outcome:
    """Returns the swaps of the sample, or else the outcome that says why there are none."""
    sample, _ = context.sample(context.sample_size)
    try:
        masked = context.annotators.objects.masked(sample)
    except UnavailableError as error:
        return Outcome.failed(str(error))
    if masked.has_no_objects:
        return Outcome.skipped(masked.failure, leaves_doubt=True)
    if masked.failure:
        return Outcome.failed(masked.failure)

    donors = _donors(masked.images.records)
    # Only the first backgrounds are named, so the first objects go on those where they can.
    among_the_named = _donors(masked.images.records[: masked.count_among_first(context.num_named)])
    has_both = np.flatnonzero((among_the_named != NO_DONOR).all(axis=0))
    donors[:, has_both] = among_the_named[:, has_both]
    if (donors == NO_DONOR).any(axis=0).all():
        return Outcome.failed(TOO_FEW_MASKS)
    return _followed_up(context, _swaps(context, masked, donors), donors)


def _followed_up(context: Context, first: Swaps, first_donors: np.ndarray) -> Swaps:
    """Adds pairs of the classes that are undecided, or of many classes those that lost most."""
    if first.verdict == "shortcut" and not first.pairs.answers.has_many_classes:
        return first
    undecided = (label for ordering in ORDERINGS for label in first.ordered(ordering).to_follow_up(both_ways=False))
    labels = list(dict.fromkeys(undecided))[: gaps.MANY_CLASSES]
    sampled = range(context.sample_size)
    further = paired.further_rows(context, labels, sampled)
    if not further:
        return first
    masked = context.annotators.objects.masked(context.all_images()[0].subset([*sampled, *further]))
    count = len(first.masked.rows)
    donors = _donors(masked.images.records)
    if masked.rows[:count] != first.masked.rows or (donors[:, count:] == NO_DONOR).any(axis=0).all():
        return first
    donors[:, :count] = first_donors
    swaps = _swaps(context, masked, donors, first)
    return dataclasses.replace(swaps, followed_up=labels, num_first=len(first.pairs.answers))


def _donors(records: Sequence[Record]) -> np.ndarray:
    return np.array([pick_donors(records, same_class=True), pick_donors(records, same_class=False)])


def _swaps(context: Context, masked: Masked, donors: np.ndarray, earlier: Swaps | None = None) -> Swaps:
    rows = np.flatnonzero((donors != NO_DONOR).all(axis=0)).tolist()
    cutouts = Cutouts(masked, context.materials)
    on_own = cutouts.swapped(rows, donors[0, rows].tolist(), "objects on their own class's backgrounds")
    on_other = cutouts.swapped(rows, donors[1, rows].tolist(), "objects on another class's backgrounds")
    pairs = paired.predict_both(context, on_own, on_other, earlier.pairs if earlier else None)
    backgrounds = paired.predict(context, cutouts.backgrounds(), earlier.backgrounds if earlier else None)
    return Swaps(masked, pairs, donors[:, rows], backgrounds, context.num_tests)
