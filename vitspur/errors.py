"""The user can act on these failures. The command line prints them without a traceback."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import urlsplit

NEWER = "was written by a newer vitspur. Upgrade to open it."


class VitspurError(Exception):
    exit_status = 1


class InputError(VitspurError, ValueError):
    """A file or setting is wrong. The message names it, and the fix."""

    exit_status = 2


class NewerFormatError(InputError):
    """A stored file is intact, but of a format that this version does not know."""


class BucketError(InputError):
    """A bucket did not answer, or refused this account. That says nothing about the files in it."""


class NotMetError(VitspurError):
    """An audit is complete, and the model falls short of what was asked of it."""

    exit_status = 3


class NotShownError(VitspurError):
    """An audit is complete, and has too little evidence that the model meets what was asked of it."""

    exit_status = 4


class DivergedError(VitspurError):
    """The model computed something that is not finite."""


class StoppedError(VitspurError):
    """A signal ended the run early."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


@contextlib.contextmanager
def explaining_bucket_failure() -> Iterator[None]:
    """Catches the errors of gcsfs and of its libraries. They have no common class, and are slow to import."""
    try:
        yield
    except Exception as error:
        forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")  # gcsfs's form of a 403
        if not (forbidden or type(error).__module__.startswith(("gcsfs.", "google.auth.", "aiohttp."))):
            raise
        raise BucketError(
            f"Cannot use the bucket ({first_line(error)}). Run `gcloud auth application-default login`, and check "
            "the network, and that the account may read and write the bucket."
        ) from None


def is_out_of_memory(error: Exception) -> bool:
    """Tells XLA's failure to find room, which JAX raises now as a RuntimeError and now as a ValueError."""
    is_ours = isinstance(error, VitspurError)
    return isinstance(error, RuntimeError | ValueError) and not is_ours and "RESOURCE_EXHAUSTED" in str(error)


@contextlib.contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise VitspurError(f"The device ran out of memory. {advice}") from None
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the sentence that follows 'no such thing as `word`'."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.8)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def first_few(items: Sequence[str], limit: int = 5) -> str:
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def first_line(error: BaseException) -> str:
    """Returns the first line of another library's message, which may run to pages."""
    return next(filter(None, str(error).splitlines()), type(error).__name__)[:300]


def without_folders(path: str) -> str:
    """Returns a path's last part, for what is shown to others. A name on the hub stays, and a URL less its secrets."""
    if "://" in path:
        parts = urlsplit(path)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path) and not Path(path).parent.exists():
        return path
    return PureWindowsPath(path).name or path  # It knows both kinds of separator.
