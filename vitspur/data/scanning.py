"""A scan gives each image file's digest and depth. The next start reads only the files that have changed."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitspur import cache, threads
from vitspur.data.formats import images, metadata
from vitspur.data.formats.packed import File, Packed
from vitspur.progress import Advance

# A file as new as this could change again within one tick of its clock.
SETTLING_NANOSECONDS = 2 * 10**9
FILES_AT_A_TIME = 64


class Measurement(NamedTuple):
    """Says what a scan keeps of each file, beside its `sha256`."""

    fields: list[Any]  # as for a NumPy record
    measure: Callable[[bytes], tuple[Any, ...]]
    version: int


def _levels(content: bytes) -> images.Levels:
    levels = None if content.startswith(metadata.JPEG) else images.levels(content)
    return levels or images.Levels(-1)


# `brightest` is -1 unless the file has 16 bits.
DEPTHS = Measurement([("brightest", "i4"), ("stated_bits", "i1")], _levels, version=2)


def scan(
    paths: Sequence[File], advance: Advance, measurement: Measurement = DEPTHS
) -> tuple[np.ndarray, dict[int, Exception]]:
    """Returns a record for each file, and by their places the reasons why some have none."""
    names = [str(path) for path in paths]
    problems: dict[int, Exception] = {}
    began = time.time_ns()
    key = [measurement.version, str(measurement.fields), str(Path.cwd()), names]
    cached = cache.Arrays("scans")
    scans = cached.read(key)
    if scans is None:
        scans = np.zeros(len(names), [("stamp", "i8", 4), ("sha256", "S64"), *measurement.fields])

    def stamp(place: int) -> tuple[int, ...]:
        try:
            file = paths[place]
            status = os.stat(file.container if isinstance(file, Packed) else names[place])
            if isinstance(file, Path) and status.st_size > metadata.MAX_BYTES:
                raise ValueError(f"over the limit of {metadata.MAX_BYTES >> 30} GiB for an image")
        except (OSError, ValueError) as error:
            problems[place] = error
            return 0, 0, 0, 0
        # No program can set back the change time.
        return status.st_size, status.st_ino % 2**63, status.st_mtime_ns, status.st_ctime_ns

    def read(places: np.ndarray) -> int:
        for place in places.tolist():
            try:
                content = paths[place].read_bytes()
            except OSError as error:
                problems[place] = error
                continue
            scans[place] = stamps[place], hashlib.sha256(content).hexdigest(), *measurement.measure(content)
        return len(places)

    stamps: np.ndarray = np.fromiter(map(stamp, range(len(names))), np.dtype((np.int64, 4)), len(names))
    stale = np.flatnonzero((stamps != scans["stamp"]).any(axis=1) & stamps.any(axis=1))
    advance(len(names) - len(stale))
    for count in threads.in_order(read, np.split(stale, range(FILES_AT_A_TIME, len(stale), FILES_AT_A_TIME))):
        advance(count)
    scans[list(problems)] = np.zeros((), scans.dtype)
    if len(stale):
        scans["stamp"][stamps[:, 3] > began - SETTLING_NANOSECONDS] = 0
        cached.write(key, scans)
    return scans, problems
