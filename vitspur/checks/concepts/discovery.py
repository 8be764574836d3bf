"""A concept is a cluster of patch tokens: one kind of thing, wherever in an image it lies."""

import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import ndimage

from vitspur.annotators.tokens import Patches, unit_length
from vitspur.stats.screening import within_classes

CLUSTERS = 96
MOST_CLUSTERS = 256  # Each class adds one, as its objects take up some.
CLUSTERED_PATCHES = 24_000
PEAK = 4  # patches, whose mean similarity is a concept's presence in an image
# As shares of a cluster's usual similarity. An image between the two neither has the concept nor lacks it.
PRESENT = 0.9
EDGE = 0.6
# Two clusters are one thing if they look alike, and come and go together within the classes.
SAME_LOOK = 0.4
SAME_IMAGES = 0.7


@dataclasses.dataclass(frozen=True)
class Concepts:
    position_means: np.ndarray  # (patches, width)
    centres: np.ndarray  # (clusters, width), each divided by the usual similarity of its members
    members: Sequence[Sequence[int]]  # each concept's clusters

    def only(self, concepts: Sequence[int]) -> Self:
        return dataclasses.replace(self, members=[self.members[concept] for concept in concepts])

    def after(self, known: Sequence[np.ndarray]) -> Self:
        """Returns these concepts after others, each of which is given by its centres."""
        ends = np.cumsum([len(self.centres), *map(len, known)]).tolist()
        members = [list(range(start, end)) for start, end in itertools.pairwise(ends)]
        centres = np.concatenate([self.centres, *known])
        return dataclasses.replace(self, centres=centres, members=[*members, *self.members])

    def map(self, patches: Patches, row: int) -> np.ndarray:
        """Returns one image's (concepts, patches), where 1 is a usual patch of the concept."""
        centred = _centred(patches.tokens(row), self.position_means)
        starts = np.cumsum([0, *map(len, self.members)])[:-1]
        return np.maximum.reduceat(self.centres[np.concatenate(self.members)] @ centred.T, starts)

    def presence(self, patches: Patches) -> np.ndarray:
        """Returns (images, concepts)."""
        return np.stack([presence(self.map(patches, row)) for row in range(len(patches))])


def presence(maps: np.ndarray) -> np.ndarray:
    return np.asarray(np.partition(maps, -PEAK)[..., -PEAK:].mean(axis=-1, dtype=np.float32))


def region(values: np.ndarray) -> np.ndarray:
    """Returns where one image has a concept, from its map: the clear patches, and the fainter ones that they touch."""
    grid = round(len(values) ** 0.5)
    square = values.reshape(grid, grid)
    inside = ndimage.binary_propagation(square > PRESENT, np.ones((3, 3)), square > EDGE)
    return np.asarray(inside | (ndimage.uniform_filter(inside.astype(np.float32), 3) > 0.6))  # Small gaps close.


def discover(patches: Patches, labels: np.ndarray) -> Concepts:
    from sklearn.cluster import KMeans  # A second to import, which other runs should not pay.
    from sklearn.exceptions import ConvergenceWarning

    rows = range(len(patches))
    means = functools.reduce(np.add, map(patches.tokens, rows)) / len(patches)
    rng = np.random.default_rng(0)
    each = min(math.ceil(CLUSTERED_PATCHES / len(patches)), len(means) // 2)
    tokens = np.concatenate([_drawn(_centred(patches.tokens(row), means), each, rng) for row in rows])
    count = min(CLUSTERS + len(np.unique(labels)), MOST_CLUSTERS)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Plain images have few kinds of patch.
        clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit_predict(tokens)

    by_cluster = [tokens[clusters == cluster] for cluster in np.unique(clusters)]
    centres = unit_length(np.stack([members.mean(axis=0) for members in by_cluster]))
    usual = np.array([np.median(members @ centre) for members, centre in zip(by_cluster, centres, strict=True)])
    apart = Concepts(means, centres / usual.clip(0.1)[:, None], [[cluster] for cluster in range(len(centres))])
    return dataclasses.replace(apart, members=_merged(centres, within_classes(apart.presence(patches), labels)))


def _centred(tokens: np.ndarray, position_means: np.ndarray) -> np.ndarray:
    """A token also says where it is, and what the whole image shows. Both are taken off."""
    tokens = tokens - position_means
    return unit_length(tokens - tokens.mean(axis=0))


def _drawn(tokens: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws each thing in an image about as often, so that a small mark is not lost beside the sky."""
    alike = (tokens @ tokens.T > SAME_LOOK).sum(axis=1).clip(PEAK)
    return tokens[rng.choice(len(tokens), count, p=(1 / alike) / (1 / alike).sum())]


def _merged(centres: np.ndarray, ranks: np.ndarray) -> list[list[int]]:
    """Links by the mean over two groups, so that a chain of neighbours does not become one concept."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    if len(centres) < 2:
        return [[0]]
    together = unit_length(ranks.T) @ unit_length(ranks.T).T
    likeness = np.minimum(centres @ centres.T / SAME_LOOK, together / SAME_IMAGES).clip(-1, 2)
    tree = hierarchy.linkage(squareform(2 - likeness, checks=False), "average")
    groups = hierarchy.fcluster(tree, 1, "distance")
    return [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]
