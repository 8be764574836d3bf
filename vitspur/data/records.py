"""Every reader describes its dataset as records."""

import dataclasses
from collections.abc import Mapping, Sequence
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
    """Returns the record of an image that belongs to no class."""
    return Record(name, image, -1, -1, OOD)


def labels_and_attributes(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([record.label for record in records], int), np.array([record.attribute for record in records], int)


def group_names(classes: Sequence[str], attributes: Sequence[str]) -> list[str]:
    return [f"{label}/{value}" if value else label for label in classes for value in attributes]


class Entry(NamedTuple):
    """Holds a record whose class and attribute still go by the user's names."""

    id: str
    image: Path
    label: str
    attribute: str
    split: str
    model_labelled: bool = False


@dataclasses.dataclass(frozen=True)
class Source:
    records: list[Record]
    classes: tuple[str, ...]
    attributes: tuple[str, ...]  # a single empty name if there is no attribute
    attribute_name: str  # what the attribute is, for sentences: "background"
    official: bool  # whether this is the data that the paper used
    description: str
    ood: Sequence[Record] = ()
    # Of test digits, by id: how much of each pixel the digit covers.
    ink: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    model_labelled: bool = False  # whether some of the attribute is a model's guess

    @property
    def has_attribute(self) -> bool:
        return any(self.attributes)

    @property
    def group_names(self) -> list[str]:
        return group_names(self.classes, self.attributes)

    def in_split(self, split: str) -> list[Record]:
        return [record for record in self.records if record.split == split]

    def group_counts(self, split: str) -> np.ndarray:
        """Counts a split's examples by class and attribute."""
        counts = np.zeros((len(self.classes), len(self.attributes)), int)
        np.add.at(counts, labels_and_attributes(self.in_split(split)), 1)
        return counts
