"""Two models that answered the same images are compared by a paired bootstrap over the units."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from vitspur.stats.bootstrap import Difference

DRAWS = 2000
AT_ONCE = 50


def compare(
    right: np.ndarray, labels: np.ndarray, groupings: Mapping[str, np.ndarray], units: np.ndarray | None
) -> dict[str, tuple[float, float, Difference]]:
    """Returns both models' figures, and the second less the first with its 95% interval.

    `right` is (2, images). The figures are `average`, `balanced_accuracy`, and the worst group of each grouping.
    A draw gives each unit a random weight (Rubin's Bayesian bootstrap), under which no small group ever vanishes.
    """
    units = np.arange(len(labels)) if units is None else units
    partitions = {"average": np.zeros_like(labels), "balanced_accuracy": labels, **groupings}
    tallies = {
        name: [
            sparse.csr_array((marks.astype(float), (np.unique(cells, return_inverse=True)[1], units)))
            for marks in (np.ones(len(labels)), *right)
        ]
        for name, cells in partitions.items()
    }
    rng = np.random.default_rng(0)
    figures = {name: list[np.ndarray]() for name in partitions}
    for part in range(1 + DRAWS // AT_ONCE):  # The first is the sample itself.
        weights = rng.standard_exponential((units.max() + 1, AT_ONCE)) if part else np.ones((units.max() + 1, 1))
        for name, (images, *correct) in tallies.items():
            accuracies = np.stack([tally @ weights for tally in correct]) / (images @ weights)
            figures[name].append(accuracies.min(axis=1) if name in groupings else accuracies.mean(axis=1))
    compared = {}
    for name, parts in figures.items():
        first, second = np.hstack(parts)
        gaps = (second - first).round(12) + 0.0  # A gap of 1e-17 must not count as one that excludes 0.
        compared[name] = (
            float(first[0]),
            float(second[0]),
            Difference(float(gaps[0]), *np.quantile(gaps[1:], [0.025, 0.975]).tolist()),
        )
    return compared
