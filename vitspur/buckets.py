"""In a `gs://` bucket a file appears whole or not at all, and nothing can be appended or renamed."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import fsspec.config
from etils import epath

from vitspur.errors import InputError, VitspurError

Location: TypeAlias = Path | epath.Path

# Else gcsfs never sees what another machine writes after it has listed a folder.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)


def locate(workdir: str | Location) -> Location:
    """Returns the workdir as a local or a bucket path, without touching it."""
    text = os.fspath(workdir)
    if "://" not in text and not text.lower().startswith("gs:"):
        return Path(text).expanduser()
    # Tools for buckets read these four as wildcards or a version.
    if not re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]+/[^*?\[#/][^*?\[#]*", text):
        raise InputError(
            f"--workdir must be a folder on this machine, or gs://BUCKET/FOLDER without * ? [ or #; not {text}."
        )
    return epath.Path(text)


def is_remote(path: Location) -> bool:
    return os.fspath(path).startswith("gs://")


def copy(source: Location, target: Location) -> None:
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


@contextlib.contextmanager
def uploading(path: epath.Path) -> Iterator[BinaryIO]:
    """Yields a local file and uploads it on success. A remote one that was closed on an error would pass for whole."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "draft").open("wb") as file:
            yield file
        copy(Path(folder, "draft"), path)


def upload_folder(source: Path, target: epath.Path, last: str) -> None:
    """Uploads a folder with `last` at the end, so that its presence means that the rest is complete."""
    for path in sorted(filter(Path.is_file, source.rglob("*")), key=lambda path: path == source / last):
        copy(path, target / path.relative_to(source))


def remove_folder(folder: epath.Path, first: str) -> None:
    """Removes a folder, beginning with `first`, so that what remains never looks complete."""
    (folder / first).unlink(missing_ok=True)
    if folder.exists():
        folder.rmtree()


@contextlib.contextmanager
def on_disk(folder: Location) -> Iterator[Path]:
    """Yields the folder itself, or a copy that lasts as long as the block."""
    if not is_remote(folder):
        yield Path(folder).absolute()
        return
    with tempfile.TemporaryDirectory() as scratch:
        _download(folder, Path(scratch))
        yield Path(scratch)


def take_over(marker: epath.Path) -> Callable[[], None]:
    """Claims a folder without a lock, which a preempted machine would never give back. The newest claim holds.

    Returns a check to make before writing.
    """
    ours = uuid.uuid4().hex
    try:
        marker.write_text(ours)
    except Exception as error:  # gcsfs has no common class for a missing bucket, credential or permission.
        raise InputError(
            f"--workdir: cannot write to {marker.parent} ({error}). Check that the bucket exists, and that this "
            "machine's account may write to it."
        ) from None

    def check() -> None:
        if marker.read_text() != ours:
            raise VitspurError(f"Another vitspur has taken over {marker.parent}, so this one stops without saving.")

    return check


def _download(source: epath.Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        (_download if path.is_dir() else copy)(path, target / path.name)
