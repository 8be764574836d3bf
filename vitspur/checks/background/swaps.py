"""Each object is pasted on a background of its own class, and on one of another class.

Both images have the same pasting artefacts, so a gap between the two is the background's.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.objects import Masked
from vitspur.checks import paired
from vitspur.checks.background.edits import NO_DONOR, Cutouts, pick_donors
from vitspur.checks.base import Outcome
from vitspur.checks.context import Context
from vitspur.checks.paired import EditedPairs, Version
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
        return {ordering: gaps.against_a_control(self.ordered(ordering), self.num_tests) for ordering in ORDERINGS}


def swap_backgrounds(context: Context) -> Swaps | Outcome:
    """Returns the swaps of the sample, or else the outcome that says why there are none."""
    sample, _ = context.sample(context.settings.sample)
    try:
        masked = context.annotators.objects.masked(sample)
    except UnavailableError as error:
        return Outcome.failed(str(error))
    if masked.has_no_objects:
        return Outcome.skipped(masked.failure, leaves_doubt=True)
    if masked.failure:
        return Outcome.failed(masked.failure)

    records = masked.images.records
    donors = np.array([pick_donors(records, same_class=True), pick_donors(records, same_class=False)])
    rows = np.flatnonzero((donors != NO_DONOR).all(axis=0)).tolist()
    if not rows:
        return Outcome.failed(TOO_FEW_MASKS)
    donors = donors[:, rows]
    cutouts = Cutouts(masked, context.materials)
    on_own = cutouts.swapped(rows, donors[0].tolist(), "objects on their own class's backgrounds")
    on_other = cutouts.swapped(rows, donors[1].tolist(), "objects on another class's backgrounds")
    pairs = paired.predict_both(context, on_own, on_other)
    return Swaps(masked, pairs, donors, paired.predict(context, cutouts.backgrounds()), context.num_tests)
