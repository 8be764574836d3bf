"""Screening asks of a measure whether the data offers it, and whether the model's scores follow it.

Neither is proof that the model uses it. They pick what is worth an intervention.
"""

import dataclasses

import numpy as np
from scipy import special, stats

from vitspur.analysis import slices

LEVEL = 0.05  # for all the measures and classes together


@dataclasses.dataclass(frozen=True)
class Links:
    """Holds arrays of (measures, classes)."""

    auroc: np.ndarray  # of the measure, for telling that class from the others
    correlation: np.ndarray  # of the measure with the model's margin for that class, by rank within each class
    offered: np.ndarray  # 1 if the class is clearly high, -1 if it is clearly low, else 0
    followed: np.ndarray  # the same for the correlation

    @property
    def strength(self) -> np.ndarray:
        return np.maximum(np.abs(2 * self.auroc - 1), np.abs(self.correlation))


def links(
    values: np.ndarray, labels: np.ndarray, logits: np.ndarray, units: np.ndarray | None, least: tuple[float, float]
) -> Links:
    """Screens (images, measures). `least` has the AUROC and the correlation that count. A unit counts once a class."""
    classes = logits.shape[1]
    if units is not None:
        once = np.unique(units * classes + labels, return_index=True)[1]
        values, labels, logits = values[once], labels[once], logits[once]
    count, members = len(labels), labels[:, None] == np.arange(classes)
    needed = -special.ndtri(LEVEL / 2 / values.shape[1] / (classes if classes > 2 else 1))
    pairs = members.sum(axis=0) * (~members).sum(axis=0)
    auroc = 0.5 + (stats.rankdata(values, axis=0) - (count + 1) / 2).T @ members / pairs.clip(1)
    offered = (np.abs(auroc - 0.5) >= least[0] - 0.5) & (
        np.abs(auroc - 0.5) * np.sqrt(12 * pairs / (count + 1)) > needed
    )

    first, second = (within_classes(table, labels) for table in (values, slices.margins(logits)))
    correlation = first.T @ second / np.outer(*(np.linalg.norm(one, axis=0) for one in (first, second))).clip(1e-9)
    freedom = count - len(np.unique(labels))
    followed = (np.abs(correlation) >= least[1]) & (np.abs(correlation) * np.sqrt(freedom) > needed)
    return Links(auroc, correlation, offered * np.sign(auroc - 0.5), followed * np.sign(correlation))


def within_classes(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each column's ranks within each class, from -0.5 to 0.5."""
    ranks = np.zeros(table.shape)
    for own in (labels == label for label in np.unique(labels)):
        ranks[own] = stats.rankdata(table[own], axis=0) / (own.sum() + 1) - 0.5
    return ranks
