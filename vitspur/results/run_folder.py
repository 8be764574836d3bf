"""A run's folder holds one experiment, and refuses any other."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vitspur import buckets, files
from vitspur.buckets import Location
from vitspur.config import (
    BY_CONTENT,
    CHECK_PATHS,
    DATA_PATHS,
    EVALUATION_KEYS,
    MAY_CHANGE,
    OWN_FUNCTIONS,
    flatten,
    is_function,
)
from vitspur.devices import hosts
from vitspur.download import is_url
from vitspur.errors import InputError
from vitspur.results import formats, function_records
from vitspur.results.kept import Kept
from vitspur.weights.description import ARITHMETIC

log = logging.getLogger(__name__)


class RunFolder:
    """Names a run's files, on a disk or in a bucket. In a job of several hosts, they are the leader's."""

    def __init__(self, workdir: str | Location, any_evaluation: bool = False) -> None:
        self.path = buckets.locate(workdir)
        self.config = self.path / "config.json"
        self.results = self.path / "results.json"  # a run that has it is finished
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions"
        self.figures = self.path / "figures"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.analyses = self.path / "analyses"
        self.refit = self.path / "refit"
        self.slices = self.path / "slices.csv"
        self.cost = self.path / "cost.json"
        self.jtt = self.path / "jtt"
        self.jtt_errors = self.jtt / "errors.json"
        self.evaluation = self.analyses / "settings.json"
        self._any_evaluation = any_evaluation
        self._check_claim: Callable[[], None] = lambda: None

    @hosts.on_leader
    def stored_config(self) -> dict[str, Any] | None:
        """Returns the run's config, or None for a folder in which a run can start."""
        if self.config.exists():
            return formats.read_run_config(self.config)
        if self.path.is_file():
            raise InputError(f"--workdir: {self.path} is a file. Name a folder.")
        names = ("skipped_rows.csv", "groups.csv", "images.csv", "cues.csv")
        tables = (self.slices, *(self.path / name for name in names))
        folders = (self.predictions, self.figures, self.tensorboard, self.checkpoints, self.analyses)
        for output in (self.results, self.report, self.refit, self.cost, self.jtt, *tables, *folders):
            if output.exists():
                raise InputError(
                    f"{self.path} is not a vitspur run, but already has {output.name}. Use another --workdir."
                )
        return None

    @hosts.on_leader
    def stored_results(self) -> dict[str, Any] | None:
        return formats.read_run_results(self.results) if self.results.exists() else None

    @hosts.on_leader
    def stored_evaluation(self) -> dict[str, Any]:
        """Returns the `settings` of the latest evaluation, and the `fingerprints` of the files that it was given."""
        if not self.evaluation.exists():
            return {"settings": {}, "fingerprints": {}}
        return formats.read_run_evaluation(self.evaluation)

    def write_evaluation(self, config: ConfigDict, fingerprints: dict[str, str]) -> None:
        settings = {key: value for key, value in flatten(config).items() if key in (*EVALUATION_KEYS, *DATA_PATHS)}
        for key in DATA_PATHS:  # The next evaluation may start in another folder.
            if settings[key] and not is_url(settings[key]):
                settings[key] = str(Path(settings[key]).expanduser().absolute())
        content = {"format_version": formats.RUN_VERSION, "settings": settings, "fingerprints": fingerprints}
        files.write_json(self.evaluation, content)

    @hosts.on_leader
    def finished(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the stored config and results."""
        if not self.config.is_file():
            raise InputError(f"--workdir: {self.path} holds no run: it has no {self.config.name}.")
        config = formats.read_run_config(self.config)
        results = self.stored_results()
        if results is None:
            raise InputError(f"The run in {self.path} is not finished. Run its `vitspur train` command again first.")
        return config, results

    def check_settings(self, config: ConfigDict) -> None:
        stored = self.stored_config()
        if stored is None:
            return
        before = flatten(stored)
        now = flatten(config)
        free = {*MAY_CHANGE, *(EVALUATION_KEYS if self._any_evaluation else Kept.of(stored).unset)}
        changed = [key for key in now if now[key] != before[key] and key not in free]
        functions = [key for key in OWN_FUNCTIONS if is_function(now[key]) and is_function(before[key])]
        if set(changed) - {*BY_CONTENT, *functions}:
            self._refuse([f"{key}: {before[key]!r} there, {now[key]!r} now" for key in changed])

    def check_content(self, provenance: dict[str, Any]) -> None:
        stored = self.stored_config()
        if stored is None:
            return
        before = stored["provenance"]
        changes = []
        if before["data"]["fingerprint"] != provenance["data"]["fingerprint"]:
            changes.append(
                f"data.source: the images, labels or splits are not those it had from {stored['data']['source']!r}"
            )
        if before["weights"]["sha256"] != provenance["weights"]["sha256"]:
            changes.append(f"model.weights: the weights are not those it had from {before['weights']['source']!r}")
        else:  # The files beside the weights have a say in what they compute.
            was, now = (flatten(run["network"] | run["normalisation"]) for run in (before, provenance))
            changes += [
                f"model.weights: its config had {key} {was[key]!r}, and has {now[key]!r} now"
                for key in (*ARITHMETIC, "num_heads", "mean", "std")
                if was.get(key) != now.get(key)
            ]
        for key, record in before.get("functions", {}).items():
            if difference := function_records.difference(record, provenance["functions"][key]):
                changes.append(f"{key}: not the function that it began with, {record['name']}: {difference}")
        if "probes" in before and not self._any_evaluation:
            changes += [
                f"{key}: not the files that it began with, from {flatten(stored).get(key, '')!r}"
                for key in CHECK_PATHS
                if before["probes"].get(key) != provenance["probes"].get(key)
            ]
        if changes:
            self._refuse(changes)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        @hosts.on_leader
        def take() -> None:
            if buckets.is_remote(self.path):
                self._check_claim = buckets.take_over(self.path / ".claim")
            else:
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(files.exclusive(Path(self.path, ".lock"), "--workdir"))

        with contextlib.ExitStack() as held:
            take()
            yield

    def first_stage(self) -> "RunFolder":
        """Returns the folder of JTT's first stage, which is held as long as this folder is."""
        inner = RunFolder(self.jtt)
        inner._check_claim = self.check_claim
        return inner

    def check_claim(self) -> None:
        """Raises if another run has taken over the bucket. Call it before writing."""
        self._check_claim()

    @contextlib.contextmanager
    def claim(self, config: ConfigDict, provenance: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Holds the folder for this process. Yields the provenance with which the run began."""
        with self.lock():
            began = self._begin(config, provenance)
            if began["versions"] != provenance["versions"]:
                log.warning(
                    "This run began with other library versions (see %s), so it may not resume exactly.", self.config
                )
            yield began

    @hosts.on_leader
    def _begin(self, config: ConfigDict, provenance: dict[str, Any]) -> dict[str, Any]:
        # Again, as another run may have started here since they were first checked.
        self.check_settings(config)
        self.check_content(provenance)
        if not self.config.exists():
            stored = {"format_version": formats.RUN_VERSION, **config.to_dict(), "provenance": provenance}
            files.write_json(self.config, stored)
        return dict(files.read_json(self.config)["provenance"])

    def _refuse(self, changes: list[str]) -> None:
        listed = "".join(f"\n  {change}" for change in changes)
        advice = "Use another --workdir, or put these back to resume."
        if all(change.startswith(EVALUATION_KEYS) for change in changes):
            advice += " `vitspur eval` takes these keys for a finished run, without training it again."
        raise InputError(f"{self.path} holds a different run:{listed}\n{advice}")
