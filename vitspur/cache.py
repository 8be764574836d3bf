"""All that the cache holds can be made again, and so it is, with a line of notice, if it has been damaged."""

import contextlib
import io
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
import tokenize
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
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
# How its files begin, by their suffix. Only the second kind is still written, but users' caches hold all three.
SIGNATURES = {"": b"\x93NUMPY", ".npy": b"\x93NUMPY", ".sqlite": b"SQLite format 3"}


def entries(kind: str) -> list[Path]:
    """Returns what vitspur has written, by its name and its content. VITSPUR_CACHE may hold the user's files too."""
    folders = [files.cache_root() / kind]
    if kind == "datasets":
        folders = [folder for folder in _children(folders[0]) if folder.is_dir()]
    return [path for folder in folders for path in _children(folder) if _is_ours(path)]


def _children(folder: Path) -> list[Path]:
    """Follows no link."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if not path.is_symlink())


def _is_ours(path: Path) -> bool:
    if re.fullmatch(r".+-[0-9a-f]{64}-(cache|atime)", path.name):  # JAX's
        return path.is_file()
    named = re.fullmatch(r"[0-9a-f]{32}(.*)", path.name)
    if not named:
        return False
    suffix = named[1]
    if path.is_dir():
        return _seal_of(path).is_file() or suffix == ".partial"
    if suffix in (".lock", ".seal.lock") or (path.parent.name, suffix) == ("checked", ""):
        return path.stat().st_size == 0
    if path.suffix == ".seal":
        return bool(_sealed(path.with_suffix("")))
    if suffix in SIGNATURES:
        with path.open("rb") as file:
            return file.read(16).startswith(SIGNATURES[suffix]) and (suffix == ".sqlite" or _has_checksum(path))
    return _seal_of(path).is_file()


def _has_checksum(path: Path) -> bool:
    content = path.read_bytes()
    return content.endswith(_tail(memoryview(content)[:-CHECKSUM_BYTES]))


def _sealed(entry: Path) -> dict[str, list[int]]:
    """Returns the size, time and checksum of each of the entry's files, or nothing if it has no seal."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        notes = json.loads(_seal_of(entry).read_bytes())
        return {f"{entry}{name}": [size, time, checksum] for name, (size, time, checksum) in notes.items()}
    return {}


def clear(doomed: Sequence[Path]) -> None:
    """Removes entries, less any file in them that was changed or added since they were sealed."""
    for entry in sorted(doomed, key=lambda path: path.suffix == ".seal"):
        sealed = _sealed(entry)
        if not sealed:
            remove(entry)
            continue
        for path in _files_in(entry).values():
            if path in sealed and not Path(path).is_symlink():
                *stamp, checksum = sealed[path]
                if _stamp(path) == stamp or _checksum(path) == checksum:
                    Path(path).unlink()
        for folder, _, _ in os.walk(entry, topdown=False):
            with contextlib.suppress(OSError):  # It holds something of the user's.
                Path(folder).rmdir()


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
        draft = Path(folder, "seal")
        draft.write_text(json.dumps(notes))
        draft.replace(_seal_of(entry))


def check(entry: Path) -> None:
    """Discards an entry that differs from its seal. Only a file whose time has changed is read."""
    if not (entry.exists() and _seal_of(entry).exists()):
        return
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        noted = [(f"{entry}{name}", *note) for name, note in json.loads(_seal_of(entry).read_bytes()).items()]
        touched = [(path, checksum) for path, *stamp, checksum in noted if _stamp(path) != stamp]
        if all(_checksum(path) == checksum for path, checksum in touched):
            if touched:
                seal(entry)
            return
    discard_damaged(entry)
    _seal_of(entry).unlink()


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path | None]:
    """Yields a draft that becomes `folder` on success, or None if that exists and is intact."""
    with filelock.FileLock(f"{folder}.seal.lock"):
        check(folder)
        if not _seal_of(folder).exists():  # It was cut off.
            remove(folder)
        with files.building(folder) as draft:
            yield draft
        if draft:
            seal(folder)


class Arrays:
    """Keeps arrays of one kind, each in a file with a checksum. A key is anything that JSON can hold."""

    def __init__(self, kind: str) -> None:
        self._folder = files.cache_folder(kind)

    def read(self, key: object) -> np.ndarray | None:
        """Returns None if the cache lacks the array, or if it was damaged."""
        path = self._path(key)
        try:
            content = path.read_bytes()
            file = io.BytesIO(content)
            array = np.lib.format.read_array(file)
            if file.read() == _tail(memoryview(content)[:-CHECKSUM_BYTES]):
                return array
        except FileNotFoundError:
            return None
        except (ValueError, EOFError, SyntaxError, MemoryError, tokenize.TokenError):
            pass
        discard_damaged(path)
        return None

    def write(self, key: object, array: np.ndarray) -> None:
        """Writes under a name of its own first, as several processes may have the same array."""
        content = io.BytesIO()
        np.save(content, array)
        # A full disk only costs time.
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=self._folder) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(content.getvalue() + _tail(content.getbuffer()))
            draft.replace(self._path(key))

    def for_each(
        self, maker: object, items: Sequence[str], compute: Callable[[list[int]], Iterable[np.ndarray]]
    ) -> list[np.ndarray]:
        """Returns what `maker` makes of each item. `compute` takes the places of the new ones, and yields batches."""
        places = {item: place for place, item in enumerate(items)}
        arrays = {item: array for item in places if (array := self.read([maker, item])) is not None}
        missing = [place for item, place in places.items() if item not in arrays]
        if missing:
            computed = itertools.chain.from_iterable(compute(missing))
            for place, array in zip(missing, computed, strict=True):
                arrays[items[place]] = array
                self.write([maker, items[place]], array)
        return [arrays[item] for item in items]

    def _path(self, key: object) -> Path:
        return self._folder / f"{files.digest(key)[:32]}.npy"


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
