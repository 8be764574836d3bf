"""A mask says where in an image its object lies."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image
from scipy import ndimage

from vitspur import files, threads
from vitspur.data.formats import folders, images, metadata
from vitspur.data.records import Record, Source
from vitspur.errors import InputError, first_few

KEY = "data.masks"
SHAPE_TOLERANCE = 0.03

# A file, or a grid of any size in which the object is over 0.5.
Mask = Path | np.ndarray


@dataclasses.dataclass(frozen=True)
class Masks:
    by_id: Mapping[str, Mask]
    fingerprint: str = ""  # of files

    def coverage(self, name: str, grid: int) -> np.ndarray | None:
        """Returns the object's share of each patch, or None if the image has no mask or an empty one."""
        if name not in self.by_id or not (mask := decode(self.by_id[name])).any():
            return None
        # First to a size that the grid divides, so that a pixel across two patches counts in both.
        fine = Image.fromarray(mask).resize((32 * grid,) * 2, Image.Resampling.BOX)
        return np.asarray(fine.reduce(32), np.float64)


def read(location: str, source: Source, every_split: bool = False) -> Masks:
    """Returns the test images' masks, or those of `every_split`."""
    folder = folders.as_folder(location, KEY)
    folder = folders.search(folder, ["segmentations"], Path.is_dir) or folder
    matched = _match(folder, source.records)
    sought = source.records if every_split else source.in_split("test") or source.records
    if not (wanted := [record for record in sought if record.id in matched]):
        example = file_name(sought[0].id, parts=2)
        which = "any" if sought is source.records else "a test"
        raise InputError(f"{KEY}: {location} has no mask of {which} image. They are named as in {example}.")
    digests = list(threads.in_order(lambda record: _check(matched[record.id], record), wanted))
    return Masks({record.id: matched[record.id] for record in wanted}, files.digest(digests))


def file_name(image: str, parts: int = 0) -> str:
    """Returns a relative path under which the image's mask is found, of all its parts or of the last few."""
    whole = _parts(image)[bool(PureWindowsPath(image).anchor) :]
    below = itertools.takewhile(lambda part: part != "..", reversed(whole))
    return "/".join(list(below)[::-1][-parts:]) + ".png"


def _parts(path: str | Path) -> tuple[str, ...]:
    parsed = PureWindowsPath(path)  # which reads both kinds of slash
    return (*parsed.parent.parts, parsed.stem)


def _match(folder: Path, records: Iterable[Record]) -> dict[str, Path]:
    """Returns each record's mask. Suffixes aside, one of the two paths must end with the other."""
    by_ending, by_whole = (collections.defaultdict[tuple[str, ...], list[Path]](list) for _ in range(2))
    for path in folders.images_below(folder):
        parts = _parts(path.relative_to(folder))
        by_whole[parts].append(path)
        for start in range(len(parts)):
            by_ending[parts[start:]].append(path)

    matched = {}
    owners: dict[Path, str] = {}
    for record in records:
        parts = _parts(record.id)
        shorter = (by_whole.get(parts[start:]) for start in range(1, len(parts)))
        if matches := by_whole.get(parts) or by_ending.get(parts) or next(filter(None, shorter), None):
            if len(matches) > 1:
                listed = first_few([str(path) for path in matches], 3)
                raise InputError(
                    f"{KEY}: several files could be the mask of {record.id} ({listed}). Name their folder."
                )
            if owners.setdefault(matches[0], record.id) != record.id:
                raise InputError(
                    f"{KEY}: {matches[0]} could be the mask of {owners[matches[0]]} or of {record.id}. "
                    "Put the masks in the same subfolders as their images."
                )
            matched[record.id] = matches[0]
    return matched


def _check(path: Path, record: Record) -> str:
    try:
        height, width = decode(path).shape
    except images.UNREADABLE as error:
        raise InputError(f"{KEY}: cannot read {path} ({error}). Restore or remove it.") from None
    image = images.decode(record.image)
    if not math.isclose(width / height, image.width / image.height, rel_tol=SHAPE_TOLERANCE):
        raise InputError(
            f"{KEY}: {path} is {width} x {height}, but {record.id} is {image.width} x {image.height}. "
            "A mask must have its image's shape."
        )
    return files.sha256(path)


def covered(mask: Mask, size: tuple[int, int], cut: float = 0.5) -> np.ndarray:
    """Returns which pixels of an image of that width and height are the object's. A lower `cut` widens a found mask."""
    values = Image.fromarray(decode(mask)).resize(size, Image.Resampling.BICUBIC)
    if isinstance(mask, Path):  # A user's mask is taken as it is.
        return np.asarray(values) > 0.5
    # A found one misses plain patches within the object: all that the outside does not reach is filled.
    parts, _ = ndimage.label(np.pad(np.asarray(values) <= cut, 1, constant_values=True))
    return np.asarray(parts[1:-1, 1:-1] != parts[0, 0])


def decode(mask: Mask) -> np.ndarray:
    """Returns the mask with its brightest value as 1, so that 0/1, 0/255 and coloured masks all read alike."""
    if isinstance(mask, np.ndarray):
        return mask.astype(np.float32)
    with images.open_within_limit(mask) as stored:
        image = metadata.upright(stored)
    if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        values = np.asarray(image)
    else:
        colours, alpha = np.split(np.asarray(image.convert("RGBA")), [3], axis=-1)
        values = (alpha if alpha.min() < alpha.max() else colours).max(axis=-1)
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError("its values are not all finite and at least 0")
    return values.astype(np.float32) / np.float32(values.max() or 1)
