"""Brightness, blur, noise, compression and greyscale: how each is measured, and brought to a level."""

import abc
import dataclasses
import io
import zlib
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage

from vitspur.checks.properties.levels import Level, SetLevel, values_inside, with_gains

CURVATURE = np.outer([1, -2, 1], [1, -2, 1]) / 6  # Immerkær's kernel, which passes noise at its own strength
BLOCK = 8  # JPEG's


@dataclasses.dataclass(frozen=True)
class SetBrightness(SetLevel):
    level: float

    @staticmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float:
        """Returns the median, on which an object that fills under half of the image has little say."""
        return float(np.median(values_inside(_grey(image), inside)))

    def moved(self, image: Image.Image, inside: np.ndarray | None) -> Image.Image:
        return with_gains(image, np.full(3, (self.level + 1) / (self.measure(image, inside) + 1)))


@dataclasses.dataclass(frozen=True)
class Degradation(SetLevel):
    """Takes the mildest strength that reaches the level, or else the strongest."""

    level: float
    strengths: ClassVar[Sequence[float]]

    @staticmethod
    @abc.abstractmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float: ...

    @abc.abstractmethod
    def degrade(self, image: Image.Image, strength: float) -> Image.Image: ...

    def moved(self, image: Image.Image, inside: np.ndarray | None) -> Image.Image:
        degraded = image
        for strength in self.strengths:
            if self.measure(degraded, inside) >= self.level:
                break
            degraded = self.degrade(image, strength)
        return degraded


class Blur(Degradation):
    strengths = (0.5, 0.75, 1, 1.5, 2, 3, 4)  # radii

    @staticmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float:
        """Returns how little the steepest edges lose when they are blurred."""
        grey = _grey(image)
        return float(_steepest_edges(ndimage.gaussian_filter(grey, 2), inside) / _steepest_edges(grey, inside))

    def degrade(self, image: Image.Image, strength: float) -> Image.Image:
        return image.filter(ImageFilter.GaussianBlur(strength))


class AddNoise(Degradation):
    strengths = (1, 2, 4, 6, 9, 13, 18, 25, 35, 50)  # deviations

    @staticmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float:
        """Returns the finest detail of the flattest tenth of the image, in levels."""
        detail = Image.fromarray(np.abs(ndimage.convolve(_grey(image), CURVATURE)))
        return float(np.quantile(values_inside(np.asarray(detail.reduce(2 * BLOCK)), inside), 0.1))

    def degrade(self, image: Image.Image, strength: float) -> Image.Image:
        pixels = np.asarray(image)
        noise = np.random.default_rng(zlib.crc32(pixels.tobytes())).standard_normal(pixels.shape, np.float32)
        if not np.ptp(pixels, axis=-1).any():  # Colour in the noise would be a cue of its own among grey images.
            noise = noise[..., :1]
        return Image.fromarray((pixels + strength * noise).round().clip(0, 255).astype(np.uint8))


class Compress(Degradation):
    strengths = (70, 50, 35, 25, 17, 12, 8, 5)  # JPEG's qualities

    @staticmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float:
        """Returns how much larger the steps are at the edges of JPEG's blocks than within them."""
        grey = _grey(image)
        ratios = []
        for lines in (grey, grey.T):
            steps = np.abs(np.diff(lines, axis=0)).mean(axis=1) + 0.1
            ratios.append(steps[BLOCK - 1 :: BLOCK].mean() / steps[BLOCK // 2 - 1 :: BLOCK].mean())
        return float(np.mean(ratios))

    def degrade(self, image: Image.Image, strength: float) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=int(strength))
        return Image.open(file).convert("RGB")


class Desaturate(Degradation):
    strengths = (0.8, 0.6, 0.4, 0.2, 0)  # the share of the colour that is left

    @staticmethod
    def measure(image: Image.Image, inside: np.ndarray | None) -> float:
        return -float(values_inside(np.ptp(np.asarray(image.resize((64, 64))), axis=-1), inside).mean())

    def degrade(self, image: Image.Image, strength: float) -> Image.Image:
        return ImageEnhance.Color(image).enhance(strength)


BRIGHTNESS = Level("brightness", "bright", "dark", SetBrightness.measure, SetBrightness)
BLUR = Level("blur", "blurred", "sharp", Blur.measure, Blur, one_way=True)
NOISE = Level("noise", "noisy", "clean", AddNoise.measure, AddNoise, one_way=True)
COMPRESSION = Level(
    "compression", "compressed", "uncompressed", Compress.measure, Compress, one_way=True, is_divisible=False
)
GREYSCALE = Level("greyscale", "grey", "in colour", Desaturate.measure, Desaturate, one_way=True)


def _grey(image: Image.Image) -> np.ndarray:
    at_least_two_blocks = (max(image.width, 2 * BLOCK), max(image.height, 2 * BLOCK))
    return np.asarray(image.convert("L").resize(at_least_two_blocks), np.float32)


def _steepest_edges(grey: np.ndarray, inside: np.ndarray | None) -> np.floating:
    if inside is not None:  # The object's outline is neither part's own.
        inside = ndimage.minimum_filter(inside, 2 * BLOCK + 1)
    return np.quantile(values_inside(np.hypot(*np.gradient(grey)), inside), 0.99) + 0.1
