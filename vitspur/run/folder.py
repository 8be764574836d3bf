"""A run's folder, and the rule that it holds one experiment."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from vitspur import files
from vitspur.config import defaults, flatten
from vitspur.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# These change how the work is done, not its result.
MAY_CHANGE = ("train.micro_batch_size", "train.checkpoint_every")
# These are compared by what they point at, so files may move.
BY_CONTENT = ("data.source", "model.weights")


class RunFolder:
    def __init__(self, workdir: str | Path) -> None:
        if "://" in str(workdir):
            raise InputError(f"--workdir must be a folder on this machine, not {workdir}.")
        self.path = Path(workdir).expanduser()
        self.config = self.path / "config.json"
        self.results = self.path / "results.json"  # written last: a run that has it is finished
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions"
        self.figures = self.path / "figures"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"

    def stored_config(self) -> dict[str, Any] | None:
        """None for a folder in which a run can start."""
        if self.config.exists():
            return _read_versioned(self.config, "provenance")
        if self.path.is_file():
            raise InputError(f"--workdir: {self.path} is a file. Name a folder.")
        for output in (self.results, self.report, self.predictions, self.figures, self.tensorboard, self.checkpoints):
            if output.exists():
                raise InputError(
                    f"{self.path} is not a vitspur run, but already has {output.name}. Use another --workdir."
                )
        return None

    def stored_results(self) -> dict[str, Any] | None:
        return _read_versioned(self.results, "splits") if self.results.exists() else None

    def check_settings(self, config: ConfigDict) -> None:
        stored = self.stored_config()
        if stored is None:
            return
        # A key that is newer than the run had its default's effect.
        before, now = flatten(defaults()) | flatten(stored), flatten(config)
        changed = [key for key in now if now[key] != before[key] and key not in MAY_CHANGE]
        if set(changed) - set(BY_CONTENT):
            self._refuse([f"{key}: {before[key]!r} there, {now[key]!r} now" for key in changed])

    def check_content(self, provenance: dict[str, Any]) -> None:
        stored = self.stored_config()
        if stored is None:
            return
        before, changes = stored["provenance"], []
        if before["data"]["fingerprint"] != provenance["data"]["fingerprint"]:
            changes.append(
                f"data.source: the images, labels or splits are not those it had from {stored['data']['source']!r}"
            )
        if before["weights"]["sha256"] != provenance["weights"]["sha256"]:
            changes.append(f"model.weights: the weights are not those it had from {before['weights']['source']!r}")
        if changes:
            self._refuse(changes)

    @contextlib.contextmanager
    def claim(self, config: ConfigDict, provenance: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Holds the folder for this process. Yields the provenance with which the run began."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another vitspur is running in {self.path}. Wait for it, or use another --workdir."
            ) from None
        with lock:
            # Again, as another run may have started here since they were first checked.
            self.check_settings(config)
            self.check_content(provenance)
            if not self.config.exists():
                files.write_json(
                    self.config, {"format_version": FORMAT_VERSION, **config.to_dict(), "provenance": provenance}
                )
            began: dict[str, Any] = files.read_json(self.config)["provenance"]
            if began["versions"] != provenance["versions"]:
                log.warning(
                    "This run began with other library versions (see %s), so it may not resume exactly.", self.config
                )
            yield began

    def _refuse(self, changes: list[str]) -> None:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(
            f"{self.path} holds a different run:{listed}\nUse another --workdir, or put these back to resume."
        )


def _read_versioned(path: Path, telltale: str) -> dict[str, Any]:
    content = files.read_json(path)
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer vitspur. Upgrade to open it.")
    if version is None or telltale not in content:
        raise InputError(f"{path} was not written by vitspur. Use another --workdir.")
    return content
