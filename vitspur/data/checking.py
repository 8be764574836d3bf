"""Every image is read before training, so that a bad one does not stop a run hours in."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from vitspur import files, threads
from vitspur.data import scanning
from vitspur.data.formats import depths, images
from vitspur.data.formats.other_images import MissingExtraError
from vitspur.data.formats.packed import File
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.progress import Advance, Progress, unseen

# A source that is refused anyway has its damaged images listed too, unless finding them would take minutes.
DECODED_BEFORE_REFUSING = 20_000


class Scanned(NamedTuple):
    records: Sequence[Record]  # each with its depth
    digests: list[str]
    bit_depth: int  # 0 unless all 16-bit files share one
    notes: list[str]


def scanned(
    records: Sequence[Record], key: str, progress: Progress, bit_depth: int = 0, infers_depth: bool = True
) -> Scanned:
    """Reads every image. Errors name `key`, the setting that they came from.

    Without a `bit_depth`, each 16-bit file has its own. With `infers_depth`, which is for data that a model is yet to
    be fitted on, they share the least depth that holds them all, unless every file states one.
    """
    rows = [row for row, record in enumerate(records) if isinstance(record.image, File)]
    with progress("Reading", "images", 0, len(rows)) as advance:
        scans, errors = scanning.scan([cast(File, records[row].image) for row in rows], advance)
    problems = [problem(records[rows[place]], error) for place, error in sorted(errors.items())]
    if problems and len(records) <= DECODED_BEFORE_REFUSING:
        problems += undecodable([records[row] for place, row in enumerate(rows) if place not in errors], unseen)
    refuse(problems, len(records), key)

    digests = [
        hashlib.sha256(record.image.tobytes()).hexdigest() if isinstance(record.image, np.ndarray) else ""
        for record in records
    ]
    for row, digest in zip(rows, scans["sha256"].tolist(), strict=True):
        digests[row] = digest.decode()
    deep = scans["brightest"] >= 0  # the 16-bit files
    if not deep.any():
        return Scanned(records, digests, bit_depth, [])
    deep_rows = np.array(rows)[deep].tolist()
    levels = [images.Levels(*fields) for fields in scans[deep][["brightest", "stated_bits"]].tolist()]
    shared = bit_depth or (_shared_depth(levels) if infers_depth else 0)
    records = list(records)
    for row, own in zip(deep_rows, levels, strict=True):
        depth = shared or _own_depth(records[row], own, key)
        if depth < images.FULL_DEPTH:
            records[row] = dataclasses.replace(records[row], bit_depth=depth)
            digests[row] = files.digest([digests[row], depth])
    notes = _on_depth(scans["brightest"][deep], shared, bool(bit_depth), key) if shared else []
    return Scanned(records, digests, shared, notes)


def _shared_depth(levels: Sequence[images.Levels]) -> int:
    """Returns 0 if each file states a depth of its own."""
    stated = [file.stated_bits for file in levels if 0 < file.stated_bits < images.FULL_DEPTH]
    if len(stated) == len(levels):
        return 0
    return max([depths.bits_for(max(file.brightest for file in levels)), *stated])


def _own_depth(record: Record, levels: images.Levels, key: str) -> int:
    try:
        return depths.own_depth(levels)
    except depths.UnknownDepthError as error:
        raise InputError(f"{key}: cannot read {record.image}: {error}.") from None


def _on_depth(levels: np.ndarray, depth: int, given: bool, key: str) -> list[str]:
    notes = []
    usual = depths.bits_for(int(np.quantile(levels, 0.5, method="higher")))
    if not given and depth < images.FULL_DEPTH:
        notes.append(
            f"{key}: the 16-bit images use only their low {depth} bits (the brightest pixel is {levels.max():,}), so "
            f"all {len(levels):,} are read with {2**depth - 1:,} as white. data.bit_depth sets another depth."
        )
    if usual <= depth - depths.DARK_BITS:
        notes.append(
            f"{key}: most 16-bit images use only their low {usual} bits, so at a depth of {depth} they are nearly "
            f"black. A new run or audit with data.bit_depth={usual} keeps their contrast."
        )
    if clipped := int((levels >> depth > 0).sum()):
        notes.append(f"{key}: {clipped:,} images have pixels above the depth of {depth} bits, which become white.")
    return notes


def undecodable(records: Sequence[Record], advance: Advance) -> list[str]:
    problems = []
    for record, file in zip(records, threads.in_order(checked_file, records), strict=True):
        if isinstance(file, Exception):
            problems.append(problem(record, file))
        advance(1)
    return problems


def checked_file(record: Record) -> bytes | Exception:
    """Returns the file to store, which has the record's depth applied."""
    if isinstance(record.image, np.ndarray):
        return images.encode_png(record.image)
    try:
        image = images.decode(record.file)
        return record.image.read_bytes() if record.file is record.image else images.encode_png(np.asarray(image))
    except MissingExtraError as error:
        raise InputError(f"Cannot read {record.image}: {error}") from None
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
        or_skip = " or set data.skip=unreadable" if key == "data.source" else ""
        raise InputError(
            f"{key}: {len(problems):,} of {total:,} images cannot be read. {hint}"
            f"Restore them, or remove their rows{or_skip}. "
            f"The first:{''.join(shown)}"
        )
