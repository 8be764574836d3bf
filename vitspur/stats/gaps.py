"""An intervention gives two answers for each image. These paired tests turn the difference into a verdict."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from vitspur.stats.intervals import Bounded, effective_sizes
from vitspur.stats.performance import beats_chance
from vitspur.stats.scored import Scored
from vitspur.stats.shift import LARGE, LEVEL, effect_size
from vitspur.stats.verdicts import Verdict

# An edit is never perfect: a mask leaves a little of the donor's object behind. A shortcut must clearly exceed this.
FLOOR = 0.05
# A class's loss is its own only if it is this many times the other classes'.
LEAST_UNEVEN = 2
# Beyond so many classes no sample can clear each by itself. Those with few images are then cleared together.
MANY_CLASSES = 10
LEAST_TO_CLEAR = 40  # images of one class among many
FOLLOWED_UP = 5  # classes, among many
LOOKS = 2  # at swapped backgrounds: after the sample, and after its follow-up


class Gap(NamedTuple):
    """Holds the accuracy on two versions of the same images, and the difference with its 95% interval."""

    images: int
    before: float
    after: float
    size: float
    interval: list[float]


@dataclasses.dataclass(frozen=True)
class Paired:
    control: Scored
    edited: np.ndarray  # the classes predicted after the intervention

    def __len__(self) -> int:
        return len(self.edited)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.control[rows], self.edited[rows])

    @property
    def labels(self) -> np.ndarray:
        return self.control.labels

    @property
    def right_when_edited(self) -> np.ndarray:
        return np.asarray(self.edited == self.labels)

    def swap_sides(self, where: np.ndarray | bool = True) -> Self:
        """Returns the pairs with the control and the edited version exchanged `where` asked."""
        before = self.control.predicted
        control = dataclasses.replace(self.control, predicted=np.where(where, self.edited, before), logits=None)
        return type(self)(control, np.where(where, before, self.edited))

    def by_class(self) -> dict[int, Self]:
        return {int(label): self[self.labels == label] for label in np.unique(self.labels)}

    def loss(self, level: float) -> Bounded:
        """Returns the accuracy that is lost. Each limit is wrong with a chance of about `level`."""
        return self.fall(self.control.right, self.right_when_edited, level)

    def fall(self, before: np.ndarray, after: np.ndarray, level: float) -> Bounded:
        """Returns the share of the pairs for which something holds `before`, less the share `after`."""
        size = effective_sizes(np.zeros(len(self), int), self.control.units, 1)[0] if len(self) else np.array(0.0)
        lost = np.array((before & ~after).sum() / max(len(self), 1))
        gained = np.array((after & ~before).sum() / max(len(self), 1))
        return Bounded.share(lost, size, level) - Bounded.share(gained, size, level)

    def gap(self) -> Gap:
        loss = self.loss(LEVEL / 2)
        return Gap(
            images=len(self),
            before=float(self.control.right.mean()),
            after=float(self.right_when_edited.mean()),
            size=float(loss.value),
            interval=np.clip([loss.low, loss.high], -1, 1).tolist(),
        )

    def to_follow_up(self, both_ways: bool) -> list[int]:
        """Returns the classes for which a large effect is not ruled out. Of many, those that lost most."""
        undecided = {label: part for label, part in self.by_class().items() if _may_be_large(part, both_ways)}
        if not self.has_many_classes:
            return list(undecided)
        losses = {label: part.gap().size for label, part in undecided.items()}
        sizes = {label: abs(loss) if both_ways else loss for label, loss in losses.items()}
        return sorted((label for label in sizes if sizes[label] > 0), key=sizes.__getitem__, reverse=True)[:FOLLOWED_UP]

    @property
    def has_many_classes(self) -> bool:
        return len(self.control.classes) > MANY_CLASSES

    def favoured_class(self) -> int:
        """Returns the class that the edit draws most answers to."""
        classes = len(self.control.classes)
        drawn = np.bincount(self.edited, minlength=classes) - np.bincount(self.control.predicted, minlength=classes)
        return int(drawn.argmax())


def against_a_control(
    pairs: Paired, num_tests: int, follow_up: Paired | None = None, clears_each: bool = True
) -> Verdict:
    """Returns the verdict where both versions had the same kind of edit, so that any gap is the cue's.

    The `follow_up` is that part of the pairs which was added for the classes that had lost most. Unless it
    `clears_each` class, a large effect need only be ruled out for all together, and be seen in none.
    """
    together = [pairs, follow_up] if follow_up else [pairs]
    by_class = list(pairs.by_class().values())
    level = LEVEL / num_tests / LOOKS / 2  # Half for the classes together, and half for them apart.
    if any(part.loss(level / len(parts)).low > FLOOR for parts in (together, by_class) for part in parts):
        return "shortcut"
    seen_in_none = all(part.loss(LEVEL).value < LARGE for part in by_class)
    if not clears_each and seen_in_none and not _may_be_large(pairs, both_ways=False) and beats_chance(pairs.control):
        return "none_found"
    return _without_a_large_effect(pairs, both_ways=False, follow_up=follow_up)


def between_levels(pairs: Paired, num_tests: int, had_cue: np.ndarray | None = None) -> Verdict:
    """Returns the verdict where the cue is low in the control and high in the edited version.

    The images that `had_cue` already were left alone, so what it costs them shows only in their errors.
    """
    labels = np.unique(pairs.labels).tolist()
    comparisons = 4 * len(labels) if len(labels) > 2 else 2
    level = LEVEL / num_tests / comparisons
    low_to_high = pairs
    high_to_low = pairs.swap_sides()
    for direction, unchanged in ((low_to_high, had_cue), (high_to_low, None)):
        for label in labels:
            if _loses_alone(direction, label, level, unchanged) or _draws_mistakes(direction, label, level):
                return "shortcut"
    if any(direction.loss(LEVEL / num_tests / 2).low > FLOOR for direction in (low_to_high, high_to_low)):
        return "harder"
    return _without_a_large_effect(pairs, both_ways=True)


def _loses_alone(pairs: Paired, label: int, level: float, had_cue: np.ndarray | None) -> bool:
    """Tells whether the class loses clearly more than the others do."""
    in_class = pairs.labels == label
    loss = pairs[in_class].loss(level)
    others_loss = pairs[~in_class].loss(level)
    shared = float(others_loss.value)
    if had_cue is not None and (~in_class).any():
        shared += float(np.mean((had_cue & ~pairs.right_when_edited)[~in_class]))
    return bool(effect_size(loss, others_loss).low > FLOOR and loss.value > LEAST_UNEVEN * shared)


def _draws_mistakes(pairs: Paired, label: int, level: float) -> bool:
    """Tells whether most of the other classes' new mistakes go to this one, among enough classes for that to be odd."""
    classes = len(pairs.control.classes)
    if classes <= 3:
        return False
    others = pairs[pairs.labels != label]
    rise = others.fall(others.edited == label, others.control.predicted == label, level)
    least_share = max(0.5, LEAST_UNEVEN / (classes - 1))
    return bool(rise.low > FLOOR and rise.value > least_share * others.loss(level).value)


def _without_a_large_effect(pairs: Paired, both_ways: bool, follow_up: Paired | None = None) -> Verdict:
    """Returns `none_found` only if the data rules out a large effect on every class, or on many classes together."""
    if pairs.has_many_classes:
        parts = [pairs, *(part for part in pairs.by_class().values() if len(part) >= LEAST_TO_CLEAR)]
        if follow_up and follow_up.gap().interval[0] > 0:
            parts.append(follow_up)
    else:
        parts = [pairs[pairs.labels == label] for label in range(len(pairs.control.classes))]
    if any(_may_be_large(part, both_ways) for part in parts):
        return "inconclusive"
    return "none_found" if beats_chance(pairs.control) else "inconclusive"


def _may_be_large(pairs: Paired, both_ways: bool) -> bool:
    """Needs no correction: to clear a model wrongly, the very limit that concerns its large effect must err."""
    loss = pairs.loss(LEVEL)
    return bool(loss.high >= LARGE or (both_ways and loss.low <= -LARGE))
