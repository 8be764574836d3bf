"""An intervention names cues, and says how to make an image with each at its low level and at its high one.

The screening, the paired test, the correction for many tests, the gallery and the repair's copies come with it.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vitspur.checks.edits import Edit, Materials
from vitspur.checks.findings import Where
from vitspur.data.image_sets import ImageSet


@dataclasses.dataclass(frozen=True)
class Link:
    """Says how a measured cue goes with the class that it is most closely linked to."""

    label: int
    in_class: np.ndarray  # for each measured image
    is_high: bool  # whether that class has the high level
    with_class: bool  # whether the cue is clearly correlated with the class
    with_scores: bool  # and with the model's scores for it
    auroc: float
    correlation: float
    strength: float

    @property
    def rank(self) -> float:
        return 2 * self.with_class + self.with_scores + self.strength


# Gives a level: of the whole image, or of those pixels that are marked.
Measure = Callable[[Image.Image, np.ndarray | None], float]


class Scale(NamedTuple):
    """Holds a cue's two levels, by which it is seen whether an edit got from one to the other."""

    measure: Measure
    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2


@dataclasses.dataclass(frozen=True)
class Variation:
    """Holds the edits that bring an image to each level. The images take them in turn."""

    to_low: Sequence[Edit]
    to_high: Sequence[Edit]
    one_way: bool = False  # The cue can be added but not taken away, so `to_low` leaves the image unchanged.
    scale: Scale | None = None  # None if the edits cannot fail


class Divisible(NamedTuple):
    """Says how a cue is measured and varied on the object alone, or off it."""

    measure: Measure
    vary: Callable[[np.ndarray, Link], Variation]  # from its levels in that part


@dataclasses.dataclass(frozen=True)
class Cue:
    """A cue with `values` is varied only if screening links it to a class or to the scores. Any other always is."""

    name: str
    high: str  # completes "when the images are shown ..."
    low: str
    where: Where = "whole_image"
    values: np.ndarray | None = None  # its level in each measured image
    vary: Callable[[Link], Variation | None] | None = None  # None if it cannot be moved
    variation: Variation | None = None  # which screening fills in from `vary`
    link: Link | None = None  # and this from `values`
    divisible: Divisible | None = None
    is_a_part: bool = False  # whether it is moved only `where` it lies, by the objects' masks
    in_full: tuple[str, str] | None = None  # low and high, to follow a class's name. By default "made dark".


class Intervention(abc.ABC):
    most_tests = 1  # how many of its cues may be varied

    def measure(self, image: Image.Image, original_size: tuple[int, int]) -> Any:
        """Returns whatever `cues` needs to know of one image, which has been reduced as for an edit."""
        return None

    @abc.abstractmethod
    def cues(self, measurements: Sequence[Any], images: ImageSet, materials: Materials) -> list[Cue]: ...

    def select(self, screened: list[Cue]) -> list[Cue]:
        """Returns those of its cues that are to be reported."""
        return screened
