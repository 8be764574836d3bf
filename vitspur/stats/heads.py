"""Linear heads are fitted on samples of standardised features."""

import dataclasses
import logging
from typing import NamedTuple, Self

import numpy as np

log = logging.getLogger(__name__)

# Of the mean deviation. A feature that hardly varies in training must not be blown up where it does vary.
LEAST_SCALE = 0.01


class Head(NamedTuple):
    kernel: np.ndarray  # (features, classes)
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.kernel + self.bias)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.logits(features).argmax(axis=-1))

    def with_two_outputs(self) -> "Head":
        """Puts a logit of 0 before a binary model's only one, so that the softmax of both is its sigmoid."""
        if len(self.bias) > 1:
            return self
        return Head(*(np.concatenate([np.zeros_like(part), part], axis=-1) for part in self))


class Standardiser(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        scale = features.std(axis=0)
        return cls(features.mean(axis=0, dtype=np.float64), np.maximum(scale, LEAST_SCALE * scale.mean() or 1))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((features - self.mean.astype(features.dtype)) / self.scale)

    def folded(self, head: Head) -> Head:
        """Turns a head for standardised features into one for the network's own."""
        kernel = (head.kernel / self.scale[:, None]).astype(np.float32)
        return Head(kernel, (head.bias - self.mean @ kernel).astype(np.float32))


@dataclasses.dataclass(frozen=True)
class Sample:
    features: np.ndarray
    labels: np.ndarray
    attributes: np.ndarray
    units: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        units = None if self.units is None else self.units[rows]
        return type(self)(self.features[rows], self.labels[rows], self.attributes[rows], units)

    def __add__(self, other: Self) -> Self:
        """Returns both samples as one. No unit of the first is taken to be one of the second's."""
        if not (len(self) and len(other)):
            return self if len(self) else other
        units = None
        if self.units is not None or other.units is not None:
            first, second = (
                np.arange(len(sample)) if sample.units is None else sample.units for sample in (self, other)
            )
            units = np.concatenate([first, second + first.max() + 1])
        pairs = (self.features, other.features), (self.labels, other.labels), (self.attributes, other.attributes)
        features, labels, attributes = map(np.concatenate, pairs)
        return type(self)(features, labels, attributes, units)

    @property
    def groups(self) -> np.ndarray:
        """Returns each example's group, numbered from 0 class by class, without the empty groups."""
        return np.unique(self.labels * (self.attributes.max() + 1) + self.attributes, return_inverse=True)[1]

    def without_attributes(self) -> Self:
        return dataclasses.replace(self, attributes=np.zeros_like(self.labels))

    def folds(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Returns masks, none of them empty. Examples, or whole units, are dealt out by group."""
        if self.units is not None:
            by_rarity = np.argsort(np.bincount(self.groups)[self.groups], kind="stable")
            _, firsts = np.unique(self.units[by_rarity], return_index=True)
            one_each = dataclasses.replace(self[by_rarity[firsts]], units=None)
            folds = [fold[np.unique(self.units, return_inverse=True)[1]] for fold in one_each.folds(count, rng)]
            if all(set(self.labels[~fold]) == set(self.labels) for fold in folds):
                return folds
            log.warning("A class has too few units for folds that keep them whole, so these folds part them.")
        dealt = np.lexsort((rng.random(len(self)), self.groups)).argsort() % count
        return [dealt == fold for fold in range(min(count, len(self)))]


def selection_score(right: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Returns the worst group's accuracy, by which a head is chosen, and the groups' mean, which breaks ties."""
    sizes = np.bincount(groups)
    accuracies = np.bincount(groups, right)[sizes > 0] / sizes[sizes > 0]
    return float(accuracies.min()), float(accuracies.mean())
