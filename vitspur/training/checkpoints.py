"""Orbax checkpoints: the training state, and the run's history beside it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from vitspur.errors import InputError
from vitspur.models.layers import Params
from vitspur.training.steps import TrainState

FORMAT_VERSION = 1
KEEP_LATEST = 2


@dataclasses.dataclass
class _LatestAndPinned:
    pinned: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        latest = sorted(checkpoint.step for checkpoint in checkpoints)[-KEEP_LATEST:]
        return [checkpoint.step in latest or checkpoint.step == self.pinned for checkpoint in checkpoints]


class Checkpoints:
    """Saves in the background. A checkpoint gets its step's name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._policy = _LatestAndPinned()
        options = ocp.CheckpointManagerOptions(preservation_policy=self._policy, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: TrainState, history: Sequence[Any], pinned: int | None) -> None:
        """Older checkpoints are removed, except that of step `pinned`."""
        if step == self.latest_step():
            return
        self._policy.pinned = pinned
        progress = ocp.args.JsonSave({"format_version": FORMAT_VERSION, "history": list(history)})
        self._manager.save(
            step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), progress=progress), force=True
        )

    def restore(self, step: int, shapes: TrainState) -> tuple[TrainState, list[Any]]:
        """`shapes` carry the shardings wanted, which need not be those saved."""
        self._manager.wait_until_finished()
        wanted = ocp.args.Composite(state=ocp.args.StandardRestore(shapes), progress=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(step, args=wanted)
        except Exception as error:  # Orbax and TensorStore have no common class for a damaged file.
            advice = "If it is damaged, move it away: the run then goes on from the checkpoint before."
            raise _unreadable(self._folder / str(step), error, advice) from None
        if restored["progress"]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self._folder / str(step)} was written by a newer vitspur. Upgrade to open it.")
        return restored["state"], restored["progress"]["history"]

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()


def read_params(folder: Path, step: int, shapes: Params) -> Params:
    """The weights alone, on the host, whatever devices saved them. Unlike `Checkpoints`, it writes nothing."""
    wanted = {"params": shapes}
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), wanted)
    try:
        with ocp.PyTreeCheckpointer() as reader:
            args = ocp.args.PyTreeRestore(wanted, restore_args=as_numpy, partial_restore=True)
            params = reader.restore(folder.absolute() / str(step) / "state", args=args)["params"]
        # A partial restore passes over a tensor that is missing.
        if not all(isinstance(tensor, np.ndarray) for tensor in jax.tree.leaves(params)):
            raise ValueError("it lacks some of this model's tensors")
        return params
    except Exception as error:
        raise _unreadable(folder / str(step), error, "The run's results are of that checkpoint: put it back.") from None


def read_history(folder: Path) -> list[Any]:
    """As far as the latest checkpoint. Writes nothing."""
    latest = folder.absolute() / str(max(ocp.utils.checkpoint_steps(folder.absolute())))
    try:
        with ocp.Checkpointer(ocp.JsonCheckpointHandler()) as reader:
            return list(reader.restore(latest / "progress")["history"])
    except Exception as error:
        raise _unreadable(latest, error, "It holds the run's curves: put it back.") from None


def _unreadable(path: Path, error: Exception, advice: str) -> InputError:
    cause = str(error).partition("\n")[0][:200]
    return InputError(f"Cannot restore {path} ({cause}). {advice}")
