"""Slices are parts of a class on which a model does worse. They are found from features, without any attribute.

A slice is one side of a plane, which stands across the direction in which the class's failures lie.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy import stats

from vitspur.stats.heads import Sample, Standardiser
from vitspur.stats.scored import margins

FOLDS = 5
LEAST_IN_CLASS = 20  # validation images
LEAST_ON_A_SIDE = 3
STANDARD_ERRORS = 2  # that a gap must exceed
# Two slices are one if this share of the images in either is in both.
SAME = 0.7
# From the margins, how much each image counts as a failure. The first suits a common cause, the second a rare one.
FAILURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "low margins": lambda margin: -margin,
    "errors": lambda margin: (margin < 0).astype(float),
}


@dataclasses.dataclass(frozen=True)
class Plane:
    direction: np.ndarray
    threshold: float

    def beyond(self, features: np.ndarray) -> np.ndarray:
        """Returns the depth into the slice, in standard deviations of the class. It is negative outside."""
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
    """Returns the slices, worst first. The attributes of `val` are not read."""
    val = val.without_attributes()
    margin = margins(logits)
    folds = val.folds(FOLDS, np.random.default_rng(seed))
    slices = []
    for label in np.flatnonzero(np.bincount(val.labels) >= LEAST_IN_CLASS).tolist():
        distinct: list[Slice] = []
        proposals = _proposals(val, margin[:, label].astype(np.float64), label, standardise, folds)
        for proposal in _worst_first(proposals):
            if not any(_same(proposal.held_out, kept.held_out) for kept in distinct):
                distinct.append(proposal)
        slices += distinct
    return _worst_first(slices)


def fisher_p_value(right: np.ndarray, inside: np.ndarray) -> float:
    """Returns the one-sided p-value of Fisher's exact test that the slice has more errors than the rest."""
    return float(stats.hypergeom.sf((~right & inside).sum() - 1, len(right), (~right).sum(), inside.sum()))


def _worst_first(slices: Iterable[Slice]) -> list[Slice]:
    return sorted(slices, key=lambda part: -part.margin_gap)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first & second).sum() >= SAME * (first | second).sum())


def _proposals(
    val: Sample, margin: np.ndarray, label: int, standardise: Standardiser, folds: list[np.ndarray]
) -> Iterator[Slice]:
    own = val.labels == label
    for name, failure in FAILURES.items():
        failures = failure(margin)
        inside = np.zeros(len(val), bool)
        for fold in folds:
            if other := _plane(val, failures, ~fold, label, standardise):
                inside[fold & own] = other.beyond(val.features[fold & own]) > 0
        plane = _plane(val, failures, np.ones(len(val), bool), label, standardise)
        inside = inside[own]
        if not plane or min(inside.sum(), (~inside).sum()) < LEAST_ON_A_SIDE:
            continue
        gap = margin[own][~inside].mean() - margin[own][inside].mean()
        if gap > STANDARD_ERRORS * margin[own].std() * np.sqrt(1 / inside.sum() + 1 / (~inside).sum()):
            yield Slice(label, name, plane, inside, float(gap))


def _plane(val: Sample, failures: np.ndarray, used: np.ndarray, label: int, standardise: Standardiser) -> Plane | None:
    """Fits a slice's plane on the rows that are `used`. Returns None if nothing tells the class's images apart.

    The other classes get half of the total weight, since a shortcut moves this class's margin within them too.
    """
    own = used & (val.labels == label)
    ranks = np.zeros(len(val))
    ranks[used] = _ranks_within_classes(failures[used], val.labels[used])
    weights = ranks / np.where(own, own.sum(), max(1, used.sum() - own.sum()))
    direction = weights.astype(val.features.dtype) @ val.features / standardise.scale**2
    along = val.features[own] @ direction
    spread = along.std()
    if not spread > 0:
        return None
    return Plane(direction / spread, _cut(along / spread))


def _ranks_within_classes(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns ranks between -0.5 and 0.5, for all classes in one go, as there may be thousands."""
    sizes = np.bincount(labels)
    order = np.unique(values, return_inverse=True)[1]
    ranks = stats.rankdata(labels.astype(np.int64) * len(values) + order) - (np.cumsum(sizes) - sizes)[labels]
    return np.asarray(ranks / (sizes[labels] + 1) - 0.5)


def _cut(values: np.ndarray) -> float:
    """Returns Otsu's threshold, at which the two sides' means are furthest apart for their sizes."""
    ranked = np.sort(values)
    below = np.arange(1, len(values))
    place = (np.cumsum(ranked - ranked.mean())[:-1] ** 2 / (below * below[::-1])).argmax()
    return float(ranked[place : place + 2].mean())
