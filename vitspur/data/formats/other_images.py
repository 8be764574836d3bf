"""HEIC and DICOM files are read through libraries that come as extras."""

import importlib
import io
import warnings
from typing import Any

import numpy as np
from PIL import Image

from vitspur.errors import InputError, first_line

MAX_PIXELS = 80_000_000
SUFFIXES = (".heic", ".heif", ".hif", ".dcm", ".dicom")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# In a 16-bit image's `info`: its highest level is black.
INVERTED = "vitspur inverted"
# In the same place: how many of its bits the file says that it uses.
STATED_BITS = "vitspur stated bits"
HOUNSFIELD = (-1024, 3071)  # the range of a CT that states no window


class MissingExtraError(InputError):
    pass


def read(content: bytes) -> Image.Image | None:
    """Returns None if the file is neither kind."""
    if content[128:132] == b"DICM":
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
    except Exception as error:  # These libraries raise whatever the damage leads them to.
        raise ValueError(f"as {kind}, {' '.join(str(error).split())[:300] or first_line(error)}") from None


def _extra(module: str, kind: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtraError(
            f"{kind} files need an extra. In vitspur's folder: pip install '.[{kind.lower()}]'"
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
        raise ValueError("it is deflated, and so could expand past any limit. Save it with another transfer syntax")
    file = pydicom.dcmread(io.BytesIO(content))
    if "PixelData" not in file:
        raise ValueError("it holds no image")
    _check_size(file.Columns, file.Rows * (frames := int(file.get("NumberOfFrames") or 1)))
    if frames > 1:
        raise ValueError(f"it has {frames:,} frames, and vitspur reads single images")
    stored = pydicom.pixels.pixel_array(file)
    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(stored, file)
        return _between(colours, 0, np.iinfo(colours.dtype).max)
    if not kind.startswith("MONOCHROME"):
        return _between(stored, 0, 2**file.BitsStored - 1)
    return _greys(pydicom.pixels, file, stored, inverted=kind == "MONOCHROME1")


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
