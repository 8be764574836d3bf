"""Heads are compared on the same held-out groups, and a new one must be clearly better than the one it replaces."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NotRequired, Self, TypedDict

import numpy as np
from scipy.special import ndtr

from vitspur.stats.scored import margins

DRAWS = 4000
LEVEL = 0.05
TRAINED = "trained"


class HeadRecord(TypedDict):
    groups: dict[str, float]
    worst_group: float
    ordinary: float  # the accuracy on unedited images
    gain: float
    interval: list[float]
    worse_on_val: NotRequired[bool]  # than the trained head itself, where a stand-in is compared elsewhere


@dataclasses.dataclass(frozen=True)
class Judge:
    """Holds groups of rows, which may overlap, by name."""

    groups: Mapping[str, np.ndarray]
    units: np.ndarray | None
    # Of each row of some groups. Where there are such groups, the gain goes by them and by the `edited` ones alone.
    weights: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    edited: Collection[str] = ()

    @property
    def smallest(self) -> int:
        return min(map(len, self.groups.values()))

    def among(self, rows: np.ndarray) -> Self:
        """Returns the groups that the gain goes by, with only these rows."""
        groups = {name: self.groups[name][rows[self.groups[name]]] for name in self._scored}
        weights = {name: weights[rows[self.groups[name]]] for name, weights in self.weights.items()}
        return dataclasses.replace(self, groups=groups, weights=weights)

    def accuracies(self, right: np.ndarray) -> dict[str, float]:
        return {
            name: float(np.average(right[rows], weights=self.weights.get(name))) for name, rows in self.groups.items()
        }

    def gain(self, before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
        """Returns the rise in the score and its 90% interval, from two heads' margins for each row's own class."""
        rng = np.random.default_rng(0)
        means = []
        drawn = []
        for name, *both in zip(self._scored, self._smoothed(before), self._smoothed(after), strict=True):
            size = self._effective_size(name)
            weights = self.weights.get(name)
            mean = np.average(both, axis=1, weights=weights)
            # Student's t for the pair of means. One unit alone could be anything.
            spread = np.cov(both, aweights=weights) if size > 1 else np.eye(2) / 4
            freedom = max(size - 1, 1)
            errors = rng.multivariate_normal([0, 0], spread / size, DRAWS)
            means.append(mean)
            drawn.append(mean + errors / np.sqrt(rng.chisquare(freedom, (DRAWS, 1)) / freedom))
        old, new = _score(np.clip(drawn, 0, 1)).T
        low, high = np.quantile(new - old, [LEVEL, 1 - LEVEL]).tolist()
        return float(np.diff(_score(np.array(means)))[0]), low, high

    @property
    def _scored(self) -> list[str]:
        """Each cue's own groups are still skewed in the other cues, so their mean would reward using those."""
        return [name for name in self.groups if not self.weights or name in self.weights or name in self.edited]

    def _effective_size(self, name: str) -> float:
        """Returns what a group is worth in independent images of equal weight (Kish)."""
        rows = self.groups[name]
        units = np.arange(len(rows)) if self.units is None else self.units[rows]
        by_unit = np.bincount(units, self.weights.get(name))
        return float(by_unit.sum() ** 2 / (by_unit**2).sum())

    def _smoothed(self, own_margins: np.ndarray) -> list[np.ndarray]:
        """Returns each group's rights and wrongs, with a close call counting in part (Glick 1978).

        Counts alone can tell nothing from a dozen counter-examples. The width is Silverman's, so it fades with size.
        """
        groups = [own_margins[self.groups[name]] for name in self._scored]
        spread = np.sqrt(np.mean([group.var() for group in groups])) or 1e-9
        return [ndtr(group / (spread * len(group) ** -0.2)) for group in groups]


def compare(
    judge: Judge, labels: np.ndarray, ordinary: np.ndarray, held_out: Mapping[str, np.ndarray]
) -> dict[str, HeadRecord]:
    """Returns each head's figures from its held-out logits. The trained head is among them."""
    own_class = (np.arange(len(labels)), labels)
    before = margins(held_out[TRAINED])[own_class]
    records = {}
    for name, logits in held_out.items():
        right = logits.argmax(axis=1) == labels
        groups = judge.accuracies(right)
        gain, low, high = judge.gain(before, margins(logits)[own_class])
        records[name] = HeadRecord(
            groups=groups,
            worst_group=min(groups.values()),
            ordinary=float(right[ordinary].mean()),
            gain=gain,
            interval=[low, high],
        )
    return records


def choose(heads: Mapping[str, HeadRecord], has_evidence: bool) -> tuple[str | None, str]:
    """Returns the head with the largest gain of those that are clearly better, or else None; and the reason."""
    if not has_evidence or len(heads) < 2:
        return None, "No cue is flagged, so there is nothing to choose on: the classes alone can mislead."
    no_worse = {
        name: head
        for name, head in heads.items()
        if head["worst_group"] >= heads[TRAINED]["worst_group"] and not head.get("worse_on_val")
    }
    clearly_better = [name for name, head in no_worse.items() if name != TRAINED and head["interval"][0] > 0]
    if not clearly_better:
        return None, "No head's gain is clear of the noise."
    best = max(clearly_better, key=lambda name: heads[name]["gain"])
    return best, "Its gain is the largest that is clear of the noise."


def _score(accuracies: np.ndarray) -> np.ndarray:
    """Returns the midpoint of the worst group and the groups' mean. A small worst group alone is mostly noise."""
    return np.asarray((accuracies.min(axis=0) + accuracies.mean(axis=0)) / 2)
