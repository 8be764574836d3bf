"""Each object is pasted on a background of its own class, and on one of another. The seams are in both, and cancel."""

import dataclasses

import numpy as np

from vitspur.analysis import gaps, slices, verdict
from vitspur.analysis.gaps import Paired
from vitspur.annotators.objects import Masked
from vitspur.data.edits import swapping
from vitspur.data.image_sets import ImageSet
from vitspur.interventions.subject import TRIED, Subject, Versions


@dataclasses.dataclass(frozen=True)
class Swaps:
    versions: Versions
    donors: np.ndarray  # (2, images): the rows of `backgrounds` behind each version
    backgrounds: ImageSet
    leanings: np.ndarray  # the model's logits for the backgrounds alone

    def towards(self, scores: np.ndarray) -> Paired:
        """Returns the pairs with the background of the higher score as the control. `scores` is (2, images)."""
        return self.versions.pairs.turned(scores[1] > scores[0])

    @property
    def by_leaning(self) -> Paired:
        """Returns the pairs with the background that the model takes more for the object's class as the control.

        Where the classes have the same backgrounds, as in a balanced test set, only this can show a gap.
        """
        return self.towards(slices.margins(self.leanings)[self.donors, self.versions.pairs.labels])

    @property
    def verdicts(self) -> tuple[str, str]:
        return gaps.against_a_control(self.versions.pairs, TRIED), gaps.against_a_control(self.by_leaning, TRIED)

    @property
    def verdict(self) -> str:
        return verdict.strongest(self.verdicts)


def swap(subject: Subject, masked: Masked) -> Swaps | None:
    """Returns None if no image has a donor of each kind."""
    cutouts = masked.cutouts
    donors = np.array([swapping.donors(cutouts.images.records, same_class) for same_class in (True, False)])
    if not (rows := np.flatnonzero((donors >= 0).all(axis=0)).tolist()):
        return None
    donors, backgrounds = donors[:, rows], cutouts.backgrounds()
    same, other = (
        cutouts.swapped(rows, chosen.tolist(), f"objects on {whose} backgrounds")
        for chosen, whose in zip(donors, ("their own class's", "another class's"), strict=True)
    )
    return Swaps(subject.versions(same, other), donors, backgrounds, subject.ask(backgrounds))
