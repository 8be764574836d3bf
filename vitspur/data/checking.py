"""Every image is read before training, so that a bad one does not stop a run hours in."""

import collections
import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitspur import files, threads
from vitspur.data.formats import images
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.progress import Advance, Progress

MAX_IMAGE_BYTES = 1 << 30
# A source that is refused anyway has its damaged images listed too, unless finding them would take minutes.
DECODED_BEFORE_REFUSING = 20_000


def digests(records: Sequence[Record], key: str, progress: Progress) -> list[str]:
    """Returns each image's digest. Errors name `key`, the setting that the images came from."""
    found, problems, opened = [], [], []
    with progress("Reading", "images", 0, len(records)) as advance:
        for record in records:
            try:
                found.append(hashlib.sha256(_content(record.image)).hexdigest())
                opened.append(record)
            except (OSError, ValueError) as error:
                problems.append(problem(record, error))
            advance(1)
    if problems and len(records) <= DECODED_BEFORE_REFUSING:
        problems += undecodable(opened, lambda amount, note="": None)
    refuse(problems, len(records), key)
    return found


def undecodable(records: Sequence[Record], advance: Advance) -> list[str]:
    problems = []
    for record, file in zip(records, threads.in_order(checked_file, records), strict=True):
        if isinstance(file, Exception):
            problems.append(problem(record, file))
        advance(1)
    return problems


def with_copies_marked(records: Sequence[Record]) -> list[Record]:
    """Sets `same_as` for files that are equal byte for byte. Only those of equal size are read."""
    by_size, copies = collections.defaultdict(list), collections.defaultdict(list)
    for row, record in enumerate(records):
        with contextlib.suppress(OSError, ValueError):  # It is refused later, with the cause.
            if isinstance(record.image, Path) and (size := record.image.stat().st_size) <= MAX_IMAGE_BYTES:
                by_size[size].append((row, record.image))
    for row, path in (member for members in by_size.values() if members[1:] for member in members):
        with contextlib.suppress(OSError):
            copies[files.sha256(path)].append(row)
    marks = {row: digest for digest, rows in copies.items() if rows[1:] for row in rows}
    return [dataclasses.replace(one, same_as=marks[row]) if row in marks else one for row, one in enumerate(records)]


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
        # One of each cause, so that a damaged file does not hide behind many that are missing.
        by_cause = {re.sub("'.*'|\\d+", "", text.rpartition(": ")[2]): text for text in reversed(problems)}
        shown = list(dict.fromkeys([*problems[:5], *by_cause.values()]))[:10]
        raise InputError(
            f"{key}: {len(problems):,} of {total:,} images cannot be read. {hint}"
            f"Restore them, or remove their rows{' or set data.skip=unreadable' * (key == 'data.source')}. "
            f"The first:{''.join(shown)}"
        )


def _content(image: Path | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        return image.tobytes()
    if image.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"over the limit of {MAX_IMAGE_BYTES >> 30} GiB for an image")
    return image.read_bytes()
