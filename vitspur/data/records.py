"""The one form in which every reader describes its dataset."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

SPLITS = ("train", "val", "test")
# What tables and folders call them.
SPLIT_NAMES = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
OOD = "ood"


@dataclasses.dataclass(frozen=True)
class Record:
    id: str
    image: Path | np.ndarray  # a file, or uint8 RGB pixels that the reader made
    label: int
    attribute: int
    split: str


def ood_record(name: str, image: Path | np.ndarray) -> Record:
    """An image that belongs to no class. TFDS stores that as -1."""
    return Record(name, image, -1, -1, OOD)


class Entry(NamedTuple):
    """A record whose class and attribute still go by the user's names."""

    id: str
    image: Path
    label: str
    attribute: str
    split: str


@dataclasses.dataclass(frozen=True)
class Source:
    records: list[Record]
    classes: tuple[str, ...]
    attributes: tuple[str, ...]  # a single empty name if there is no attribute
    attribute_name: str  # what the attribute is, for sentences: "background"
    official: bool  # whether this is the data that the paper used
    description: str
    ood: Sequence[Record] = ()

    @property
    def has_attribute(self) -> bool:
        return any(self.attributes)

    def in_split(self, split: str) -> list[Record]:
        return list(self.ood) if split == OOD else [record for record in self.records if record.split == split]

    def group_counts(self, split: str) -> np.ndarray:
        """Examples by class and attribute."""
        counts = np.zeros((len(self.classes), len(self.attributes)), int)
        records = self.in_split(split)
        np.add.at(counts, ([record.label for record in records], [record.attribute for record in records]), 1)
        return counts
