"""This module has the cache folder, digests and atomic writes."""

import atexit
import contextlib
import errno
import functools
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import platformdirs
from etils import epath

from vitspur import buckets
from vitspur.buckets import Location
from vitspur.errors import NEWER, InputError, NewerFormatError

log = logging.getLogger(__name__)

AUDIT_FORMAT = "vitspur audit"  # tells an audit's folder from a run's
DRAFT = ".vitspur-draft"
# In a draft that has begun to move: the names that are new to the folder.
MOVING = ".moving.json"
PART = 1 << 24  # characters to encode at a time


def cache_root() -> Path:
    return Path(os.environ.get("VITSPUR_CACHE") or platformdirs.user_cache_dir("vitspur")).expanduser().absolute()


def cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(
                f"Cannot create {folder} ({error.strerror}). Set VITSPUR_CACHE to a writable folder."
            ) from None
    return _stand_in_for(folder)


@functools.cache
def _stand_in_for(read_only: Path) -> Path:
    """Returns a temporary folder with links to the entries of a folder that cannot be written."""
    _say_read_only(cache_root())
    folder = Path(tempfile.mkdtemp(prefix="vitspur-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for entry in read_only.glob("*"):
        if entry.suffix not in (".lock", ".partial"):
            (folder / entry.name).symlink_to(entry)
    return folder


@functools.cache
def _say_read_only(root: Path) -> None:
    log.warning("The cache %s is read-only, so nothing new is kept. VITSPUR_CACHE names another folder.", root)


def sha256(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(content: object) -> str:
    """Returns the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def read_json(path: Location) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return content


def check_version(path: Location, content: dict[str, Any], newest: int) -> None:
    version = content.get("format_version")
    if isinstance(version, int) and version > newest:
        raise NewerFormatError(f"{path} {NEWER}")


@contextlib.contextmanager
def replacing(path: Location) -> Iterator[BinaryIO]:
    """Yields a draft that replaces `path` on success. Its name is fixed, so a retry clears what a crash left."""
    if buckets.is_remote(path):
        with buckets.uploading(path) as file:
            yield file
        return
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write does not say of what.
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Location, content: str | bytes) -> None:
    with replacing(path) as file:
        for part in (content[start : start + PART] for start in range(0, len(content), PART)):
            # A file name that is not UTF-8 goes out as it came.
            file.write(part.encode(errors="surrogateescape") if isinstance(part, str) else part)


def write_json(path: Location, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def remove_folder(folder: Location) -> None:
    if folder.exists():
        epath.Path(folder).rmtree()


def check_empty(folder: Path, flag: str = "--output") -> None:
    """Refuses a folder that holds anything but hidden files and what an interrupted `filling` left."""
    if folder.exists() and (not folder.is_dir() or set(folder.glob("[!.]*")) - set(_moved(folder))):
        raise InputError(f"{flag}: {folder} is not empty: it already holds something else. Name a new or empty folder.")


@contextlib.contextmanager
def filling(folder: Path, last: str, may_hold_files: bool = False, flag: str = "--output") -> Iterator[Path]:
    """Yields a draft whose content moves into `folder` on success. `last` moves last, to mark the folder as complete.

    The draft lies within, since a folder that the user names may be a mount point, which cannot be replaced.
    """
    draft = folder / DRAFT
    lock = folder / ".vitspur-lock"
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(lock, flag):
        try:
            _take_back(folder, last)
            if not may_hold_files:
                check_empty(folder, flag)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            yield draft
            names = sorted((path.name for path in draft.iterdir()), key=lambda name: name == last)
            write_json(draft / MOVING, {"new": [name for name in names if not (folder / name).exists()]})
            for path in map(draft.joinpath, names):
                if (folder / path.name).is_dir():
                    shutil.copytree(path, folder / path.name, copy_function=os.replace, dirs_exist_ok=True)
                else:
                    path.replace(folder / path.name)
        finally:
            _take_back(folder, last)
            shutil.rmtree(draft, ignore_errors=True)
            lock.unlink()
            if is_new and not any(folder.iterdir()):
                folder.rmdir()


def _moved(folder: Path) -> list[Path]:
    """Returns what a `filling` has moved, among the folder's own entries only: its list could name any path."""
    listing = folder / DRAFT / MOVING
    names = read_json(listing)["new"] if listing.exists() else []
    return [path for path in folder.iterdir() if path.name in names]


def _take_back(folder: Path, last: str) -> None:
    """Removes what a `filling` had moved when it was cut off."""
    if (folder / DRAFT / last).exists():
        for path in _moved(folder):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)


def exclusive(lock: Path, flag: str) -> contextlib.AbstractContextManager[object]:
    """Holds the folder of `lock` for this process, or refuses at once."""
    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another vitspur is running in {lock.parent}. Wait for it, or use another {flag}.") from None


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path | None]:
    """Yields a draft that becomes `folder` on success, or None if `folder` exists. Other processes wait their turn."""
    draft = folder.with_name(f"{folder.name}.partial")
    with filelock.FileLock(f"{folder}.lock"):
        if folder.exists():
            yield None
            return
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
