"""All that the cache holds can be made again, and so it is, with a line of notice, if it has been damaged."""

import contextlib
import io
import json
import logging
import os
import re
import shutil
import tempfile
import tokenize
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np

from vitspur import files

log = logging.getLogger(__name__)

KINDS = {
    "downloads": "weights and archives from URLs",
    "unpacked": "the contents of archives",
    "datasets": "prepared datasets",
    "reduced": "working copies of large photographs",
    "features": "backbones' features",
    "annotations": "object masks and word embeddings",
    "scans": "digests of image files",
    "checked": "marks of images that decode",
    "compiled": "compiled programs",
}
CHECKSUM_BYTES = 4


def entries(kind: str) -> list[Path]:
    """Returns only what is named after a digest, in case VITSPUR_CACHE is a folder that holds other things too."""
    found = (files.cache_root() / kind).glob("*/*" if kind == "datasets" else "*")
    return sorted(path for path in found if re.search(r"(^|-)[0-9a-f]{32}", path.name))


def size(entry: Path) -> int:
    return sum(os.lstat(path).st_size for path in _files_in(entry).values())


def remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    entry.unlink(missing_ok=True)


def discard_damaged(entry: Path) -> None:
    log.warning("%s in the cache is damaged, so it is being made again.", entry)
    remove(entry)


def seal(entry: Path) -> None:
    """Notes the size, time and checksum of a file, or of each in a folder."""
    notes = {name: [*_stamp(path), _checksum(path)] for name, path in _files_in(entry).items()}
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        (draft := Path(folder, "seal")).write_text(json.dumps(notes))
        draft.replace(_seal_of(entry))


def check(entry: Path) -> None:
    """Discards an entry that differs from its seal. Only a file whose time has changed is read."""
    if not (entry.exists() and _seal_of(entry).exists()):
        return
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        found = [(f"{entry}{name}", *note) for name, note in json.loads(_seal_of(entry).read_bytes()).items()]
        touched = [(path, checksum) for path, *stamp, checksum in found if _stamp(path) != stamp]
        if all(_checksum(path) == checksum for path, checksum in touched):
            if touched:
                seal(entry)
            return
    discard_damaged(entry)
    _seal_of(entry).unlink()


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path | None]:
    """Yields a draft that becomes `folder` on success, or None if that exists and is sound."""
    with filelock.FileLock(f"{folder}.seal.lock"):
        check(folder)
        if not _seal_of(folder).exists():  # It was cut off.
            remove(folder)
        with files.building(folder) as draft:
            yield draft
        if draft:
            seal(folder)


def read_array(path: Path) -> np.ndarray | None:
    """Returns None if the cache lacks the array, or if it was damaged."""
    try:
        content = path.read_bytes()
        array = np.lib.format.read_array(file := io.BytesIO(content))
        if file.read() == _tail(memoryview(content)[:-CHECKSUM_BYTES]):
            return array
    except FileNotFoundError:
        return None
    except (ValueError, EOFError, SyntaxError, MemoryError, tokenize.TokenError):
        pass
    discard_damaged(path)
    return None


def write_array(path: Path, array: np.ndarray) -> None:
    """Writes under a name of its own first, as several processes may have the same array."""
    np.save(content := io.BytesIO(), array)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (draft := Path(folder, "draft")).write_bytes(content.getvalue() + _tail(content.getbuffer()))
        draft.replace(path)


def _tail(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


def _seal_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.seal")


def _files_in(entry: Path) -> dict[str, str]:
    """Returns the paths of the entry's files, by what each adds to the entry's own."""
    below = [f"{folder}/{name}" for folder, _, names in os.walk(entry) for name in names]
    return {path.removeprefix(str(entry)): path for path in (below if entry.is_dir() else [str(entry)])}


def _stamp(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while part := file.read(1 << 20):
            checksum = zlib.crc32(part, checksum)
    return checksum
