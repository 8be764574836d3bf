"""A split's answers are all that its metrics and its verdict need, whichever model or tool gave them."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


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

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.labels == self.predicted)


def numbered_units(names: Sequence[str]) -> np.ndarray | None:
    """Numbers the units, or returns None if no image names one. An image without a name is a unit of its own."""
    if not any(names):
        return None
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)])
