"""A source may be a folder, an archive or a URL. It becomes files on this machine."""

import gzip
import logging
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from vitspur import cache, download, files, own_folders
from vitspur.data.formats import other_images
from vitspur.errors import InputError, first_few, first_line

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 200 << 30
# A compressed tar tells its size only as it is read, and 200 GiB of zeros would take minutes.
MAX_RATIO = 200
RATIO_BEYOND_BYTES = 256 << 20
ZIP_FROM_UNIX = 3  # a member's `create_system`
ZIP_NAME_IS_UTF8 = 0x800  # one of its `flag_bits`
SEARCH_DEPTH = 3
LITTER = ("__macosx", "lost+found", "thumbs.db", "desktop.ini")
PILLOW_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
IMAGE_SUFFIXES = (*PILLOW_SUFFIXES, *other_images.SUFFIXES)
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


def as_folder(source: str, key: str = "data.source") -> Path:
    """Returns `source` as a local folder. Errors name `key`, the setting that gave it."""
    if download.is_url(source):
        advice = f"Fetch it another way and give the archive, or the unpacked folder, as --config.{key}=PATH"
        return _unpacked(download.download(source, advice), key)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{key}: {source} does not exist. Give a folder, an archive or a URL.")
    return path if path.is_dir() else _unpacked(path, key)


def find(folder: Path, names: Sequence[str], wanted: Callable[[Path], bool] = Path.is_file) -> Path:
    """Returns what `search` finds, and refuses a folder that lacks it."""
    if matches := search(folder, names, wanted):
        return matches
    above = (parent for parent in folder.absolute().parents[:2] if any((parent / name).is_file() for name in names))
    advice = f"Name the folder that holds it{next((f', perhaps {parent}' for parent in above), '')}."
    raise InputError(f"data.source: there is no {names[0]} in or just below {folder}. {advice}")


def search(folder: Path, names: Sequence[str], wanted: Callable[[Path], bool] = Path.is_file) -> Path | None:
    """Returns the nearest file below `folder` with one of `names`, in any letter case. Earlier names win a tie."""
    level = [folder]
    for _ in range(SEARCH_DEPTH + 1):
        entries = [entry for parent in level for entry in _entries(parent)]
        named = (Path(entry) for name in names for entry in entries if entry.name.lower() == name)
        matches = [path for path in named if wanted(path)]
        if len({path.parent for path in matches}) > 1:
            raise InputError(
                f"{folder} holds several datasets ({first_few([str(path) for path in matches])}). "
                "Name the folder of the one you mean."
            )
        if matches:
            return matches[0]
        level = [Path(entry) for entry in entries if entry.is_dir()]
    return None


def children(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder)]


def is_image(path: Path) -> bool:
    return has_image_suffix(path) or other_images.is_bare_dicom(path)


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def images_below(folder: Path, wanted: Callable[[Path], bool] = is_image) -> Iterator[Path]:
    """Yields the images by name, a folder at a time, through links. It then warns of the files left out."""
    others = []
    for path in files_below(folder):
        if wanted(path):
            yield path
        else:
            others.append(path)
    warn_of_others(others)


def warn_of_others(paths: Sequence[Path]) -> None:
    if paths:
        first = ", ".join(map(str, paths[:3]))
        log.warning("Leaving out what is not named as an image, %s in all: %s", f"{len(paths):,}", first)


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in _entries(folder):
        yield from files_below(Path(entry), (*above, folder.resolve())) if entry.is_dir() else [folder / entry.name]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Lists a folder, less litter and less what vitspur has written there."""
    with os.scandir(folder) as entries:
        kept = [
            entry for entry in entries if not entry.name.startswith((".", "~$")) and entry.name.lower() not in LITTER
        ]
    if any(entry.name == "config.json" for entry in kept) and own_folders.is_workdir(folder):
        kept = [entry for entry in kept if entry.name not in own_folders.OUTPUTS]
    kept = [entry for entry in kept if not (entry.is_dir() and own_folders.holds_only_results(Path(entry)))]
    return sorted(kept, key=lambda entry: entry.name)


def _unpacked(archive: Path, key: str) -> Path:
    folder = files.cache_folder("unpacked") / files.sha256(archive)[:32]
    with cache.building(folder) as draft:
        if draft:
            if download.is_web_page(archive):
                raise InputError(f"{key}: {archive} is a web page, not a whole tar or zip archive. Fetch it again.")
            log.info("Unpacking %s", archive)
            try:
                _check_members(archive, key)
                _extract(archive, draft)
            except DAMAGED as error:
                raise InputError(
                    f"{key}: {archive} is not a whole tar or zip archive ({first_line(error)}). "
                    "If it is a download, delete it and fetch it again."
                ) from None
    return folder


def _check_members(archive: Path, key: str) -> None:
    total = 0
    packed = archive.stat().st_size
    for name, size, _ in _members(archive):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{key}: {archive} has a member that would land outside its folder: {name}")
        total += size
        check_expansion(archive, total, packed)


def check_expansion(archive: Path, unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(f"{archive} unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
    if unpacked > max(MAX_RATIO * packed, RATIO_BEYOND_BYTES):
        raise InputError(f"{archive} unpacks to over the limit of {MAX_RATIO} times its size. Unpack it yourself.")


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
                if not (name := _zipped_name(entry)).endswith("/"):
                    yield name, entry.file_size, partial(zipped.open, entry)
    else:
        with archive.open("rb") as file, tarfile.open(fileobj=file) as tar:
            for member in tar:
                check_expansion(archive, member.offset, file.tell())  # So far, without reading to the end.
                yield member.name, member.size, partial(tar.extractfile, member)


def _zipped_name(entry: zipfile.ZipInfo) -> str:
    """Returns a member's real name. macOS stores bytes that zipfile takes for DOS's; PowerShell 5 has backslashes."""
    # Python 3.12 replaces the name if the member has a second one, in Unicode.
    is_unicode = entry.flag_bits & ZIP_NAME_IS_UTF8 or entry.filename != entry.orig_filename
    as_on_disk = entry.create_system == ZIP_FROM_UNIX and not is_unicode
    return (os.fsdecode(entry.filename.encode("cp437")) if as_on_disk else entry.filename).replace("\\", "/")


def is_composed(location: str) -> bool:
    """Tells the output of `vitspur compose`, which has the paper's layouts but other scenes."""
    path = Path(location).expanduser().absolute()
    return any((folder / "compose.json").exists() for folder in [path, *path.parents][:3])
