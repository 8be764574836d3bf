"""A split's logits become its accuracy by group and its loss, whichever model made them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from clu import metrics
from flax import struct

from vitspur.analysis.groups import Groups, by_group, summarise
from vitspur.analysis.minority import cross_entropy
from vitspur.analysis.scored import Scored, units_of
from vitspur.data.records import Record, labels_and_attributes


@struct.dataclass
class Confusion(metrics.Metric):
    """Counts examples by class, attribute and predicted class, in integers, which no batching can change."""

    counts: Any

    @classmethod
    def from_model_output(cls, *, groups: Groups, cells: tuple[np.ndarray, ...], **_: Any) -> Self:
        return cls(groups.confusion(*cells))

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)

    def compute(self) -> Any:
        return self.counts


EvalMetrics = metrics.Collection.create(confusion=Confusion, loss=metrics.Average.from_output("loss"))


def measure(logits: np.ndarray, labels: np.ndarray, attributes: np.ndarray, groups: Groups) -> metrics.Collection:
    cells = labels, attributes, logits.argmax(axis=-1)
    return EvalMetrics.single_from_model_output(groups=groups, cells=cells, loss=cross_entropy(logits, labels))


def loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean cross-entropy. It leaves the devices alone, which an audited model of PyTorch's may need."""
    parts = np.array_split(np.arange(len(labels)), 1 + logits.size // 1_000_000)
    return float(np.concatenate([cross_entropy(logits[part], labels[part]) for part in parts]).mean())


def score(logits: np.ndarray, records: Sequence[Record], groups: Groups) -> dict[str, Any]:
    """Returns a split's accuracy by group, and its loss."""
    labels, attributes = labels_and_attributes(records)
    measured = measure(logits, labels, attributes, groups).compute()
    if (units := units_of(records)) is None:
        result = summarise(np.asarray(measured["confusion"]), groups)
    else:
        result = by_group(Scored(groups.classes, labels, logits.argmax(axis=-1), units=units), attributes, groups)
    return {**result, "loss": float(measured["loss"])}
