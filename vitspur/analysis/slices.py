"""Parts of a class on which a model does worse, found from its features without any attribute.

A slice is one side of a plane, which stands across the direction in which the class's failures lie.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats

from vitspur.analysis.heads import Sample, Standardiser

FOLDS = 5
LEAST_IN_CLASS = 20  # validation images
LEAST_ON_A_SIDE = 3
STANDARD_ERRORS = 2  # that a gap must exceed
# Two slices are one if this share of the images in either is in both.
SAME = 0.7
# From the margins, how much each image counts as a failure. The first suits a common cause, the second a rare one.
FAILURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "low margins": lambda margins: -margins,
    "errors": lambda margins: (margins < 0).astype(float),
}


@dataclasses.dataclass(frozen=True)
class Plane:
    direction: np.ndarray
    threshold: float

    def beyond(self, features: np.ndarray) -> np.ndarray:
        """Positive within the slice, in standard deviations of the class along the direction."""
        return np.asarray(features @ self.direction - self.threshold)


@dataclasses.dataclass(frozen=True)
class Slice:
    label: int
    found_by: str
    plane: Plane
    # For each of the class's validation images, by a plane that was found without it.
    held_out: np.ndarray
    margin_gap: float  # the rest's mean margin minus the slice's, by `held_out`


def discover(val: Sample, logits: np.ndarray, standardise: Standardiser, seed: int) -> list[Slice]:
    """The worst first. The attributes of `val` are not read."""
    val, found = val.without_attributes(), list[Slice]()
    for label in np.flatnonzero(np.bincount(val.labels) >= LEAST_IN_CLASS).tolist():
        proposed, kept = _proposals(val, margins(logits, label), label, standardise, seed), list[Slice]()
        for one in sorted(proposed, key=lambda one: -one.margin_gap):
            if not any(_same(one.held_out, other.held_out) for other in kept):
                kept.append(one)
        found += kept
    return sorted(found, key=lambda one: -one.margin_gap)


def margins(logits: np.ndarray, label: int) -> np.ndarray:
    """The logit of `label` over the best other's. For an image of that class, an error is negative."""
    return np.asarray(logits[:, label] - np.delete(logits, label, axis=1).max(axis=1), np.float64)


def chance_of_gap(right: np.ndarray, inside: np.ndarray) -> float:
    """That so many of the errors would fall in the slice if it were no worse: Fisher's exact test, one-sided."""
    return float(stats.hypergeom.sf((~right & inside).sum() - 1, len(right), (~right).sum(), inside.sum()))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first & second).sum() >= SAME * (first | second).sum())


def _proposals(val: Sample, margin: np.ndarray, label: int, standardise: Standardiser, seed: int) -> Iterator[Slice]:
    folds, own = val.folds(FOLDS, np.random.default_rng(seed)), val.labels == label
    for name, failure in FAILURES.items():
        failures, inside = failure(margin), np.zeros(len(val), bool)
        for fold in folds:
            if other := _plane(val, failures, ~fold, label, standardise):
                inside[fold & own] = other.beyond(val.features[fold & own]) > 0
        plane, inside = _plane(val, failures, np.ones(len(val), bool), label, standardise), inside[own]
        if not plane or min(inside.sum(), (~inside).sum()) < LEAST_ON_A_SIDE:
            continue
        gap = margin[own][~inside].mean() - margin[own][inside].mean()
        if gap > STANDARD_ERRORS * margin[own].std() * np.sqrt(1 / inside.sum() + 1 / (~inside).sum()):
            yield Slice(label, name, plane, inside, float(gap))


def _plane(val: Sample, failures: np.ndarray, used: np.ndarray, label: int, standardise: Standardiser) -> Plane | None:
    """From the rows that are `used`. None if nothing tells the class's images apart.

    The other classes have half the say: a shortcut moves this class's margin within them too, and a hard kind does not.
    """
    own, sizes = used & (val.labels == label), np.bincount(val.labels[used])
    ranks = np.zeros(len(val))
    for members in np.split(np.flatnonzero(used)[np.argsort(val.labels[used], kind="stable")], np.cumsum(sizes)[:-1]):
        ranks[members] = stats.rankdata(failures[members]) / (len(members) + 1) - 0.5
    weights = ranks / np.where(own, own.sum(), max(1, used.sum() - own.sum()))
    direction = weights.astype(val.features.dtype) @ val.features / standardise.scale**2
    along = val.features[own] @ direction
    if not (spread := along.std()) > 0:
        return None
    return Plane(direction / spread, _cut(along / spread))


def _cut(values: np.ndarray) -> float:
    """Otsu's: where the two sides' means are furthest apart for their sizes."""
    ranked, below = np.sort(values), np.arange(1, len(values))
    place = (np.cumsum(ranked - ranked.mean())[:-1] ** 2 / (below * below[::-1])).argmax()
    return float(ranked[place : place + 2].mean())
