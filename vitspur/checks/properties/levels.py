"""A property such as brightness has a level that can be measured on any image, and set to another's."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from vitspur.checks.edits import Edit, Materials, Unchanged
from vitspur.checks.properties.interventions import Cue, Divisible, Intervention, Link, Measure, Scale, Variation
from vitspur.data.image_sets import ImageSet

MOST_GAIN = 4.0


@dataclasses.dataclass(frozen=True)
class SetLevel(Edit):
    @abc.abstractmethod
    def moved(self, image: Image.Image, inside: np.ndarray | None) -> Image.Image:
        """Changes the whole image by as much as brings the pixels `inside` to the level."""

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        return self.moved(image, None)


@dataclasses.dataclass(frozen=True)
class Level(Intervention):
    name: str
    high: str
    low: str
    level_of: Measure
    edit_to: Callable[[float], SetLevel]
    one_way: bool = False
    is_divisible: bool = True

    def measure(self, image: Image.Image, original_size: tuple[int, int]) -> float:
        return self.level_of(image, None)

    def cues(self, measurements: Sequence[float], images: ImageSet, materials: Materials) -> list[Cue]:
        values = np.array(measurements)
        vary = functools.partial(self._variation, values)
        divisible = Divisible(self.level_of, self._variation) if self.is_divisible else None
        return [Cue(self.name, self.high, self.low, values=values, vary=vary, divisible=divisible)]

    def _variation(self, values: np.ndarray, link: Link) -> Variation:
        scale = scale_of(self.level_of, values, link)
        to_low = Unchanged() if self.one_way else self.edit_to(scale.low)
        return Variation([to_low], [self.edit_to(scale.high)], self.one_way, scale)


def scale_of(measure: Measure, values: np.ndarray, link: Link) -> Scale:
    """Returns the class's level and the others', or two ends of the range if the classes do not differ."""
    if link.with_class:
        low, high = sorted([np.median(values[link.in_class]), np.median(values[~link.in_class])])
    else:
        low, high = np.quantile(values, [0.1, 0.9])
    return Scale(measure, float(low), float(high))


def with_gains(image: Image.Image, gains: np.ndarray) -> Image.Image:
    """Returns the image with red, green and blue each multiplied by its gain."""
    scaled = np.asarray(image) * gains.clip(1 / MOST_GAIN, MOST_GAIN).astype(np.float32)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def values_inside(values: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    """Takes a map of any size, and returns its values that lie `inside`, clear of the edge if any do."""
    if inside is None:
        return values.ravel()
    shares = np.asarray(Image.fromarray(inside.astype(np.float32)).resize(values.shape[::-1], Image.Resampling.BOX))
    return np.asarray(values[shares >= 0.95 * shares.max()])
