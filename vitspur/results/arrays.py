"""The checks' raw arrays stay in the run's folder, for the user to take and so that no pass is made twice."""

import collections
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from vitspur import files
from vitspur.buckets import Location
from vitspur.devices import hosts

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]


class ArrayFolder:
    def __init__(self, path: Location, weights: str) -> None:
        """`weights` is the fingerprint of the classifier whose arrays these are."""
        self.path = path
        self._weights = weights

    def remembered(self, name: str, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
        """Returns `<name>.npz`, computed unless it is there for these weights and `inputs`, or hosts are several."""
        path = self.path / f"{name}.npz"
        key = files.digest([FORMAT_VERSION, self._weights, inputs])
        if hosts.count() == 1 and (stored := _read(path)).get("key") == key:
            return stored
        arrays = compute() | {"key": np.array(key), "format_version": np.array(FORMAT_VERSION)}
        _write(path, arrays)
        return arrays


def write_in_parts(path: Location, shape: tuple[int, ...], parts: Iterable[np.ndarray]) -> None:
    """Writes a float32 `.npy` file a part at a time. Every host helps to compute the parts."""
    if not hosts.is_leader():
        collections.deque(parts, maxlen=0)
        return
    with files.replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for part in parts:
            file.write(part.astype("<f4").tobytes())


def read_rows(path: Location) -> Iterator[np.ndarray]:
    """Yields the rows of a file from `write_in_parts`, one at a time."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        (count, *shape), _, dtype = np.lib.format.read_array_header_1_0(file)
        for _ in range(count):
            yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _read(path: Location) -> Arrays:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return {}


@hosts.on_leader
def _write(path: Location, arrays: Arrays) -> None:
    with files.replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
