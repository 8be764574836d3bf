"""A section is what one check or repair has to say, on the page and in the terminal."""

import dataclasses
from collections.abc import Sequence

from vitspur.display.tables import Table


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    sentences: Sequence[str] = ()  # what it found
    pictures: Sequence[str] = ()  # the names of figures or galleries; those that do not exist are left out
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    link: str = ""  # to a page beside this one, which has the rest
    headline: bool = False  # whether the terminal ends with its sentences too
