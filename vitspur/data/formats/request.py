"""A request holds the user's settings for reading a source of their own."""

import dataclasses
import re
from collections.abc import Sequence

from vitspur.data.formats import rules, tables


@dataclasses.dataclass(frozen=True)
class Request:
    named: dict[str, str]  # the user's names for the columns path, label, attribute and split
    image_folder: str
    unit_column: str
    keep: str
    infer_layout: bool
    needs_training: bool
    needs_images: bool
    lenient: bool = False  # for a stored run, whose rows and splits must stay as they were
    labels: Sequence[str] | None = None  # If an image may have several: those to look for, or none for any.

    @property
    def taken(self) -> set[str]:
        """Returns the columns that have another role than path, label or split."""
        conditions = [condition.column for condition in rules.conditions(self.keep)]
        return set(map(tables.heading, [*re.split("[,+:]", self.named["attribute"]), self.unit_column, *conditions]))
