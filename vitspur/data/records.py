"""The one form in which every reader describes its dataset."""

import dataclasses
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Record:
    id: str
    image: Path | np.ndarray  # a file, or uint8 RGB pixels that the reader made
    label: int
    attribute: int
    split: str


@dataclasses.dataclass(frozen=True)
class Source:
    records: list[Record]
    classes: tuple[str, ...]
    attributes: tuple[str, ...]
    attribute_name: str  # what the attribute is, for sentences: "background"
    official: bool  # whether this is the data that the paper used
    description: str

    def group_counts(self, split: str) -> np.ndarray:
        """Examples by class and attribute."""
        counts = np.zeros((len(self.classes), len(self.attributes)), int)
        for record in self.records:
            if record.split == split:
                counts[record.label, record.attribute] += 1
        return counts
