"""A property, such as blur, is measured on an image's pixels, and can be moved to another image's level."""

import dataclasses
import functools
import io
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage

# Opposite hues, 30 degrees apart. A cast is measured from the second of a pair towards the first.
HUES = (
    ("red", "cyan"),
    ("orange", "sky blue"),
    ("yellow", "blue"),
    ("lime", "violet"),
    ("green", "magenta"),
    ("sea green", "pink"),
)
MOST_GAIN = 4.0
CURVATURE = np.outer([1, -2, 1], [1, -2, 1]) / 6  # Immerkær's kernel, which passes noise at its own strength
BLOCK = 8  # JPEG's


@dataclasses.dataclass(frozen=True)
class Property:
    name: str
    high: str  # the words for its two ends
    low: str
    measure: Callable[[Image.Image], float]
    move: Callable[[Image.Image, float], Image.Image]
    one_way: bool = False  # It can be added, but not taken away.


def _grey(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L").resize((max(image.width, 2 * BLOCK), max(image.height, 2 * BLOCK))), "f")


def _with_gains(image: Image.Image, gains: np.ndarray) -> Image.Image:
    scaled = np.asarray(image) * gains.clip(1 / MOST_GAIN, MOST_GAIN).astype(np.float32)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def brightness(image: Image.Image) -> float:
    """Returns the median, on which an object that fills under half of the image has little say."""
    return float(np.median(_grey(image)))


def _to_brightness(image: Image.Image, level: float) -> Image.Image:
    return _with_gains(image, np.full(3, (level + 1) / (brightness(image) + 1)))


def _cast(hue: np.ndarray, image: Image.Image) -> float:
    return float(np.median(np.log(np.asarray(image.resize((32, 32)), float) + 8) @ hue))


def _to_cast(hue: np.ndarray, image: Image.Image, level: float) -> Image.Image:
    return _with_gains(image, np.exp(hue * (level - _cast(hue, image))))


def whole_cast(image: Image.Image) -> np.ndarray:
    """Returns the median logarithm of each channel's share, which holds the cast in every hue at once."""
    logarithms = np.log(np.asarray(image.resize((32, 32)), float) + 8).reshape(-1, 3)
    return np.asarray(np.median(logarithms - logarithms.mean(axis=1, keepdims=True), axis=0))


def to_whole_cast(image: Image.Image, cast: np.ndarray) -> Image.Image:
    """Takes two rounds, as the offset in the logarithm and clipping keep a strong cast from getting there in one."""
    gains = np.exp(cast - whole_cast(image))
    return _with_gains(image, gains * np.exp(cast - whole_cast(_with_gains(image, gains))))


def blur(image: Image.Image) -> float:
    """Returns how little the steepest edges lose when they are blurred."""
    grey = _grey(image)
    edges = [np.quantile(np.hypot(*np.gradient(one)), 0.99) + 0.1 for one in (ndimage.gaussian_filter(grey, 2), grey)]
    return float(edges[0] / edges[1])


def noise(image: Image.Image) -> float:
    """Returns the finest detail of the flattest tenth of the image, in levels."""
    detail = Image.fromarray(np.abs(ndimage.convolve(_grey(image), CURVATURE)))
    return float(np.quantile(np.asarray(detail.reduce(2 * BLOCK)), 0.1))


def compression(image: Image.Image) -> float:
    """Returns how much larger the steps are at the edges of JPEG's blocks than within them."""
    grey = _grey(image)
    steps = [np.abs(np.diff(one, axis=0)).mean(axis=1) + 0.1 for one in (grey, grey.T)]
    return float(np.mean([one[BLOCK - 1 :: BLOCK].mean() / one[BLOCK // 2 - 1 :: BLOCK].mean() for one in steps]))


def greyness(image: Image.Image) -> float:
    return -float(np.ptp(np.asarray(image.resize((64, 64))), axis=-1).mean())


def _noisy(image: Image.Image, deviation: float) -> Image.Image:
    pixels = np.asarray(image)
    grain = np.random.default_rng(zlib.crc32(pixels.tobytes())).standard_normal(pixels.shape, np.float32)
    # Colour in the noise would be a cue of its own among grey images.
    grain = grain[..., :1] if not np.ptp(pixels, axis=-1).any() else grain
    return Image.fromarray((pixels + deviation * grain).round().clip(0, 255).astype(np.uint8))


def _compressed(image: Image.Image, quality: float) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=int(quality))
    return Image.open(file).convert("RGB")


def _one_way(
    name: str,
    ends: tuple[str, str],
    measure: Callable[[Image.Image], float],
    apply: Callable[[Image.Image, float], Image.Image],
    strengths: Sequence[float],
) -> Property:
    def move(image: Image.Image, level: float) -> Image.Image:
        """Returns the image at the mildest strength that reaches the level, or else at the strongest."""
        moved = image
        for strength in strengths:
            if measure(moved) >= level:
                break
            moved = apply(image, strength)
        return moved

    return Property(name, *ends, measure, move, one_way=True)


def _colour_cast(step: int) -> Property:
    hue = np.cos(np.radians(30 * step - np.array([0, 120, 240]))) * np.sqrt(2 / 3)
    high, low = (f"tinted {name}" for name in HUES[step])
    return Property("colour cast", high, low, functools.partial(_cast, hue), functools.partial(_to_cast, hue))


PROPERTIES = [
    Property("brightness", "bright", "dark", brightness, _to_brightness),
    *map(_colour_cast, range(len(HUES))),
    _one_way(
        "blur",
        ("blurred", "sharp"),
        blur,
        lambda image, radius: image.filter(ImageFilter.GaussianBlur(radius)),
        (0.5, 0.75, 1, 1.5, 2, 3, 4),
    ),
    _one_way("noise", ("noisy", "clean"), noise, _noisy, (1, 2, 4, 6, 9, 13, 18, 25, 35, 50)),
    _one_way("compression", ("compressed", "uncompressed"), compression, _compressed, (70, 50, 35, 25, 17, 12, 8, 5)),
    _one_way(
        "greyscale",
        ("grey", "in colour"),
        greyness,
        lambda image, left: ImageEnhance.Color(image).enhance(left),
        (0.8, 0.6, 0.4, 0.2, 0),
    ),
]
