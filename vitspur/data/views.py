"""A view of examples reads nothing until it is asked. Unlike Grain's, it needs no JAX to be imported."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

Example = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Rows(Sequence[Example]):
    parts: Sequence[Sequence[Example]]  # one after the other
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        row = int(self.rows[index])
        for part in self.parts[:-1]:
            if row < len(part):
                return part[row]
            row -= len(part)
        return self.parts[-1][row]


def rows_of(examples: Sequence[Example], rows: Sequence[int]) -> Sequence[Example]:
    return _Rows([examples], rows)


def joined(*parts: Sequence[Example]) -> Sequence[Example]:
    return _Rows(parts, range(sum(map(len, parts))))


@dataclasses.dataclass(frozen=True)
class _Grouped(Sequence[Example]):
    examples: Sequence[Example]
    labels: np.ndarray
    attributes: np.ndarray

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, row: Any) -> Any:
        return {"image": self.examples[row]["image"], "label": self.labels[row], "attribute": self.attributes[row]}


def with_groups(examples: Sequence[Example], labels: np.ndarray, attributes: np.ndarray) -> Sequence[Example]:
    return _Grouped(examples, labels, attributes)
