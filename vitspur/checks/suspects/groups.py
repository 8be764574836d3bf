"""The proposing images pick a class that may fail with each trait. The proving images say whether it does."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.checks.concepts.candidates import THRESHOLDS
from vitspur.checks.concepts.halves import Described, Halves
from vitspur.checks.suspects.traits import Trait
from vitspur.stats import screening
from vitspur.stats.gaps import FLOOR, LEAST_UNEVEN
from vitspur.stats.intervals import Bounded, effective_sizes
from vitspur.stats.scored import units_of
from vitspur.stats.shift import LARGE, LEVEL
from vitspur.stats.verdicts import Verdict

TRIED = 4  # groups by words, and as many by concepts
LEAST_IMAGES = 10  # of the class, with the trait and without
SAME_TRAIT = 0.7  # a correlation
# A concept that is the rule or the exception in the other classes is part of what tells the classes apart.
LEAST_VARIED = 0.2


@dataclasses.dataclass(frozen=True)
class Group:
    """Stands for the images of one class that have a trait."""

    trait: Trait
    label: int

    def sides(self, described: Described, of_its_class: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Returns the images without the trait, and those with it."""
        among = (described.images.labels == self.label) == of_its_class
        has = self.trait.has(described)
        return among & ~has, among & has

    def loss(self, described: Described, level: float, of_its_class: bool = True) -> Bounded:
        right = described.logits.argmax(axis=1) == described.images.labels
        units = units_of(described.images.records)

        def accuracy(side: np.ndarray) -> Bounded:
            size = effective_sizes(side.astype(int), units, 2)[1]
            return Bounded.share(np.array(right[side].sum() / max(side.sum(), 1)), size, level)

        without, with_it = self.sides(described, of_its_class)
        return accuracy(without) - accuracy(with_it)

    def verdict(self, proving: Described, level: float) -> Verdict | None:
        """Returns None if the group does not clearly fail. An unusual look is often hard, so a concept needs more."""
        loss = self.loss(proving, level)
        if loss.value < LARGE or loss.low <= (LARGE if self.trait.concept else FLOOR):
            return None
        others = self.loss(proving, LEVEL, of_its_class=False)
        is_shared = others.low > 0 and LEAST_UNEVEN * others.value > loss.value
        return "harder" if is_shared else "suspect"


def most_promising(traits: Sequence[Trait], halves: Halves) -> list[Group]:
    """Looks at no answer of the model on the proving images."""
    if not traits:
        return []
    proposing = halves.proposing
    presence = np.column_stack([trait.presence(proposing) for trait in traits])
    units = units_of(proposing.images.records)
    links = screening.links(presence, proposing.images.labels, proposing.logits, units, THRESHOLDS)
    promise = (-links.correlation).clip(0) + (0.5 - links.auroc).clip(0)
    promise[:, np.bincount(halves.proving.images.labels, minlength=promise.shape[1]) < 2 * LEAST_IMAGES] = 0
    chosen: list[Group] = []
    for index, label in sorted(np.argwhere(promise > 0).tolist(), key=lambda at: -promise[at[0], at[1]]):
        group = Group(traits[index], label)
        is_new = all(other.label != label or likeness(group, other, proposing) < SAME_TRAIT for other in chosen)
        if is_new and _can_be_tested(group, halves.proving):
            chosen.append(group)
        if len(chosen) == TRIED:
            break
    return chosen


def of_known(traits: Sequence[Trait], halves: Halves, classes: Sequence[str]) -> list[Group]:
    """Returns a group for each known cue that can be tested: in the class that failed with it, if that is known."""
    by_cue = {}
    for trait in traits:
        if trait.known and trait.known.definition.fails:
            group = Group(trait, classes.index(trait.known.definition.fails))
            if min(side.sum() for side in group.sides(halves.proving)) >= LEAST_IMAGES:
                by_cue[trait.known.definition] = group
        elif trait.known and (promising := most_promising([trait], halves)):
            by_cue[trait.known.definition] = promising[0]
    return list(by_cue.values())


def likeness(first: Group, second: Group, described: Described) -> float:
    return float(np.corrcoef(first.trait.presence(described), second.trait.presence(described))[0, 1])


def _can_be_tested(group: Group, proving: Described) -> bool:
    if min(side.sum() for side in group.sides(proving)) < LEAST_IMAGES:
        return False
    counts = [side.sum() for side in group.sides(proving, of_its_class=False)]
    return not group.trait.concept or min(counts) >= LEAST_VARIED * sum(counts)
