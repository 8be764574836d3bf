"""A recipe's crop is a box in a working copy of the image, which is the same in every epoch."""

import dataclasses

import numpy as np
from PIL import Image

from vitspur.data.formats import images

# Left, top, right and bottom.
Box = tuple[int, int, int, int]

LARGE_PIXELS = 1_000_000
# The shorter side of a large photograph's working copy, as a multiple of the crop's.
REDUCED_SIDE = 2


@dataclasses.dataclass(frozen=True)
class Crop:
    """A `random` crop is BiT's if there is a `precrop_size`, else the Inception crop. Any other is the whole image."""

    size: int
    random: bool = False
    precrop_size: int = 0
    reduces: bool = False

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
        left, top, right, bottom = self.box(copy.shape[1], copy.shape[0], rng)
        window = copy[top:bottom, left:right]
        return window if window.shape[:2] == (self.size,) * 2 else images.squash(Image.fromarray(window), self.size)


def is_large(image: Image.Image) -> bool:
    return image.width * image.height > LARGE_PIXELS
