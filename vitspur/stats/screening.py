"""Screening asks whether a measure is correlated with a class, and whether it is with the model's scores.

Neither proves that the model relies on it. They pick what is worth an intervention.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from vitspur.stats.scored import margins

LEVEL = 0.05  # for all the measures and classes together


class Thresholds(NamedTuple):
    """Holds the least figures that count, however clear of chance smaller ones are."""

    auroc: float
    correlation: float


@dataclasses.dataclass(frozen=True)
class Links:
    """Holds arrays of (measures, classes)."""

    auroc: np.ndarray  # of the measure, for separating that class from the others
    correlation: np.ndarray  # of the measure with the model's margin for that class, by rank within each class
    with_class: np.ndarray  # 1 if the class is clearly high, -1 if it is clearly low, else 0
    with_scores: np.ndarray  # the same for the correlation

    @property
    def strength(self) -> np.ndarray:
        return np.maximum(np.abs(2 * self.auroc - 1), np.abs(self.correlation))


def links(
    values: np.ndarray, labels: np.ndarray, logits: np.ndarray, units: np.ndarray | None, least: Thresholds
) -> Links:
    """Screens `values`, which is (images, measures). A unit counts once in each class."""
    classes = logits.shape[1]
    if units is not None:
        once = np.unique(units * classes + labels, return_index=True)[1]
        values = values[once]
        labels = labels[once]
        logits = logits[once]
    count = len(labels)
    least_z = -special.ndtri(LEVEL / 2 / values.shape[1] / (classes if classes > 2 else 1))

    # Mann and Whitney's test.
    members = labels[:, None] == np.arange(classes)
    pairs = members.sum(axis=0) * (~members).sum(axis=0)
    auroc = 0.5 + (stats.rankdata(values, axis=0) - (count + 1) / 2).T @ members / pairs.clip(1)
    lead = np.abs(auroc - 0.5)
    with_class = (lead >= least.auroc - 0.5) & (lead * np.sqrt(12 * pairs / (count + 1)) > least_z)

    # Spearman's correlation, within the classes.
    value_ranks = within_classes(values, labels)
    margin_ranks = within_classes(margins(logits), labels)
    norms = np.outer(np.linalg.norm(value_ranks, axis=0), np.linalg.norm(margin_ranks, axis=0))
    correlation = value_ranks.T @ margin_ranks / norms.clip(1e-9)
    freedom = count - len(np.unique(labels))
    with_scores = (np.abs(correlation) >= least.correlation) & (np.abs(correlation) * np.sqrt(freedom) > least_z)
    return Links(auroc, correlation, with_class * np.sign(auroc - 0.5), with_scores * np.sign(correlation))


def within_classes(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each column's ranks within each class, from -0.5 to 0.5."""
    ranks = np.zeros(table.shape)
    for label in np.unique(labels):
        in_class = labels == label
        ranks[in_class] = stats.rankdata(table[in_class], axis=0) / (in_class.sum() + 1) - 0.5
    return ranks


def two_sides(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns which values belong to the higher of two Gaussians, and how many deviations lie between the two."""
    from sklearn.mixture import GaussianMixture  # A second to import, which other runs should not pay.

    if len(np.unique(values)) < 3:
        return values > values.min(), 0.0
    mixture = GaussianMixture(2, covariance_type="tied", random_state=0).fit(values[:, None])
    distance = np.ptp(mixture.means_) / np.sqrt(mixture.covariances_.item())
    return mixture.predict(values[:, None]) == mixture.means_.argmax(), float(distance)
