"""A paired bootstrap tells how much of the gap between two models is noise."""

from typing import NamedTuple

import numpy as np

DRAWS = 4000


class Difference(NamedTuple):
    value: float
    low: float
    high: float


def paired_difference(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> dict[str, Difference]:
    """Returns first minus second, in average and worst-group accuracy, with 95% percentile intervals.

    Each model is (images, seeds), true where that run was right; `groups` has each image's group.
    A draw resamples the images of each group, the same ones for both models, and each model's seeds.
    """
    rng = np.random.default_rng(0)
    right = np.hstack([first, second])
    # Row 0 is the sample itself.
    total = np.zeros((1 + DRAWS, right.shape[1]))
    worst = np.ones((1 + DRAWS, right.shape[1]))
    order = np.argsort(groups, kind="stable")
    for members in np.split(right[order], np.unique(groups[order], return_index=True)[1][1:]):
        # Images on which every run did the same are interchangeable, so it is enough to draw their counts.
        patterns, counts = np.unique(members, axis=0, return_counts=True)
        correct = np.vstack([counts, rng.multinomial(len(members), counts / len(members), DRAWS)]) @ patterns
        total = total + correct
        worst = np.minimum(worst, correct / len(members))

    def seed_weights(count: int) -> np.ndarray:
        return np.vstack([np.ones(count), rng.multinomial(count, np.full(count, 1 / count), DRAWS)]) / count

    weights = np.hstack([seed_weights(first.shape[1]), -seed_weights(second.shape[1])])
    gaps = {"average": (total / len(right) * weights).sum(axis=1), "worst_group": (worst * weights).sum(axis=1)}
    # Rounding, since a gap of 1e-17 must not count as one that excludes 0.
    return {
        name: Difference(*(np.round([gap[0], *np.quantile(gap[1:], [0.025, 0.975])], 12) + 0.0).tolist())
        for name, gap in gaps.items()
    }
