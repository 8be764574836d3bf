"""A split's logits become its accuracy by group and its loss, whichever model made them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur.data.records import Record, labels_and_attributes
from vitspur.stats.groups import GroupCounts, Groups, by_group
from vitspur.stats.minority import cross_entropy
from vitspur.stats.scored import Scored, units_of


def loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean cross-entropy. It leaves the devices alone, which an audited model of PyTorch's may need."""
    parts = np.array_split(np.arange(len(labels)), 1 + logits.size // 1_000_000)
    return float(np.concatenate([cross_entropy(logits[part], labels[part]) for part in parts]).mean())


def accuracy(
    logits: np.ndarray, records: Sequence[Record], groups: Groups, counts: GroupCounts | None = None
) -> dict[str, Any]:
    """Returns a split's accuracy by group, from the evaluation step's `counts` if there are any."""
    labels, attributes = labels_and_attributes(records)
    scored = Scored(groups.classes, labels, logits.argmax(axis=-1), units=units_of(records))
    return dict(by_group(scored, attributes, groups, counts))


def score(
    logits: np.ndarray, records: Sequence[Record], groups: Groups, counts: GroupCounts | None = None
) -> dict[str, Any]:
    """Returns a split's accuracy by group, and its loss."""
    return accuracy(logits, records, groups, counts) | {"loss": loss(logits, labels_and_attributes(records)[0])}
