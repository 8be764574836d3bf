"""Runs and studies note the digest of each result that they write, so that a later one destroys no user's edit."""

import hashlib
import itertools
import logging
from collections.abc import Iterable
from pathlib import PurePosixPath

from vitspur import files
from vitspur.buckets import Location

log = logging.getLogger(__name__)

FILE = "analyses/written.json"
FORMAT_VERSION = 1
# The user is invited to correct these, so they stay where they are.
TO_CORRECT = ("analyses/masks/", "analyses/words.csv")
# A user may well have a file of such a name, so one that is not listed is taken for theirs.
COMMON_NAMES = ("images.csv", "cues.csv")


class WrittenFiles:
    def __init__(self, folder: Location, file: str = FILE) -> None:
        self.path = folder
        self._file = folder / file
        stored = files.read_json(self._file) if self._file.exists() else {}
        files.check_version(self._file, stored, FORMAT_VERSION)
        self._digests: dict[str, str] = stored.get("sha256", {})

    @property
    def names(self) -> list[str]:
        return list(self._digests)

    def save_changed(self, names: Iterable[str]) -> None:
        """Copies each of these files that has been changed to a name of its own, before it is replaced or removed."""
        for name in names:
            path = self.path / name
            if name in self._digests and path.exists() and files.sha256(path) != self._digests[name]:
                pure = PurePosixPath(name)
                copies = (self.path / str(pure.with_stem(f"{pure.stem}.changed{n}")) for n in itertools.count(1))
                copy = next(candidate for candidate in copies if not candidate.exists())
                files.write_atomically(copy, path.read_bytes())
                self.note([name])
                log.warning("%s has been changed, so it is kept as %s.", path, copy.name)

    def write(self, name: str, content: str | bytes) -> None:
        path = self.path / name
        if name in COMMON_NAMES:
            self._digests.setdefault(name, _sha256(content))
        if not name.startswith(TO_CORRECT):
            self.save_changed([name])
        elif path.exists() and files.sha256(path) != self._digests.get(name, _sha256(content)):
            log.info("%s may have been corrected, so it stays as it is.", path)
            return
        files.write_atomically(path, content)
        self.note([name])

    def note(self, names: Iterable[str]) -> None:
        for name in names:
            if (self.path / name).exists():
                self._digests[name] = files.sha256(self.path / name)

    def store(self) -> None:
        files.write_json(self._file, {"format_version": FORMAT_VERSION, "sha256": self._digests})


def _sha256(content: str | bytes) -> str:
    return hashlib.sha256(content.encode(errors="surrogateescape") if isinstance(content, str) else content).hexdigest()
