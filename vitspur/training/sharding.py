"""Data parallelism: weights on every device, each batch divided among them."""

import collections
import dataclasses
import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Batch = dict[str, Any]


def data_mesh() -> Mesh:
    # Not jax.make_mesh, whose explicit axes refuse the reshapes in the network.
    return Mesh(np.array(jax.devices()), ("data",))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


@dataclasses.dataclass(frozen=True)
class BatchLayout:
    """How a batch of any size meets any number of devices: in passes, padded with masked rows."""

    mesh: Mesh
    batch_size: int
    largest_micro_batch: int

    @property
    def passes(self) -> int:
        return math.ceil(self.batch_size / (self.mesh.size * self.largest_micro_batch))

    @property
    def micro_batch(self) -> int:
        """Examples per device per pass, evened out so that the padding is least."""
        return math.ceil(self.batch_size / (self.mesh.size * self.passes))

    @property
    def pass_size(self) -> int:
        return self.mesh.size * self.micro_batch

    def put_train(self, batch: Batch) -> Batch:
        """Arrays of shape (passes, pass_size, ...), on the devices."""
        padded = pad(batch, self.passes * self.pass_size)
        stacked = {key: rows.reshape(self.passes, self.pass_size, *rows.shape[1:]) for key, rows in padded.items()}
        return jax.device_put(stacked, NamedSharding(self.mesh, PartitionSpec(None, "data")))

    def put_eval(self, batch: Batch) -> Batch:
        """Arrays of shape (pass_size, ...), on the devices."""
        return jax.device_put(pad(batch, self.pass_size), NamedSharding(self.mesh, PartitionSpec("data")))


def pad(batch: Batch, size: int) -> Batch:
    """Fills a batch up with zeros, and adds a `mask` that is true for the real rows."""
    count = len(batch["label"])
    batch = batch | {"mask": np.ones(count, bool)}
    if count == size:
        return batch
    return {key: np.pad(rows, [(0, size - count)] + [(0, 0)] * (rows.ndim - 1)) for key, rows in batch.items()}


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
