"""Image files become uint8 squares. Training, evaluation and prediction all decode here."""

import contextlib
import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
# What Pillow raises for a file that is missing, cut short, damaged or too large.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

CROP_AREA = (0.05, 1.0)
CROP_RATIO = (3 / 4, 4 / 3)


def decode(file: bytes | Path | np.ndarray) -> Image.Image:
    if isinstance(file, np.ndarray):
        return Image.fromarray(file)
    with open_within_limit(file) as image:
        return to_rgb(image)


@contextlib.contextmanager
def open_within_limit(file: bytes | Path) -> Iterator[Image.Image]:
    with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
        yield image


def to_rgb(image: Image.Image) -> Image.Image:
    """Returns the picture as a viewer shows it: upright, 8 bits deep, on white where it is transparent."""
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    image = ImageOps.exif_transpose(image)
    if is_16_bit:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its pixels are 32-bit numbers with no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def squash(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def random_crop_box(width: int, height: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Draws the Inception crop by torchvision's rules: ten tries, then the largest central box of allowed shape."""
    for _ in range(10):
        area = width * height * rng.uniform(*CROP_AREA)
        ratio = math.exp(rng.uniform(math.log(CROP_RATIO[0]), math.log(CROP_RATIO[1])))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    across, down = min(width, round(height * CROP_RATIO[1])), min(height, round(width / CROP_RATIO[0]))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down
