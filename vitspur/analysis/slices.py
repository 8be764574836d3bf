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
        rows, kept = val.labels == label, list[Slice]()
        proposed = _proposals(val[rows], margins(logits[rows], label), standardise, seed)
        for one in sorted(proposed, key=lambda one: -one.margin_gap):
            if not any(_same(one.held_out, other.held_out) for other in kept):
                kept.append(one)
        found += kept
    return sorted(found, key=lambda one: -one.margin_gap)


def margins(logits: np.ndarray, label: int) -> np.ndarray:
    """The right class's logit over the best other's: negative for an error."""
    return np.asarray(logits[:, label] - np.delete(logits, label, axis=1).max(axis=1), np.float64)


def chance_of_gap(right: np.ndarray, inside: np.ndarray) -> float:
    """That so many of the errors would fall in the slice if it were no worse: Fisher's exact test, one-sided."""
    return float(stats.hypergeom.sf((~right & inside).sum() - 1, len(right), (~right).sum(), inside.sum()))


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first & second).sum() >= SAME * (first | second).sum())


def _proposals(members: Sample, margin: np.ndarray, standardise: Standardiser, seed: int) -> Iterator[Slice]:
    folds = members.folds(FOLDS, np.random.default_rng(seed))
    for name, failure in FAILURES.items():
        failures, inside = failure(margin), np.zeros(len(members), bool)
        for fold in folds:
            if other := _plane(members.features[~fold], failures[~fold], standardise):
                inside[fold] = other.beyond(members.features[fold]) > 0
        plane = _plane(members.features, failures, standardise)
        if not plane or min(inside.sum(), (~inside).sum()) < LEAST_ON_A_SIDE:
            continue
        if (gap := margin[~inside].mean() - margin[inside].mean()) > 0:
            yield Slice(int(members.labels[0]), name, plane, inside, float(gap))


def _plane(features: np.ndarray, failures: np.ndarray, standardise: Standardiser) -> Plane | None:
    """None if nothing tells the images apart."""
    direction = (failures - failures.mean()) @ standardise(features) / standardise.scale
    along = features @ direction
    if not (spread := along.std()) > 0:
        return None
    return Plane(direction / spread, _cut(along / spread))


def _cut(values: np.ndarray) -> float:
    """Otsu's: where the two sides' means are furthest apart for their sizes."""
    ranked, below = np.sort(values), np.arange(1, len(values))
    place = (np.cumsum(ranked - ranked.mean())[:-1] ** 2 / (below * below[::-1])).argmax()
    return float(ranked[place : place + 2].mean())
