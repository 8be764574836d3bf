"""What an annotator makes of one image or text is cached under the content of both, whatever set it is in."""

import contextlib
import io
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from vitspur import cache, files

FORMAT_VERSION = 1


def rows(
    identity: object, keys: Sequence[str], compute: Callable[[list[int]], Iterable[np.ndarray]]
) -> list[np.ndarray]:
    """Returns an array for each key. `compute` gets the places of the missing keys, and yields batches of theirs."""
    path = files.cache_folder("annotations") / f"{files.digest([FORMAT_VERSION, identity])[:32]}.sqlite"
    try:
        found = _stored(path, keys)
    except sqlite3.OperationalError:  # It is locked, or the disk is full.
        raise
    except (sqlite3.DatabaseError, ValueError, EOFError):
        cache.discard_damaged(path)
        found = _stored(path, keys)
    with _opened(path) as table:
        missing = list({key: place for place, key in enumerate(keys) if key not in found}.values())
        computed = (row for batch in compute(missing) for row in batch) if missing else ()
        for place, row in zip(missing, computed, strict=True):
            found[keys[place]] = row
            np.save(npy := io.BytesIO(), row)
            table.execute("INSERT OR REPLACE INTO arrays VALUES (?, ?)", [keys[place], npy.getvalue()])
    return [found[key] for key in keys]


def _opened(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout=600, isolation_level=None))


def _stored(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    with _opened(path) as table:
        table.execute("CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, npy BLOB)")
        stored = (table.execute("SELECT key, npy FROM arrays WHERE key = ?", [key]).fetchone() for key in keys)
        return {key: np.load(io.BytesIO(npy)) for key, npy in filter(None, stored)}
