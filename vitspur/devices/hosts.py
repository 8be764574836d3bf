"""Of a job's hosts, only the first, the leader, touches the run's folder, so they need share no disk.

Every host must make the same calls here, in the same order. On one host they cost nothing.
"""

import contextlib
import contextvars
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vitspur.devices import compiling
from vitspur.errors import BucketError, InputError, NewerFormatError, VitspurError, explaining_bucket_failure

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# How long a host that fails by itself waits for the others, which learn of it only when it has gone.
SECONDS_TO_PART = 20
# The kinds of failure that callers tell apart, the narrowest first.
_FAILURES = (NewerFormatError, BucketError, InputError, VitspurError)

_alone = contextvars.ContextVar("alone", default=False)


def join(coordinator: str | None = None, count: int | None = None, index: int | None = None) -> None:
    """Joins the hosts, before JAX first touches a device. Without arguments it asks Cloud TPU or Slurm for them."""
    if coordinator is None and "SLURM_JOB_ID" in os.environ:
        count = _tasks_of_slurm_step()
        if count == 1:
            return
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    # The leader reaches some steps through other lines. With JAX 0.12.1, programs that differ even so hang on CPUs.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    compiling.run_cpu_steps_inline()
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            local_device_ids=None if coordinator else _gpus_of_a_lone_task(),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if (coordinator or "").startswith("127.") else None,
            shutdown_timeout_seconds=SECONDS_TO_PART,
        )
    except ValueError as error:
        raise InputError(f"Cannot find the other hosts ({error}) Give --coordinator, --hosts and --host.") from None
    largest(0)  # Connects them while they are in step.


def _tasks_of_slurm_step() -> int:
    """Counts the copies of this command. JAX would read SLURM_NTASKS, which may count those of the whole job."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _gpus_of_a_lone_task() -> list[int] | None:
    """Returns all the node's GPUs if Slurm runs one task on each node. JAX would take only the first."""
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 0))
    if nodes != _tasks_of_slurm_step() or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(range(len(visible.split(",")) if visible else int(os.environ.get("SLURM_GPUS_ON_NODE", 0)))) or None


def count() -> int:
    """Counts the hosts without asking a device, so that commands which only read leave the accelerator alone."""
    return jax.process_count() if jax.distributed.is_initialized() and not _alone.get() else 1


def is_leader() -> bool:
    return count() == 1 or jax.process_index() == 0


def largest(number: int) -> int:
    return number if count() == 1 else int(multihost_utils.process_allgather(np.int32(number)).max())


def status(mesh: Mesh, *numbers: float) -> jax.Array | None:
    """Returns this host's numbers as its rows of an array, for a training step to share without a gather."""
    if count() == 1:
        return None
    rows = np.tile(np.array(numbers, np.float32), (jax.local_device_count(), 1))
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("data")), rows)


def gather(value: Any) -> list[Any]:
    """Returns each host's `value`, which JSON must be able to hold."""
    if count() == 1:
        return [value]
    text = json.dumps(value).encode()
    padded = text.ljust(1 << max(largest(len(text)), 1024).bit_length())  # Few sizes, as each is compiled.
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Wraps work that a host does by itself. If one fails, all raise, so that none is left waiting."""
    if count() == 1:
        with explaining_bucket_failure():
            yield
        return
    token = _alone.set(True)
    failure = None
    try:
        with explaining_bucket_failure():
            yield
    except (VitspurError, OSError) as error:
        failure = [str(error), next((at for at, kind in enumerate(_FAILURES) if isinstance(error, kind)), -1)]
    finally:
        _alone.reset(token)
    failures = gather(failure)
    for index, (message, place) in [item for item in enumerate(failures) if item[1]]:
        where = "" if index == 0 else f"On host {index}: "
        raise _FAILURES[place](where + message)


def on_leader(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Has the leader alone run the function. All get its failure, or its result, which JSON must be able to hold."""

    @functools.wraps(function)
    def shared(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        leading = is_leader()
        result = None
        with failing_together():
            result = function(*arguments, **options) if leading else None
        return gather(result)[0]

    return shared


def arrays_from_leader(read: Callable[[], Result], shapes: Result) -> Result:
    """Returns the tree of NumPy arrays that the leader reads."""
    if count() == 1:
        return read()
    leading = is_leader()
    with failing_together():
        tree = read() if leading else jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return jax.tree.map(multihost_utils.broadcast_one_to_all, tree)
