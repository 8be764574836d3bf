"""A recipe's crop is a box in a working copy of the image, which is the same in every epoch."""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image

from vitspur.data.formats import images
from vitspur.errors import InputError, first_line

# Left, top, right and bottom.
Box = tuple[int, int, int, int]
# A user's own. What it returns may have any size.
Augmentation = Callable[[Image.Image, np.random.Generator], Image.Image | np.ndarray]

LARGE_PIXELS = 1_000_000
# The shorter side of a large photograph's working copy, as a multiple of the crop's.
REDUCED_SIDE = 2


@dataclasses.dataclass(frozen=True)
class Crop:
    """A `random` crop is BiT's if there is a `precrop_size`, else the Inception crop. Any other is the whole image.

    The user's `own` augmentation takes the place of a random crop.
    """

    size: int
    random: bool = False
    precrop_size: int = 0
    reduces: bool = False
    own: Augmentation | None = dataclasses.field(default=None, repr=False)  # The cache's keys have the repr.

    def working_copy(self, image: Image.Image) -> np.ndarray:
        if self.precrop_size or not self.random:
            return images.squash(image, self.precrop_size if self.random else self.size)
        factor = REDUCED_SIDE * self.size / min(image.size)
        if self.reduces and is_large(image) and factor < 1:
            image = image.resize((round(factor * image.width), round(factor * image.height)), Image.Resampling.LANCZOS)
        return np.asarray(image)

    def box(self, width: int, height: int, rng: np.random.Generator) -> Box:
        if not self.random:
            return 0, 0, width, height
        if not self.precrop_size:
            return images.random_crop_box(width, height, rng)
        top, left = rng.integers(self.precrop_size - self.size + 1, size=2).tolist()
        return left, top, left + self.size, top + self.size

    def __call__(self, copy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.own:
            return augmented(self.own, copy, self.size, rng)
        left, top, right, bottom = self.box(copy.shape[1], copy.shape[0], rng)
        window = copy[top:bottom, left:right]
        return window if window.shape[:2] == (self.size,) * 2 else images.squash(Image.fromarray(window), self.size)


def augmented(augmentation: Augmentation, copy: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    try:
        result = augmentation(Image.fromarray(copy), rng)
    except Exception as error:  # The user's own code, which may raise anything.
        raise InputError(
            f"data.augmentation(image, rng) failed: {type(error).__name__}: {first_line(error)}"
        ) from error
    if isinstance(result, np.ndarray) and result.dtype == np.uint8 and result.shape[2:] == (3,):
        result = Image.fromarray(result)
    if not isinstance(result, Image.Image) or result.mode not in ("RGB", "L") or 0 in result.size:
        raise InputError(
            "data.augmentation must return a Pillow image in RGB or grey, or a uint8 array of (height, width, 3). "
            "vitspur resizes and normalises it."
        )
    return images.squash(result.convert("RGB"), size)


def is_large(image: Image.Image) -> bool:
    return image.width * image.height > LARGE_PIXELS
