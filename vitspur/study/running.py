"""A study does only what its runs still need."""

import contextlib
import dataclasses
import enum
import gc
import logging
import traceback
from collections.abc import Sequence
from typing import Any

import jax

from vitspur import files, pipeline
from vitspur.buckets import Location
from vitspur.checks.listing import FURTHER_CHECKS
from vitspur.config import CHECK_PATHS, EVALUATION_KEYS, flatten, update
from vitspur.data import preparation
from vitspur.errors import DivergedError, InputError, StoppedError, VitspurError
from vitspur.progress import Progress
from vitspur.results import kept
from vitspur.results.kept import OPTIMIZER, TEST_COLOURS
from vitspur.results.run_folder import RunFolder
from vitspur.runs import inputs
from vitspur.runs.experiment import Experiment, reevaluate
from vitspur.runs.settings import CHANGEABLE, merged_config
from vitspur.study.metrics import METRICS
from vitspur.study.spec import Run, Study, keys_set_by
from vitspur.training import own_functions, recipe
from vitspur.weights import naming

log = logging.getLogger(__name__)

NOT_READING = ("data.image_size", "data.augmentation", "data.precrop_ratio")


class State(enum.StrEnum):
    NEW = "not started"
    BEGUN = "begun"
    UNEVALUATED = "needs evaluating"
    FINISHED = "finished"
    FAILED = "failed"
    DIVERGED = "diverged"  # For a sweep's trial that is a result: its settings lose.
    WAITING = "waits for the sweep"


@dataclasses.dataclass(frozen=True)
class StudyFolder:
    path: Location

    def run(self, run: Run) -> RunFolder:
        return RunFolder(self.path / "runs" / run.name, any_evaluation=True)

    def failure(self, run: Run) -> Location:
        return self.path / "failures" / f"{run.name}.txt"

    def divergence(self, run: Run) -> Location:
        return self.run(run).path / "diverged.txt"

    def state(self, run: Run) -> tuple[State, str]:
        """Returns the run's state, with the cause if it failed. Reads neither data nor weights."""
        folder = self.run(run)
        if run.waits:
            return State.WAITING, ""
        with contextlib.suppress(FileNotFoundError):
            return State.FAILED, self.failure(run).read_bytes().decode(errors="replace").partition("\n")[0]
        try:
            folder.check_settings(run.config)
            if not folder.stored_results():
                if self.divergence(run).exists():
                    return State.DIVERGED, ""
                return State.BEGUN if folder.config.exists() else State.NEW, ""
            return State.FINISHED if _is_evaluated(run, folder) else State.UNEVALUATED, ""
        except InputError as error:
            return State.FAILED, _one_line(error)


def keep_earlier_settings(study: Study, runs: Sequence[Run], folder: StudyFolder) -> None:
    """Gives the runs that an earlier release began their own settings.

    Test colours and the optimiser then hold for the study's other runs too: a row must not average two of either.
    """
    shared: dict[str, object] = {}
    for run in runs:
        with contextlib.suppress(InputError):  # `state` reports a folder that cannot be read.
            stored = folder.run(run).stored_config()
            settings = kept.own_settings(stored, run.config, keys_set_by(study, run))
            update(run.config, settings)
            shared |= {key: settings[key] for key in (TEST_COLOURS, OPTIMIZER) if key in settings}
    for key, value in shared.items():
        log.info("An earlier release began this study, so it keeps its %s=%s.", key, value)
        for run in runs:
            applies = key != TEST_COLOURS or run.config.data.name == "cmnist"
            if applies and key not in keys_set_by(study, run):
                update(run.config, {key: value})


def check_inputs(study: Study, runs: Sequence[Run], folder: StudyFolder, progress: Progress) -> None:
    """Checks every run's inputs before the first one trains. Warns of the cells that would stay empty."""
    wanted = {METRICS[name].analysis for view in study.tables for name in view.metrics}
    wanted |= {"masked_attention" for view in study.tables if view.over == "distance"}
    networks = {name: naming.spec(name).network for name in {run.config.model.name for run in runs}}
    for run in runs:
        folder.run(run).check_settings(run.config)
    for run in {(run.row, str(run.swept)): run for run in runs}.values():
        recipe.check(run.config, networks[run.config.model.name])
        own_functions.load(run.config)
    alike: dict[str, list[Run]] = {}
    for run in runs:
        settings = [item for item in flatten(run.config).items() if item[0].startswith(("data.", "eval.", "refit."))]
        alike.setdefault(files.digest([item for item in settings if item[0] not in NOT_READING]), []).append(run)
    gaps = {}
    for first, *others in alike.values():
        try:
            dataset = preparation.prepare(first.config, progress)
            inputs.read(first.config, dataset, networks[first.config.model.name], progress)
        except InputError as error:
            scoped = f"--config.{first.config.data.name}.data.source=PATH"
            raise InputError(f"{first.name}: {error}\nA study takes a key for one dataset as in {scoped}") from None
        for run in (run for run in (first, *others) if not run.is_trial):
            lacks = inputs.lacks(run.config, networks[run.config.model.name])
            context = pipeline.new_context(dataset, run.config, lacks, progress)
            for check in FURTHER_CHECKS:
                if check.name in wanted and (outcome := check.why_not(context)):
                    gaps[f"On {run.config.data.name}, the tables will lack {check.name}, as {outcome.reason}."] = True
    for gap in gaps:
        log.warning(gap)


def complete(runs: Sequence[Run], folder: StudyFolder, progress: Progress) -> None:
    """Finishes the runs. One that fails is noted and passed over; a signal stops them all."""
    for number, run in enumerate(runs, start=1):
        log.info("%s %d of %d: %s", "Trial" if run.is_trial else "Run", number, len(runs), run.name)
        try:
            _complete(run, folder, progress)
            folder.failure(run).unlink(missing_ok=True)
        except StoppedError:
            raise
        except Exception as error:  # Whatever it was, the other runs may still work.
            log.error("%s failed: %s", run.name, error)
            details = "" if isinstance(error, VitspurError) else traceback.format_exc()
            files.write_atomically(folder.failure(run), f"{_one_line(error)}\n{details}")
        # Else each run's compiled steps and arrays would stay on the devices.
        jax.clear_caches()
        gc.collect()


def _complete(run: Run, study: StudyFolder, progress: Progress) -> None:
    folder = study.run(run)
    # Also for a finished run: it must be of the data and weights that are there now.
    experiment = Experiment(run.config, folder.path, progress, any_evaluation=True)
    given = experiment.inputs.fingerprints
    if study.divergence(run).exists():
        log.info("It diverged.")
    elif not folder.stored_results():
        try:
            experiment.run()
        except DivergedError as error:
            if not run.is_trial:
                raise
            log.info("It diverged, so its settings will not be chosen.")
            files.write_atomically(study.divergence(run), f"{_one_line(error)}\n")
    elif _is_evaluated(run, folder) and given.items() <= folder.stored_evaluation()["fingerprints"].items():
        log.info("It is finished.")
    else:
        del experiment
        reevaluate(folder.path, _wishes(run), progress)


def _wishes(run: Run) -> dict[str, Any]:
    """Returns the study's changes to a run's evaluation. Earlier files and heads stay unless it names others."""
    return {key: value for key, value in flatten(run.config).items() if key in CHANGEABLE and value not in ("", "none")}


def _is_evaluated(run: Run, folder: RunFolder) -> bool:
    stored = flatten(folder.stored_evaluation()["settings"])
    wanted = flatten(merged_config(folder, _wishes(run)))
    return bool(stored) and all(
        bool(stored[key]) == bool(wanted[key]) if key in CHECK_PATHS else stored[key] == wanted[key]
        for key in EVALUATION_KEYS
    )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
