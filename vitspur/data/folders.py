"""From `data.source`, which may be a folder, an archive or a URL, to files on this machine."""

import gzip
import logging
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from vitspur import download, files
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 200 << 30
SEARCH_DEPTH = 3
# RuntimeError is zipfile's word for an encrypted member, KeyError tarfile's for a broken link.
DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
    KeyError,
)


def as_folder(source: str) -> Path:
    if download.is_url(source):
        advice = "Fetch it another way and give the archive, or the unpacked folder, as --config.data.source=PATH"
        return _unpacked(download.download(source, advice))
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"data.source: {source} does not exist. Give a folder, an archive or a URL.")
    return path if path.is_dir() else _unpacked(path)


def find(folder: Path, names: Sequence[str]) -> Path:
    """The file nearest below `folder` with one of `names`, in any letter case. Earlier names win within a folder."""
    level = [folder]
    for _ in range(SEARCH_DEPTH + 1):
        children = [child for parent in level for child in sorted(parent.iterdir()) if not _is_litter(child.name)]
        found = [child for name in names for child in children if child.name.lower() == name and child.is_file()]
        if len({file.parent for file in found}) > 1:
            raise InputError(
                f"data.source: {folder} holds several datasets ({first_few([str(file) for file in found])}). "
                "Name the folder of the one you mean."
            )
        if found:
            return found[0]
        level = [child for child in children if child.is_dir()]
    raise InputError(f"data.source: there is no {names[0]} in or just below {folder}. Name the folder that holds it.")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "lost+found")


def _unpacked(archive: Path) -> Path:
    folder = files.cache_folder("unpacked") / files.sha256(archive)[:32]
    with files.building(folder) as draft:
        if draft:
            log.info("Unpacking %s", archive)
            try:
                _check_members(archive)
                _extract(archive, draft)
            except DAMAGED as error:
                raise InputError(
                    f"data.source: {archive} is not a whole tar or zip archive ({str(error).splitlines()[0]}). "
                    "If it is a download, delete it and fetch it again."
                ) from None
    return folder


def _check_members(archive: Path) -> None:
    total = 0
    for name, size, _ in _members(archive):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"data.source: {archive} has a member that would land outside its folder: {name}")
        total += size
        if total > MAX_UNPACKED_BYTES:
            raise InputError(f"data.source: {archive} unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")


def _extract(archive: Path, folder: Path) -> None:
    """Writes regular files only, so no link can lead a later member out of the folder."""
    for name, _, open_member in _members(archive):
        if member := open_member():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with member, (folder / name).open("wb") as file:
                shutil.copyfileobj(member, file)


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], IO[bytes] | None]]]:
    if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, partial(zipped.open, entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                yield member.name, member.size, partial(tar.extractfile, member)
