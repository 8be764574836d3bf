"""HEIC and DICOM files are read through libraries that come as extras."""

import contextlib
import importlib
import io
import re
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur.errors import InputError, first_line

MAX_PIXELS = 80_000_000
SUFFIXES = (".heic", ".heif", ".hif", ".dcm", ".dicom")
DICOM_MAGIC = slice(128, 132)
# Scanners and PACS name their files IM000001, by UID, or IM1.IMA.
BARE_SUFFIX = re.compile(r"(\.(\d+|ima|dic|img))?", re.IGNORECASE)
# A file without a header starts with one of the first elements of group 8.
FIRST_ELEMENT = re.compile(rb"\x08\x00[\x00\x05\x08\x12\x16]\x00")
JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)  # the markers that state a size; the last is of JPEG-LS
MOST_INFLATED_BYTES = 4 * MAX_PIXELS
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# In a 16-bit image's `info`: its highest level is black.
INVERTED = "vitspur inverted"
# In the same place: how many of its bits the file says that it uses.
STATED_BITS = "vitspur stated bits"
HOUNSFIELD = (-1024, 3071)  # the range of a CT that states no window


class MissingExtraError(InputError):
    pass


def is_bare_dicom(path: Path) -> bool:
    """Tells an image that has no usual suffix by its content. DICOMDIR is the index of a disc."""
    if not BARE_SUFFIX.fullmatch(path.suffix) or path.name.upper() in ("DICOMDIR", "DIRFILE") or not path.is_file():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _is_dicom(file.read(DICOM_MAGIC.stop))
    return False


def _is_dicom(content: bytes) -> bool:
    return content[DICOM_MAGIC] == b"DICM" or bool(FIRST_ELEMENT.match(content))


def read(content: bytes) -> Image.Image | None:
    """Returns None if the file is neither kind."""
    if _is_dicom(content):
        kind = "DICOM"
        reader = _dicom
        library = _extra("pydicom", "DICOM")
    elif content[4:8] == b"ftyp" and content[8:12] in HEIF_BRANDS:
        kind = "HEIC"
        reader = _heic
        library = _extra("pillow_heif", "HEIC")
    else:
        return None
    try:
        return reader(library, content)
    except MissingExtraError:
        raise
    except Exception as error:  # These libraries raise whatever the damage leads them to.
        raise ValueError(f"as {kind}, {' '.join(str(error).split())[:300] or first_line(error)}") from None


def _extra(module: str, kind: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtraError(
            f"{kind} files need {module}, which comes with an extra: pip install 'vitspur[{kind.lower()}]'"
        ) from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _heic(pillow_heif: Any, content: bytes, /) -> Image.Image:
    file = pillow_heif.open_heif(content)
    _check_size(*file.size)
    return Image.frombytes(file.mode, file.size, file.data, "raw", file.mode, file.stride)  # It is upright already.


def _dicom(pydicom: Any, content: bytes, /) -> Image.Image:
    warnings.filterwarnings("ignore", module="pydicom")  # It warns of every tag that is not quite to the standard.
    if pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in content[:4096]:
        _check_inflated_size(pydicom, content)
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in file.file_meta:
        is_implicit = file.original_encoding[0]
        uids = pydicom.uid
        file.file_meta.TransferSyntaxUID = uids.ImplicitVRLittleEndian if is_implicit else uids.ExplicitVRLittleEndian
    if "PixelData" not in file:
        raise ValueError("it holds no image")
    _check_size(file.Columns, file.Rows * (frames := int(file.get("NumberOfFrames") or 1)))
    if frames > 1:
        raise ValueError(f"it has {frames:,} frames, and vitspur reads single images")
    _check_the_stream(pydicom, file)
    stored = pydicom.pixels.pixel_array(file)
    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(stored, file)
        return _between(colours, 0, np.iinfo(colours.dtype).max)
    if not kind.startswith("MONOCHROME"):
        return _between(stored, 0, 2**file.BitsStored - 1)
    return _greys(pydicom.pixels, file, stored, inverted=kind == "MONOCHROME1")


def _check_inflated_size(pydicom: Any, content: bytes) -> None:
    """pydicom would inflate all that follows the file's header, however large."""
    file = io.BytesIO(content)
    pydicom.filereader.read_preamble(file, force=True)
    pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if len(zlib.decompressobj(-15).decompress(file.read(), MOST_INFLATED_BYTES)) == MOST_INFLATED_BYTES:
        raise ValueError(f"it inflates to over the limit of {MOST_INFLATED_BYTES >> 20} MiB")


def _check_the_stream(pydicom: Any, file: Any) -> None:
    """Compressed pixels state a size of their own, which is what their decoder goes by."""
    syntax = file.file_meta.TransferSyntaxUID
    uids = pydicom.uid
    is_jpeg = syntax in (*uids.JPEGTransferSyntaxes, *uids.JPEGLSTransferSyntaxes)
    if not (is_jpeg or syntax in uids.JPEG2000TransferSyntaxes):
        return
    if not pydicom.pixels.get_decoder(syntax).is_available:
        _extra("libjpeg" if is_jpeg else "openjpeg", "DICOM")
    stream = pydicom.encaps.get_frame(file.PixelData, 0, number_of_frames=1)
    _check_size(*(_jpeg_size(stream) if is_jpeg else Image.open(io.BytesIO(stream), formats=["JPEG2000"]).size))


def _jpeg_size(stream: bytes) -> tuple[int, int]:
    """Pillow refuses the header of a JPEG that has over 8 bits, and libjpeg reads on past it."""
    place = 2
    while stream[place + 1] not in JPEG_FRAMES:
        is_filling = stream[place + 1] == 0xFF
        place += 1 if is_filling else 2 + int.from_bytes(stream[place + 2 : place + 4])
    height, width = struct.unpack_from(">HH", stream, place + 5)
    return width, height


def _greys(pixels: Any, file: Any, stored: np.ndarray, inverted: bool) -> Image.Image:
    """Applies the rescale, then the first window, or else the first look-up table (DICOM part 3, C.11)."""
    values = pixels.apply_modality_lut(stored, file)
    if file.get("WindowCenter") is not None and file.get("WindowWidth"):
        centre, width = (float(np.ravel(file.get(tag))[0]) for tag in ("WindowCenter", "WindowWidth"))
        if (function := file.get("VOILUTFunction")) == "SIGMOID":
            return _between(np.tanh(2 * (values - centre) / width), -1, 1, inverted)
        return _between(values, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"), inverted)
    if file.get("VOILUTSequence"):
        bits = file.VOILUTSequence[0].LUTDescriptor[2]
        return _between(pixels.apply_voi(np.rint(values).astype(np.int32), file), 0, 2**bits - 1, inverted)
    if file.get("Modality") == "CT":
        return _between(values, *HOUNSFIELD, inverted)
    if file.BitsAllocated <= 8:
        return _between(values, 0, 2**file.BitsStored - 1, inverted)
    # With no window, the bit depth sets the contrast.
    image = Image.fromarray(np.rint(values).clip(0, 65_535).astype(np.uint16))
    highest = 2 ** (file.BitsStored - file.PixelRepresentation) - 1  # The sign takes a bit.
    white = int(pixels.apply_modality_lut(np.array([0, highest]), file).max())
    image.info[INVERTED] = inverted
    image.info[STATED_BITS] = 16 if file.BitsStored >= 16 else int(np.clip(white.bit_length(), 8, 16))
    return image


def _between(values: np.ndarray, black: float, white: float, inverted: bool = False) -> Image.Image:
    shares = ((values.astype(np.float32) - black) / max(white - black, 1e-6)).clip(0, 1)
    return Image.fromarray(np.rint(255 * (1 - shares if inverted else shares)).astype(np.uint8))
