"""A colour cast is measured along several hues. The one that is most closely linked to a class stands for it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from vitspur.checks.edits import Edit, Materials
from vitspur.checks.properties.interventions import Cue, Divisible, Intervention, Link, Variation
from vitspur.checks.properties.levels import SetLevel, scale_of, values_inside, with_gains
from vitspur.data.image_sets import ImageSet

# Opposite colours by their hue in degrees. A cast is measured from the second of a pair towards the first.
HUES = {
    0: ("red", "cyan"),
    30: ("orange", "sky blue"),
    60: ("yellow", "blue"),
    90: ("lime", "violet"),
    120: ("green", "magenta"),
    150: ("sea green", "pink"),
}


@dataclasses.dataclass(frozen=True)
class SetTint(SetLevel):
    hue: int
    level: float

    def moved(self, image: Image.Image, inside: np.ndarray | None) -> Image.Image:
        return with_gains(image, np.exp(_direction(self.hue) * (self.level - _tint(self.hue, image, inside))))


@dataclasses.dataclass(frozen=True)
class SetCast(Edit):
    cast: tuple[float, ...]

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        """Takes two rounds, as clipping and the logarithm's offset keep a strong cast from getting there in one."""
        cast = np.array(self.cast)
        gains = np.exp(cast - _whole_cast(image))
        return with_gains(image, gains * np.exp(cast - _whole_cast(with_gains(image, gains))))


class Measurement(NamedTuple):
    tints: dict[int, float]  # by hue
    cast: np.ndarray


class ColourCast(Intervention):
    def measure(self, image: Image.Image, original_size: tuple[int, int]) -> Measurement:
        logarithms = _logarithms(image)
        return Measurement({hue: float(np.median(logarithms @ _direction(hue))) for hue in HUES}, _whole_cast(image))

    def cues(self, measurements: Sequence[Measurement], images: ImageSet, materials: Materials) -> list[Cue]:
        casts = np.stack([measurement.cast for measurement in measurements])
        cues = []
        for hue, (high, low) in HUES.items():
            tints = np.array([measurement.tints[hue] for measurement in measurements])
            vary = functools.partial(_variation, hue, tints, casts)
            divisible = Divisible(functools.partial(_tint, hue), functools.partial(_along_one_hue, hue))
            cues.append(
                Cue("colour cast", f"tinted {high}", f"tinted {low}", values=tints, vary=vary, divisible=divisible)
            )
        return cues

    def select(self, screened: list[Cue]) -> list[Cue]:
        """Several hues may separate the classes perfectly. The one that varies most is then the cast's own."""

        def closeness(cue: Cue) -> tuple[float, float]:
            assert cue.link and cue.values is not None
            return round(cue.link.rank, 2), cue.values.std()

        return sorted(screened, key=closeness)[-1:]


def _along_one_hue(hue: int, tints: np.ndarray, link: Link) -> Variation:
    scale = scale_of(functools.partial(_tint, hue), tints, link)
    return Variation([SetTint(hue, scale.low)], [SetTint(hue, scale.high)], scale=scale)


def _variation(hue: int, tints: np.ndarray, casts: np.ndarray, link: Link) -> Variation:
    along_one_hue = _along_one_hue(hue, tints, link)
    if not link.with_class:
        return along_one_hue
    scale = along_one_hue.scale
    # One hue alone would leave the rest of the classes' casts in place.
    of_class = SetCast(tuple(np.median(casts[link.in_class], axis=0).tolist()))
    of_others = SetCast(tuple(np.median(casts[~link.in_class], axis=0).tolist()))
    if link.is_high:
        return Variation([of_others], [of_class], scale=scale)
    return Variation([of_class], [of_others], scale=scale)


def _direction(hue: int) -> np.ndarray:
    """Returns the hue as a unit vector of red, green and blue."""
    return np.asarray(np.cos(np.radians(hue - np.array([0, 120, 240]))) * np.sqrt(2 / 3))


def _logarithms(image: Image.Image) -> np.ndarray:
    return np.log(np.asarray(image.resize((32, 32)), float) + 8)


def _tint(hue: int, image: Image.Image, inside: np.ndarray | None) -> float:
    return float(np.median(values_inside(_logarithms(image) @ _direction(hue), inside)))


def _whole_cast(image: Image.Image) -> np.ndarray:
    """Returns the median logarithm of each channel's share, which holds the cast in every hue at once."""
    logarithms = _logarithms(image).reshape(-1, 3)
    return np.asarray(np.median(logarithms - logarithms.mean(axis=1, keepdims=True), axis=0))
