"""A 16-bit file often uses fewer bits. Its depth says which level is white."""

from pathlib import Path

from PIL import Image

from vitspur.data.formats import images
from vitspur.data.formats.images import FULL_DEPTH, Levels
from vitspur.errors import InputError

# An image that leaves so many bits unused has at most a quarter of the contrast.
DARK_BITS = 2
# Scanners often state 16 bits for data of 12.
DARK_BITS_IF_STATED = 4


class UnknownDepthError(InputError):
    pass


def bits_for(level: int) -> int:
    """Returns the least depth that holds the level."""
    return max(8, level.bit_length())


def own_depth(levels: Levels) -> int:
    """Returns the depth that a file shows by itself, so that no other file has a say in how it is read."""
    if 0 < levels.stated_bits < FULL_DEPTH:
        return levels.stated_bits
    used = bits_for(levels.brightest)
    if FULL_DEPTH - used >= (DARK_BITS_IF_STATED if levels.stated_bits else DARK_BITS):
        raise UnknownDepthError(
            f"it uses only the low {used} of its 16 bits, and the model does not say which depth it was trained on. "
            "Give that as --bit-depth (in Python, bit_depth=): 12 if 4,095 is white, or 16 if the image is just dark"
        )
    return FULL_DEPTH


def decode(picture: Path | Image.Image, depth: int) -> Image.Image:
    """Returns the picture in RGB. If `depth` is 0, a 16-bit one is read at its own."""
    if not depth:
        levels = images.levels(picture) if _may_be_deep(picture) else None
        depth = own_depth(levels) if levels else FULL_DEPTH
    if isinstance(picture, Image.Image):
        return images.to_rgb(picture, depth)
    return images.decode(images.Shallow(picture, depth))


def _may_be_deep(picture: Path | Image.Image) -> bool:
    """Rules out a JPEG, which never has 16 bits, and a pipe, which can be read only once."""
    if isinstance(picture, Image.Image):
        return True
    return picture.suffix.lower() not in (".jpg", ".jpeg") and picture.is_file()
