"""Of an image's metadata, its pixels need only the orientation. A fault in the rest must not make them unreadable."""

import warnings
import zlib
from collections.abc import Iterator

from PIL import ExifTags, Image

MAX_BYTES = 1 << 30  # of an image file
PNG = b"\x89PNG\r\n\x1a\n"
JPEG = b"\xff\xd8"
PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# JPEG's markers. APP14 says how the colours are encoded, so it stays.
EXIF = 0xE1
OPTIONAL = {*range(0xE1, 0xEE), 0xEF, 0xFE}
SCAN = 0xDA
MAX_PARTS = 1_000_000
_T = Image.Transpose
TURNS = {
    2: _T.FLIP_LEFT_RIGHT, 3: _T.ROTATE_180, 4: _T.FLIP_TOP_BOTTOM, 5: _T.TRANSPOSE,
    6: _T.ROTATE_270, 7: _T.TRANSVERSE, 8: _T.ROTATE_90,
}  # fmt: skip

warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF data|Metadata Warning|Truncated File Read", module="PIL")


def orientation(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's parser raises whatever the damage leads it to.
        return None


def upright(image: Image.Image) -> Image.Image:
    """Returns a copy, turned as its metadata says and without the word that it should be."""
    image.load()
    rotated = image.copy() if (turn := orientation(image)) is None else image.transpose(turn)
    rotated.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return rotated


def stripped(content: bytes) -> Iterator[bytes]:
    """Yields a PNG or a JPEG without its metadata but the EXIF, and then without that too."""
    for keeps_exif in (True, False) if content.startswith((PNG, JPEG)) else ():
        bare = b"".join((_png_parts if content.startswith(PNG) else _jpeg_parts)(content, keeps_exif))
        if len(bare) < len(content):
            yield bare


def _png_parts(content: bytes, keeps_exif: bool) -> Iterator[bytes]:
    start = len(PNG)
    yield PNG
    for _ in range(MAX_PARTS):
        if not (chunk := content[start : start + 12 + int.from_bytes(content[start : start + 4])]):
            return
        is_exif = chunk[4:8] == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if chunk[4:8] in PIXEL_CHUNKS or (is_exif and keeps_exif):
            yield chunk
        start += len(chunk)


def _jpeg_parts(content: bytes, keeps_exif: bool) -> Iterator[bytes]:
    start = len(JPEG)
    yield JPEG
    for _ in range(MAX_PARTS):
        part = content[start : start + 2 + int.from_bytes(content[start + 2 : start + 4])]
        if len(part) < 4 or part[0] != 0xFF or part[1] == SCAN:
            break
        if part[1] not in OPTIONAL or (part[1] == EXIF and keeps_exif):
            yield part
        start += len(part)
    yield content[start:]
