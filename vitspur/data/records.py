"""Every reader describes its dataset as records."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from vitspur.data.formats.images import FULL_DEPTH, Shallow
from vitspur.data.formats.packed import File

SPLITS = ("train", "val", "test")
# What tables and folders call them.
SPLIT_NAMES = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
OOD = "ood"
# The value of an attribute whose cell is empty.
MISSING = "(missing)"


def is_missing(value: str) -> bool:
    """Tells an empty cell, and what R, pandas and databases write in its place."""
    return value.lower() in (MISSING, "na", "n/a", "<na>", "nan", "null")


@dataclasses.dataclass(frozen=True)
class Record:
    id: str
    image: File | np.ndarray  # a file, or uint8 RGB pixels that the reader made
    label: int
    attribute: int
    split: str
    values: tuple[int, ...] = ()  # one for each of its source's `suspects`
    unit: str = ""  # the same for images that belong together, such as one patient's
    same_as: str = ""  # the same for all copies of an image, if it has any
    bit_depth: int = FULL_DEPTH  # if less, it is a 16-bit file of which only so many bits are used

    @property
    def file(self) -> File | np.ndarray | Shallow:
        """Returns what to decode."""
        return (
            Shallow(self.image, self.bit_depth)
            if self.bit_depth < FULL_DEPTH and isinstance(self.image, File)
            else self.image
        )


class Attribute(NamedTuple):
    name: str
    values: tuple[str, ...]
    model_labelled: bool = False


class Column(NamedTuple):
    """Holds an attribute of some images, with each one's value as an index into `values`."""

    name: str
    values: tuple[str, ...]
    codes: np.ndarray
    model_labelled: bool = False

    @property
    def known(self) -> np.ndarray:
        return ~np.array([is_missing(value) for value in self.values])[self.codes]


class SkippedRow(NamedTuple):
    line: int  # 0 for an image in a folder
    path: str
    reason: str


def ood_record(name: str, image: File | np.ndarray) -> Record:
    """Returns the record of an image that belongs to no class."""
    return Record(name, image, -1, -1, OOD)


def labels_and_attributes(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([record.label for record in records], int), np.array([record.attribute for record in records], int)


def group_names(classes: Sequence[str], attributes: Sequence[str]) -> list[str]:
    return [f"{label}/{value}" if value else label for label in classes for value in attributes]


class Entry(NamedTuple):
    """Holds a record whose class and attribute still go by the user's names."""

    id: str
    image: File
    label: str
    attribute: str
    split: str
    model_labelled: bool = False
    cells: Mapping[str, str] = MappingProxyType({})  # of the attributes' columns
    unit: str = ""
    line: int = 0
    split_name: str = ""  # as the source spells it
    marks: tuple[str, ...] = ()  # the cells that its labels are yet to be read from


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
    # The attributes that get a verdict, if the reader names them. Training's groups go by `attributes` alone.
    suspects: tuple[Attribute, ...] | None = None
    unit_name: str = ""
    warnings: Sequence[str] = ()
    skipped: Sequence[SkippedRow] = ()
    reading: str = ""  # how the source was read, in a line
    foreign_classes: int = 0  # how many of the last classes only the audited model has
    bit_depth: int = 0  # of its 16-bit files, once they have been scanned and if it has any

    @property
    def has_attribute(self) -> bool:
        return any(self.attributes)

    @property
    def group_names(self) -> list[str]:
        return group_names(self.classes, self.attributes)

    def columns(self, records: Sequence[Record]) -> list[Column]:
        """Returns the records' values of each attribute that gets a verdict."""
        if self.suspects is None and not self.has_attribute:
            return []
        if self.suspects is None:
            codes = labels_and_attributes(records)[1]
            return [Column(self.attribute_name, self.attributes, codes, self.model_labelled)]
        table = np.array([record.values for record in records], int).reshape(len(records), len(self.suspects))
        return [
            Column(*suspect[:2], codes, suspect.model_labelled)
            for suspect, codes in zip(self.suspects, table.T, strict=True)
        ]

    def in_split(self, split: str) -> list[Record]:
        return [record for record in self.records if record.split == split]

    def group_counts(self, split: str) -> np.ndarray:
        """Counts a split's examples by class and attribute."""
        width = len(self.attributes)
        groups = [record.label * width + record.attribute for record in self.records if record.split == split]
        return np.bincount(np.array(groups, int), minlength=len(self.classes) * width).reshape(-1, width)
