"""Each batch is sharded over the devices of all hosts, and on request so are the weights."""

import collections
import dataclasses
import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Batch = dict[str, Any]


def data_mesh() -> Mesh:
    # Not jax.make_mesh, whose explicit axes refuse the reshapes in the network.
    return Mesh(np.array(sorted(jax.devices(), key=lambda device: device.process_index)), ("data",))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def of_weights(shapes: Any, mesh: Mesh, sharded: bool) -> Any:
    """Returns shardings that copy each array or, if `sharded`, cut each matrix along its longest divisible axis."""

    def one(leaf: jax.Array) -> NamedSharding:
        axes = [axis for axis, size in enumerate(leaf.shape) if size % mesh.size == 0]
        if not (sharded and axes and leaf.ndim > 1):
            return replicated(mesh)
        return NamedSharding(mesh, PartitionSpec(*[None] * max(axes, key=leaf.shape.__getitem__), "data"))

    return jax.tree.map(one, shapes)


def from_host(tree: Any, shardings: Any) -> Any:
    """Places arrays that every host has in full. Each host gives its own devices their parts."""

    def one(whole: np.ndarray, sharding: NamedSharding) -> jax.Array:
        # A copy, as a CPU device would share the memory, and a training step overwrites its input.
        return jax.make_array_from_callback(whole.shape, sharding, lambda part: np.array(whole[part]))

    return jax.tree.map(one, jax.device_get(tree), shardings)


def replicate(tree: Any, mesh: Mesh) -> Any:
    return from_host(tree, of_weights(tree, mesh, sharded=False))


def whole(tree: Any) -> Any:
    """Returns the tree with all of each array on every device."""

    def one(array: jax.Array) -> jax.Array:
        return array if array.is_fully_replicated else _gather(array, replicated(cast(Any, array.sharding).mesh))

    return jax.tree.map(one, tree)


def to_host(tree: Any, keep: bool = True) -> Any:
    """Copies an array at a time, to spare the devices. A host that does not `keep` them only helps to gather."""
    return jax.tree.map(lambda array: np.array(whole(array)) if keep else whole(array).shape, tree)


_gather = jax.jit(jax.lax.with_sharding_constraint, static_argnums=1)


@dataclasses.dataclass(frozen=True)
class BatchLayout:
    """Fits a batch of any size to any number of devices: in passes, padded with masked rows."""

    mesh: Mesh
    batch_size: int
    largest_micro_batch: int

    @property
    def passes(self) -> int:
        return math.ceil(self.batch_size / (self.mesh.size * self.largest_micro_batch))

    @property
    def micro_batch(self) -> int:
        """Returns examples per device per pass, evened out so that the padding is least."""
        return math.ceil(self.batch_size / (self.mesh.size * self.passes))

    @property
    def pass_size(self) -> int:
        return self.mesh.size * self.micro_batch

    @property
    def train_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(None, "data"))

    @property
    def own_size(self) -> int:
        """Returns the rows of a training batch that this host's devices take, padding included."""
        return self.passes * len(self.own_rows(self.pass_size))

    def own_rows(self, count: int) -> list[int]:
        """Returns the rows of a batch of `count` examples that this host's devices take, and so that it reads."""
        is_own = [device.process_index == jax.process_index() for device in self.mesh.devices.flat]
        return [row for row in range(count) if is_own[row % self.pass_size // self.micro_batch]]

    def put_train(self, batch: Batch) -> Batch:
        """Turns this host's rows into arrays of shape (passes, pass_size, ...), on the devices."""
        padded = pad(batch, self.own_size)
        stacked = {key: rows.reshape(self.passes, -1, *rows.shape[1:]) for key, rows in padded.items()}
        return jax.make_array_from_process_local_data(self.train_sharding, stacked)

    def put_eval(self, batch: Batch) -> Batch:
        """Turns this host's rows into arrays of shape (pass_size, ...), on the devices."""
        padded = pad(batch, len(self.own_rows(self.pass_size)))
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, PartitionSpec("data")), padded)


def pad(batch: Batch, size: int) -> Batch:
    """Fills a batch up with zeros, and adds a `mask` that is true for the real rows."""
    return {
        key: rows if len(rows) == size else np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
        for key, rows in (batch | {"mask": np.ones(len(batch["label"]), bool)}).items()
    }


def prefetch(batches: Iterable[Batch], put: Callable[[Batch], Batch], ahead: int = 2) -> Generator[Batch, None, None]:
    """Assembles and copies the next batches in a thread, while the devices work on this one."""
    remaining = iter(batches)

    def fetch() -> Batch | None:
        batch = next(remaining, None)
        return None if batch is None else put(batch)

    with ThreadPoolExecutor(max_workers=1) as pool:
        pending = collections.deque(pool.submit(fetch) for _ in range(ahead))
        while (batch := pending.popleft().result()) is not None:
            pending.append(pool.submit(fetch))
            yield batch
