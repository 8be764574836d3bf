"""One .npz has the images and the labels of each split, as MedMNIST's and Keras's do."""

import functools
import io
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from vitspur.data.formats import folders, packed, sheets, split_names, tables
from vitspur.data.formats.catalogues import base
from vitspur.data.formats.catalogues.base import Catalogue, Item
from vitspur.data.formats.other_images import MAX_PIXELS
from vitspur.data.formats.packed import Packed
from vitspur.errors import InputError, first_few

KIND = "a .npz file"
IMAGES = re.compile(r"images?|imgs?|x|data")
LABELS = re.compile(r"labels?|targets?|y")
BLOCK_BYTES = 1 << 20
MOST_BLOCKS = 512  # of one array. Each costs a copy of the decompressor, 40 kB.
PACKED_AT_A_TIME = 1 << 14
LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip's member: the lengths of its name and its extra field


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    size: int  # of the header itself


class Bookmark(NamedTuple):
    offset: int  # in the file
    decompressor: Any  # None if the array is stored as it is


def read(path: Path) -> Catalogue:
    with sheets.explaining(path, KIND), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        folders.check_expansion(path, sum(member.file_size for member in members.values()), path.stat().st_size)
        pairs = _pairs(list(members), path)
        items = []
        has_lists = False
        for split, (of_images, of_labels) in pairs.items():
            images = _Images(path, archive, members[of_images])
            labels = _labels(archive, members[of_labels], len(images), path)
            has_lists |= labels.ndim > 1
            for row, label in enumerate(labels.tolist()):
                image = Packed(path, f"{of_images}[{row}]", functools.partial(images.file, row))
                items.append(Item(f"{split or of_images}/{row}", image, path, base.cells_of({"label": label}), split))
    description = f"the arrays {first_few([name for pair in pairs.values() for name in pair], 6)} of {path.name}"
    return Catalogue(description, ["label"], "label", lambda wanted: items, ["label"] if has_lists else [])


def _pairs(names: list[str], path: Path) -> dict[str, tuple[str, str]]:
    """Returns the names of each split's images and labels."""

    def by_split(kind: re.Pattern[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in names:
            words = name.lower().split("_")
            split = "_".join(word for word in words if not kind.fullmatch(word))
            if any(map(kind.fullmatch, words)) and (not split or split_names.of(split)):
                found[split] = "" if split in found else name
        return found

    images = by_split(IMAGES)
    labels = by_split(LABELS)
    if not images or images.keys() != labels.keys() or "" in (*images.values(), *labels.values()):
        raise InputError(
            f"data.source: {path} has the arrays {first_few(names, 8)}. It needs images and labels, or one such pair "
            "for each split, as in test_images and test_labels."
        )
    return {split: (images[split], labels[split]) for split in images}


def _labels(archive: zipfile.ZipFile, member: zipfile.ZipInfo, count: int, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        header = _header(file)
    is_small = math.prod(header.shape) * header.dtype.itemsize <= tables.MAX_BYTES
    if header.shape[:1] != (count,) or len(header.shape) > 2 or header.dtype.kind not in "biufUS" or not is_small:
        raise InputError(
            f"data.source: {member.filename} in {path} is {header.dtype} of shape {header.shape}. It needs a number or "
            f"a name for each of {count:,} images, or a row of 0 and 1."
        )
    with archive.open(member) as file:
        labels = np.lib.format.read_array(file, allow_pickle=False)
    labels = labels.astype({"S": str, "b": int}.get(labels.dtype.kind, labels.dtype))
    return labels.reshape(count) if labels.size == count else labels


def _header(file: IO[bytes]) -> Header:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = parse(file)
    return Header(shape, is_fortran, dtype, file.tell())


class _Images:
    """Reads any row of an array without loading it. NumPy would load it whole, and zipfile seeks from the start."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._path = path
        self._member = member
        with archive.open(member) as file:
            self._header = _header(file)
        self._is_channels_first = _is_channels_first(self._header, f"{member.filename} in {path}")
        self._row_bytes = math.prod(self._header.shape[1:]) * self._header.dtype.itemsize
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed in another way than NumPy's")
        if self._header.size + len(self) * self._row_bytes != member.file_size:
            raise ValueError(f"{member.filename} is not as large as its shape")
        self._rows_a_block = max(BLOCK_BYTES // self._row_bytes, len(self) // MOST_BLOCKS) + 1

    def __len__(self) -> int:
        return self._header.shape[0]

    def file(self, row: int) -> bytes:
        """Returns the image as Netpbm, which is quick, and the same under every version of Pillow."""
        block, place = divmod(row, self._rows_a_block)
        content = packed.IN_MEMORY.get((self, block), functools.partial(self._block, block))
        count = self._row_bytes // self._header.dtype.itemsize
        pixels = np.frombuffer(content, self._header.dtype, count, place * self._row_bytes)
        pixels = pixels.reshape(self._header.shape[1:])
        if self._is_channels_first:
            pixels = pixels.transpose(1, 2, 0)
        buffer = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(buffer, "PPM")
        return buffer.getvalue()

    def _block(self, block: int) -> bytes:
        with sheets.explaining(self._path, KIND), self._path.open("rb") as file:
            return _expand(file, self._bookmarks[block], self._block_sizes[block])[0]

    @functools.cached_property
    def _block_sizes(self) -> list[int]:
        starts = range(0, len(self), self._rows_a_block)
        return [min(self._rows_a_block, len(self) - start) * self._row_bytes for start in starts]

    @functools.cached_property
    def _bookmarks(self) -> list[Bookmark]:
        """Goes through the array once, to note where each block starts and to check it."""
        with self._path.open("rb") as file:
            file.seek(self._member.header_offset)
            lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            is_deflated = self._member.compress_type == zipfile.ZIP_DEFLATED
            bookmarks = [Bookmark(file.tell() + sum(lengths), zlib.decompressobj(-15) if is_deflated else None)]
            checksum = 0
            for size in (self._header.size, *self._block_sizes):
                content, following = _expand(file, bookmarks[-1], size)
                checksum = zlib.crc32(content, checksum)
                bookmarks.append(following)
        if checksum != self._member.CRC:
            raise ValueError(f"{self._member.filename} fails its checksum")
        return bookmarks[1:]


def _expand(file: IO[bytes], start: Bookmark, size: int) -> tuple[bytes, Bookmark]:
    """Returns so many bytes of an array from `start` on, and the place after them."""
    file.seek(start.offset)
    if start.decompressor is None:
        return file.read(size), Bookmark(start.offset + size, None)
    decompressor = start.decompressor.copy()
    content = bytearray()
    while len(content) < size:
        compressed = file.read(PACKED_AT_A_TIME)
        if decompressor.eof or not compressed:
            raise ValueError("it ends within an array")
        content += decompressor.decompress(compressed, size - len(content))
    return bytes(content), Bookmark(file.tell() - len(decompressor.unconsumed_tail), decompressor)


def _is_channels_first(header: Header, which: str) -> bool:
    """Refuses an array that holds no images."""
    shape = header.shape
    is_last = len(shape) == 3 or (len(shape) == 4 and shape[3] in (1, 3))
    is_first = len(shape) == 4 and shape[1] in (1, 3) and not is_last
    channels = 1 if len(shape) != 4 else shape[1 if is_first else 3]
    if not (is_last or is_first) or header.is_fortran or 0 in shape[1:]:
        order = " in Fortran's order" if header.is_fortran else ""
        raise InputError(
            f"data.source: {which} has the shape {shape}{order}. It needs (images, height, width), with or without "
            "1 or 3 channels, in C's order. Volumes are not read."
        )
    if header.dtype != np.uint8 and (header.dtype, channels) != (np.uint16, 1):
        raise InputError(
            f"data.source: {which} holds {header.dtype}, which does not say what level is white. Save it as uint8, "
            "from 0 to 255 and not normalised; or, if it is grey, as uint16."
        )
    if math.prod(shape[1:]) // channels > MAX_PIXELS or shape[0] > tables.MAX_LINES:
        raise InputError(
            f"data.source: {which} is over the limit of {MAX_PIXELS:,} pixels or {tables.MAX_LINES:,} images."
        )
    return is_first
