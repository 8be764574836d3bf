"""Downloads are kept in the cache."""

import logging
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import pooch
import pooch.utils

from vitspur import cache, files
from vitspur.errors import InputError

log = logging.getLogger(__name__)
pooch.get_logger().setLevel(logging.WARNING)


def is_url(location: str) -> bool:
    return "://" in location


def file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html"))


def cached(url: str) -> Path:
    """Returns where `download` keeps the file."""
    return files.cache_folder("downloads") / pooch.utils.unique_file_name(url)


def download(url: str, advice: str, sha256: str | None = None) -> Path:
    """Returns the cached copy of `url`, fetched if there is none. `advice` ends the message of a failure."""
    # Google's checkpoints are often quoted by bucket; the public ones need no credentials this way.
    url = url.replace("gs://", "https://storage.googleapis.com/", 1) if url.startswith("gs://") else url
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(f"Cannot download {url}: give an http, https or public gs URL, or a local path.")

    def fetch(url: str, draft: str, _: object) -> None:
        log.info("Downloading %s", url)
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30)(url, draft, None)
        # Raised here, a quota or login page never enters the cache.
        if is_web_page(Path(draft)):
            raise ValueError("the server sent a web page instead of the file")

    cache.check(path := cached(url))
    is_new = not path.exists()
    try:
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=fetch)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot download {url}\n  Cause: {error}\n{advice}") from None
    if is_new:
        cache.seal(path)
    return path
