"""Image files become uint8 squares. Training, evaluation and prediction all decode here."""

import contextlib
import io
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from vitspur.data.formats import metadata, other_images
from vitspur.data.formats.other_images import MAX_PIXELS
from vitspur.data.formats.packed import File, Packed

# What Pillow raises for a file that is missing, cut short, damaged or too large.
UNREADABLE = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)
FULL_DEPTH = 16

CROP_AREA = (0.05, 1.0)
CROP_RATIO = (3 / 4, 4 / 3)


class Shallow(NamedTuple):
    """Holds a 16-bit file whose data takes only the lowest `bits`."""

    file: bytes | File
    bits: int


class Levels(NamedTuple):
    """Describes the range of a 16-bit image."""

    brightest: int
    stated_bits: int = 0  # if the file says how many it uses


def decode(file: bytes | File | np.ndarray | Shallow) -> Image.Image:
    if isinstance(file, np.ndarray):
        return Image.fromarray(file)
    file, bits = file if isinstance(file, Shallow) else (file, FULL_DEPTH)
    if isinstance(file, Packed):
        file = file.read_bytes()
    if bits != FULL_DEPTH and (colours := _sixteen_bit_colours(file)) is not None:
        return to_rgb(Image.fromarray(_eight_bits(colours, bits)))
    with open_within_limit(file) as image:
        return to_rgb(image, bits)


@contextlib.contextmanager
def open_within_limit(file: bytes | Path) -> Iterator[Image.Image]:
    """Yields the image with its pixels read. Metadata that stands in their way is left out."""
    try:
        image = _loaded(file)
    except UNREADABLE as error:
        if isinstance(file, Path) and (not file.is_file() or file.stat().st_size > metadata.MAX_BYTES):
            raise
        content = file if isinstance(file, bytes) else file.read_bytes()
        other = other_images.read(content) if isinstance(error, UnidentifiedImageError) else None
        if (readable := other or next(_without_metadata(content), None)) is None:
            raise
        image = readable
    yield image


def levels(file: bytes | Path | Image.Image) -> Levels | None:
    """Returns None for an image that does not have 16 bits, and for one that is unreadable."""
    if isinstance(file, Image.Image):
        if not _is_sixteen_bit(file):
            return None
        return Levels(int(np.asarray(file).max()), file.info.get(other_images.STATED_BITS, 0))
    with contextlib.suppress(*UNREADABLE):
        with contextlib.suppress(*UNREADABLE), _opened(file) as image:
            if (colours := _sixteen_bit_colours(file) if _colour_layout(image) else None) is not None:
                return Levels(int(colours.max()))
            if not _is_sixteen_bit(image):
                return None
        with open_within_limit(file) as image:
            return levels(image)
    return None


def decode_roughly(file: bytes, side: int) -> Image.Image:
    """Returns the picture at any size from `side` up, which is much quicker for a large JPEG.

    A 16-bit one gets all the contrast that its levels allow.
    """
    if file.startswith(metadata.JPEG):
        with contextlib.suppress(*UNREADABLE), _opened(file) as image:
            image.draft("RGB", (side, side))
            return to_rgb(image)
    stated = levels(file)
    return decode(Shallow(file, max(8, stated.brightest.bit_length())) if stated else file)


def to_rgb(image: Image.Image, bits: int = FULL_DEPTH) -> Image.Image:
    """Returns the picture as a viewer shows it: upright, 8 bits deep, on white where it is transparent."""
    is_16_bit = _is_sixteen_bit(image)
    inverted = image.info.get(other_images.INVERTED)
    image = metadata.upright(image)
    if is_16_bit:
        greys = _eight_bits(np.asarray(image), bits)
        image = Image.fromarray(255 - greys if inverted else greys)
    if image.mode in ("I", "F"):
        raise ValueError("its pixels are 32-bit numbers with no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def as_plain_file(file: bytes) -> bytes:
    """Returns a file that any decoder reads as `decode` does: an upright RGB JPEG or PNG as it is, else a new PNG."""
    with contextlib.suppress(*UNREADABLE), _opened(file) as image:
        is_rgb = image.format in ("JPEG", "PNG") and image.mode == "RGB" and not _colour_layout(image)
        if is_rgb and not image.has_transparency_data and metadata.orientation(image) is None:
            return file
    return encode_png(np.asarray(decode(file)))


def _opened(file: bytes | Path) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
    return image


def _loaded(file: bytes | Path) -> Image.Image:
    with _opened(file) as image:
        image.load()
        metadata.orientation(image)  # A TIFF's is read from the open file.
    return image


def _without_metadata(content: bytes) -> Iterator[Image.Image]:
    for bare in metadata.stripped(content):
        with contextlib.suppress(*UNREADABLE):
            yield _loaded(bare)


def _is_sixteen_bit(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _eight_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    return np.asarray((pixels >> (bits - 8)).clip(max=255), np.uint8)


def _colour_layout(image: ImageFile.ImageFile) -> str:
    """Returns Pillow's name for the layout of 16-bit RGB, or nothing if the image is of another kind."""
    arguments: Any = image.tile[0].args if image.tile else ""
    layout = arguments[0] if arguments and isinstance(arguments, tuple) else arguments
    return layout if isinstance(layout, str) and re.fullmatch("RGB;16[BLN]", layout) else ""


def _sixteen_bit_colours(file: bytes | Path) -> np.ndarray | None:
    """Pillow keeps only the high bytes of 16-bit colours. Told that their order is the other, it gives the low ones."""
    with contextlib.suppress(*UNREADABLE), _opened(file) as image:
        if layout := _colour_layout(image):
            other = "RGB;16L" if layout.endswith("B") else "RGB;16B"
            image.tile = [
                tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
                for tile in image.tile
            ]
            high, low = (np.asarray(metadata.upright(half), np.uint16) for half in (_loaded(file), image))
            return np.asarray(high << 8 | low)
    return None


def encode_png(pixels: np.ndarray, effort: int = 6) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=effort)
    return buffer.getvalue()


def squash(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def random_crop_box(width: int, height: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Draws the Inception crop by torchvision's rules: ten tries, then the largest central box of allowed shape."""
    least, most = CROP_AREA
    tallest, widest = map(math.log, CROP_RATIO)
    for _ in range(10):  # These are the draws of `rng.uniform`, which takes four times as long.
        area = width * height * (least + (most - least) * rng.random())
        ratio = math.exp(tallest + (widest - tallest) * rng.random())
        across = round(math.sqrt(area * ratio))
        down = round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left = int(rng.integers(width - across + 1))
            top = int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    across = min(width, round(height * CROP_RATIO[1]))
    down = min(height, round(width / CROP_RATIO[0]))
    left = (width - across) // 2
    top = (height - down) // 2
    return left, top, left + across, top + down
