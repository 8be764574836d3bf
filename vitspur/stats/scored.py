"""A split's answers are all that its metrics and its verdict need, whichever model or tool gave them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from vitspur.data.records import Record


@dataclasses.dataclass(frozen=True)
class Scored:
    classes: tuple[str, ...]
    labels: np.ndarray
    predicted: np.ndarray
    logits: np.ndarray | None = None
    units: np.ndarray | None = None  # equal for images that belong together

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        logits, units = (None if column is None else column[rows] for column in (self.logits, self.units))
        return type(self)(self.classes, self.labels[rows], self.predicted[rows], logits, units)

    @functools.cached_property
    def log_total(self) -> np.ndarray:
        """Returns each image's logsumexp in float64, a part at a time, so that many classes need no large copies."""
        assert self.logits is not None
        peak = self.logits.max(axis=1, keepdims=True).astype(float)
        parts = np.array_split(np.arange(len(self)), 1 + self.logits.size // 1_000_000)
        return peak[:, 0] + np.log(np.concatenate([np.exp(self.logits[at] - peak[at]).sum(axis=1) for at in parts]))

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.labels == self.predicted)


def margins(logits: np.ndarray) -> np.ndarray:
    """Returns each logit minus the best other one. In the column of an image's own class, an error is negative."""
    second, best = np.partition(logits, -2, axis=1)[:, -2:, None].swapaxes(0, 1)
    return np.asarray(logits - np.where(logits == best, second, best))


def units_of(records: Sequence[Record]) -> np.ndarray | None:
    return numbered_units([record.unit for record in records])


def numbered_units(names: Sequence[str]) -> np.ndarray | None:
    """Numbers the units, or returns None if no image names one. An image without a name is a unit of its own."""
    if not any(names):
        return None
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)])
