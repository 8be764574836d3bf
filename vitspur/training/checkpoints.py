"""An Orbax checkpoint holds the training state, and the run's history beside it.

They hold whole arrays and are written by one host, so they open on any number of hosts and devices.
"""

import contextlib
import dataclasses
import functools
import logging
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from vitspur import buckets, files
from vitspur.buckets import Location
from vitspur.devices import hosts, sharding
from vitspur.errors import (
    BucketError,
    InputError,
    NewerFormatError,
    VitspurError,
    explaining_bucket_failure,
    first_line,
)
from vitspur.models.layers import Params
from vitspur.training.steps import TrainState

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
KEEP_LATEST = 2
# Orbax's own mark of a whole checkpoint, for where a folder cannot be renamed.
WHOLE = "commit_success.txt"
LEADER_ONLY = ocp.options.MultiprocessingOptions(active_processes={0})


@dataclasses.dataclass
class _LatestAndPinned:
    pinned: int | None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        latest = sorted(checkpoint.step for checkpoint in checkpoints)[-KEEP_LATEST:]
        return [checkpoint.step in latest or checkpoint.step == self.pinned for checkpoint in checkpoints]


class Checkpoints:
    """Saves in the background. A checkpoint counts only once it is whole."""

    def __init__(self, folder: Location, before_writing: Callable[[], None] = lambda: None) -> None:
        self._folder = folder
        self._before_writing = before_writing
        self._latest = max(saved_steps(folder), default=None)
        self._finish: Callable[[], None] | None = None  # waits for the save that is under way

    def latest_step(self) -> int | None:
        return self._latest

    def save(self, step: int, state: TrainState, history: Sequence[Any], pinned: int | None) -> None:
        """Starts a save, after which older checkpoints are removed, except that of step `pinned`."""
        if step == self._latest:
            return
        self.wait()
        self._start(step, sharding.to_host(state, keep=hosts.is_leader()), list(history), pinned)
        self._latest = step

    def restore(self, step: int, shapes: TrainState) -> tuple[TrainState, list[Any]]:
        """Returns a step's state and history, with the shardings of `shapes`, which need not be those saved."""
        self.wait()
        advice = f"If it is damaged, move {self._folder} away: the run then starts again."
        history = _read_history(self._folder / str(step), advice)
        state = _read_state(self._folder / str(step), shapes, advice)
        return sharding.from_host(state, jax.tree.map(lambda leaf: leaf.sharding, shapes)), history

    def restore_latest(self, shapes: TrainState) -> tuple[TrainState, list[Any]]:
        """Restores the latest intact checkpoint. Only once there is one are the damaged ones after it set aside."""
        damaged: dict[int, InputError] = {}
        for step in reversed(saved_steps(self._folder)):
            try:
                restored = self.restore(step, shapes)
            except (NewerFormatError, BucketError):
                raise
            except InputError as error:
                damaged[step] = error
                continue
            for later in damaged:
                _set_aside(self._folder / str(later))
                log.warning(f"The checkpoint of step {later:,} is damaged. Falling back to that of step {step:,}.")
            self._latest = step
            return restored
        raise damaged[max(damaged)]

    @hosts.on_leader
    def wait(self) -> None:
        """Waits for the last save, and raises its failure on every host."""
        self.close()

    def close(self) -> None:
        """Waits for the last save, on this host alone."""
        finish = self._finish
        self._finish = None
        if finish:
            with self._explaining_failure():
                finish()

    @hosts.on_leader
    def _start(self, *content: Any) -> None:
        self._before_writing()
        if buckets.is_remote(self._folder):  # Orbax has no step after its commit in which to upload.
            thread = ThreadPoolExecutor(max_workers=1)
            self._finish = thread.submit(_upload, self._folder, *content).result
            thread.shutdown(wait=False)
        else:
            with self._explaining_failure():
                self._finish = _start_writing(Path(self._folder), *content).close

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            with explaining_bucket_failure():
                yield
        except BucketError:
            raise
        except (OSError, ValueError) as error:  # The second is TensorStore's for a full disk.
            cause = str(error).rpartition(": ")[2] if isinstance(error, ValueError) else error
            raise VitspurError(
                f"Cannot save a checkpoint in {self._folder} ({cause}). If the disk is full, make room. "
                "The same command then goes on from the last whole checkpoint."
            ) from None


class InMemory:
    """Keeps only the state that will be scored, for training that is too quick to be worth resuming."""

    def latest_step(self) -> None:
        return None

    def save(self, step: int, state: TrainState, history: Sequence[Any], pinned: int | None) -> None:
        if pinned in (None, step):
            self._state = sharding.to_host(state)

    def restore(self, step: int, shapes: TrainState) -> tuple[TrainState, list[Any]]:
        return sharding.from_host(self._state, jax.tree.map(lambda leaf: leaf.sharding, shapes)), []

    def restore_latest(self, shapes: TrainState) -> tuple[TrainState, list[Any]]:
        return self.restore(int(self._state.step), shapes)

    def wait(self) -> None:
        pass

    close = wait


@hosts.on_leader
def saved_steps(folder: Location) -> list[int]:
    return _steps_in(folder)


def read_params(folder: Location, step: int, shapes: Params) -> Params:
    """Returns the weights alone, on the host, whatever devices saved them."""
    advice = "The run's results are of that checkpoint: put it back."
    return _read_state(folder / str(step), {"params": shapes}, advice)["params"]


def read_history(folder: Location) -> list[Any]:
    """Returns the history as far as the latest checkpoint."""
    latest = max(saved_steps(folder), default="<step>")
    return _read_history(folder / str(latest), "It holds the run's curves: put it back.")


def _steps_in(folder: Location) -> list[int]:
    whole = [path for path in _numbered(folder) if not buckets.is_remote(path) or (path / WHOLE).exists()]
    return sorted(int(path.name) for path in whole)


def _numbered(folder: Any) -> list[Any]:
    return [path for path in folder.iterdir() if path.name.isdecimal()] if folder.exists() else []


def _start_writing(
    folder: Path, step: int, state: TrainState, history: list[Any], pinned: int | None
) -> ocp.CheckpointManager:
    """Returns the manager that writes in the background. Closing it waits for the end."""
    folder.mkdir(parents=True, exist_ok=True)
    options = ocp.CheckpointManagerOptions(
        preservation_policy=_LatestAndPinned(pinned),
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=LEADER_ONLY,
    )
    progress = ocp.args.JsonSave({"format_version": FORMAT_VERSION, "history": history, "crc32": _checksums(state)})
    manager = ocp.CheckpointManager(folder.absolute(), options=options)
    manager.save(step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), progress=progress), force=True)
    return manager


def _checksums(state: Any) -> dict[str, int]:
    """Returns each array's CRC-32. Orbax keeps no checksum of them, and would restore flipped bits."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): zlib.crc32(np.ascontiguousarray(leaf).data)
        for path, leaf in jax.tree.leaves_with_path(state)
    }


@hosts.on_leader
def _set_aside(checkpoint: Location) -> None:
    if buckets.is_remote(checkpoint):
        (checkpoint / WHOLE).unlink()
    else:
        files.remove_folder(aside := checkpoint.with_name(f"{checkpoint.name}.damaged"))
        checkpoint.rename(aside)


def _upload(folder: epath.Path, step: int, state: TrainState, history: list[Any], pinned: int | None) -> None:
    buckets.remove_folder(folder / str(step), first=WHOLE)  # An upload that was cut off.
    with tempfile.TemporaryDirectory() as scratch:
        _start_writing(Path(scratch), step, state, history, pinned).close()
        buckets.upload_folder(Path(scratch, str(step)), folder / str(step), last=WHOLE)
    kept = [*_steps_in(folder)[-KEEP_LATEST:], pinned]
    for path in _numbered(folder):
        if int(path.name) not in kept:
            buckets.remove_folder(path, first=WHOLE)


def _read_state(checkpoint: Location, shapes: Any, advice: str) -> Any:
    def read() -> Any:
        stored = _read_progress(checkpoint, advice).get("crc32")  # Version 0.2 kept none.
        wanted = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), wanted)
        args = ocp.args.PyTreeRestore(wanted, restore_args=as_numpy, partial_restore=True)
        with _reading(checkpoint, "state", ocp.PyTreeCheckpointHandler, advice) as restore:
            state = restore(args=args)
            # A partial restore passes over a tensor that is missing.
            for restored_leaf, leaf in zip(jax.tree.leaves(state), jax.tree.leaves(wanted), strict=True):
                if not isinstance(restored_leaf, np.ndarray) or restored_leaf.shape != leaf.shape:
                    raise ValueError("it lacks some of this model's tensors")
            if stored and not _checksums(state).items() <= stored.items():
                raise ValueError("its tensors are not those that were saved")
        return state

    return hosts.arrays_from_leader(read, shapes)


@hosts.on_leader
def _read_history(checkpoint: Location, advice: str) -> list[Any]:
    return list(_read_progress(checkpoint, advice)["history"])


def _read_progress(checkpoint: Location, advice: str) -> dict[str, Any]:
    with _reading(checkpoint, "progress", ocp.JsonCheckpointHandler, advice) as restore:
        progress = dict(restore())
        if "format_version" not in progress:
            raise ValueError("it has no format_version")
    files.check_version(checkpoint, progress, FORMAT_VERSION)
    return progress


@contextlib.contextmanager
def _reading(checkpoint: Location, item: str, handler: Any, advice: str) -> Iterator[Callable[..., Any]]:
    try:
        reader = ocp.Checkpointer(handler(multiprocessing_options=LEADER_ONLY), multiprocessing_options=LEADER_ONLY)
        with explaining_bucket_failure(), buckets.on_disk(checkpoint / item) as path, reader:
            yield functools.partial(reader.restore, path)
    except BucketError:
        raise
    except Exception as error:  # Orbax and TensorStore have no common class for a damaged file.
        raise InputError(f"Cannot restore {checkpoint} ({first_line(error)}). {advice}") from None
