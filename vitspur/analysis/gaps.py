"""An intervention gives two answers for each image. These tests turn the difference into a verdict."""

import dataclasses
from typing import Any, Self

import numpy as np

from vitspur.analysis import verdict
from vitspur.analysis.intervals import Bounded, effective_sizes
from vitspur.analysis.scored import Scored
from vitspur.analysis.shift import LARGE, LEVEL, effect_size

# An edit is never perfect: a mask leaves a little of the donor's object behind. A shortcut must clearly exceed this.
FLOOR = 0.05
# A class's loss is its own only if it is this many times the other classes'.
LEAST_UNEVEN = 2


@dataclasses.dataclass(frozen=True)
class Paired:
    control: Scored
    moved: np.ndarray  # the answers after the intervention

    def __len__(self) -> int:
        return len(self.moved)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.control[rows], self.moved[rows])

    @property
    def labels(self) -> np.ndarray:
        return self.control.labels

    @property
    def still_right(self) -> np.ndarray:
        return np.asarray(self.moved == self.labels)

    def turned(self, where: np.ndarray | bool = True) -> Self:
        """Returns the pairs with the two answers exchanged `where` asked."""
        before, after = self.control.predicted, self.moved
        control = dataclasses.replace(self.control, predicted=np.where(where, after, before), logits=None)
        return type(self)(control, np.where(where, before, after))

    def loss(self, level: float) -> Bounded:
        """Returns the accuracy that is lost. Each limit is wrong with a chance of about `level`."""
        return self.fall(self.control.right, self.still_right, level)

    def fall(self, before: np.ndarray, after: np.ndarray, level: float) -> Bounded:
        size = effective_sizes(np.zeros(len(self), int), self.control.units, 1)[0] if len(self) else np.array(0.0)
        lost, gained = (np.array(one.sum() / max(len(self), 1)) for one in (before & ~after, after & ~before))
        return Bounded.share(lost, size, level) - Bounded.share(gained, size, level)

    def figures(self, control: str = "control", moved: str = "moved") -> dict[str, Any]:
        loss = self.loss(LEVEL / 2)
        return {
            "count": len(self),
            control: float(self.control.right.mean()) if len(self) else None,
            moved: float(self.still_right.mean()) if len(self) else None,
            "gap": float(loss.value),
            "interval": np.clip([loss.low, loss.high], -1, 1).tolist(),
        }

    def by_class(self) -> dict[int, Self]:
        return {int(label): self[self.labels == label] for label in np.unique(self.labels)}


def against_a_control(pairs: Paired, tried: int) -> str:
    """Returns the verdict where both versions had the same edit, so that any gap is the cue's."""
    parts = [pairs, *pairs.by_class().values()]
    if any(part.loss(LEVEL / tried / len(parts)).low > FLOOR for part in parts):
        return "shortcut"
    return _cleared_or_not(pairs, both_ways=False)


def between_levels(pairs: Paired, tried: int, had_it: np.ndarray | None = None) -> tuple[str, int]:
    """Returns the verdict where the cue is low in the control and high after, and the class that high favours most.

    The images that `had_it` already were left alone, so what the cue costs them shows only in their errors.
    """
    classes, count = pairs.by_class(), len(pairs.control.classes)
    level = LEVEL / tried / (4 * len(classes) if len(classes) > 2 else 2)
    drawn = np.bincount(pairs.moved, minlength=count) - np.bincount(pairs.control.predicted, minlength=count)
    for one in (pairs, pairs.turned()):
        unseen = had_it if one is pairs else None
        if any(_shifts(one, one.labels == label, level, unseen) or _draws(one, label, level) for label in classes):
            return "shortcut", int(drawn.argmax())
    if any(one.loss(LEVEL / tried / 2).low > FLOOR for one in (pairs, pairs.turned())):
        return "harder", int(drawn.argmax())
    return _cleared_or_not(pairs, both_ways=True), int(drawn.argmax())


def _shifts(pairs: Paired, own: np.ndarray, level: float, had_it: np.ndarray | None) -> bool:
    loss, others = pairs[own].loss(level), pairs[~own].loss(level)
    shared = float(others.value)
    if had_it is not None and (~own).any():
        shared += float(np.mean((had_it & ~pairs.still_right)[~own]))
    return bool(effect_size(loss, others).low > FLOOR and loss.value > LEAST_UNEVEN * shared)


def _draws(pairs: Paired, label: int, level: float) -> bool:
    """Tells whether most of the other classes' new mistakes go to this one, among enough classes for that to be odd."""
    others = pairs[pairs.labels != label]
    rise = others.fall(others.moved == label, others.control.predicted == label, level)
    share = max(0.5, LEAST_UNEVEN / max(len(pairs.control.classes) - 1, 1))
    return bool(len(pairs.control.classes) > 3 and rise.low > FLOOR and rise.value > share * others.loss(level).value)


def _cleared_or_not(pairs: Paired, both_ways: bool) -> str:
    losses = [pairs[pairs.labels == label].loss(LEVEL / 2) for label in range(len(pairs.control.classes))]
    small = all(loss.high < LARGE and (not both_ways or loss.low > -LARGE) for loss in losses)
    return "none_found" if small and verdict.beats_chance(pairs.control) else "inconclusive"
