"""Every image is read before training, so that a bad one does not stop a run hours in."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitspur.data.formats import images
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.progress import Progress

MAX_IMAGE_BYTES = 1 << 30


def digests(records: Sequence[Record], key: str, progress: Progress) -> list[str]:
    """Returns each image's digest. Errors name `key`, the setting that the images came from."""
    found, problems = [], []
    with progress("Reading", "images", 0, len(records)) as advance:
        for record in records:
            try:
                found.append(hashlib.sha256(_content(record.image)).hexdigest())
            except (OSError, ValueError) as error:
                problems.append(problem(record, error))
            advance(1)
    refuse(problems, len(records), key)
    return found


def checked_file(record: Record) -> bytes | Exception:
    if isinstance(record.image, np.ndarray):
        return images.encode_png(record.image)
    try:
        images.decode(record.image)
        return record.image.read_bytes()
    except images.UNREADABLE as error:
        return error


def problem(record: Record, error: Exception) -> str:
    return f"\n  {record.image}: {getattr(error, 'strerror', None) or error}"


def refuse(problems: list[str], total: int, key: str) -> None:
    if problems:
        hint = "If they are all in another folder, check the paths. " if len(problems) == total else ""
        raise InputError(
            f"{key}: {len(problems):,} of {total:,} images cannot be read. {hint}"
            f"Restore them, or remove their rows. The first:{''.join(problems[:5])}"
        )


def _content(image: Path | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        return image.tobytes()
    if image.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"over the limit of {MAX_IMAGE_BYTES >> 30} GiB for an image")
    return image.read_bytes()
