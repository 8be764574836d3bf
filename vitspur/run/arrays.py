"""The analyses' raw arrays, in the run's folder: for the user to take, and so that no pass is made twice."""

import contextlib
import hashlib
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np

from vitspur import files
from vitspur.models.layers import Params

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]


class ArrayFolder:
    def __init__(self, path: Path, params: Params) -> None:
        self.path = path
        weights = hashlib.sha256()
        for tensor in jax.tree.leaves(params):
            weights.update(np.ascontiguousarray(tensor).data)
        self._weights = weights.hexdigest()

    def remembered(self, name: str, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
        """`<name>.npz`, computed unless it is there for these weights and `inputs`."""
        path, key = self.path / f"{name}.npz", files.digest([FORMAT_VERSION, self._weights, inputs])
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
            if stored["key"] == key:
                return dict(stored)
        arrays = compute() | {"key": np.array(key), "format_version": np.array(FORMAT_VERSION)}
        with files.replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
        return arrays


def write_in_parts(path: Path, shape: tuple[int, ...], parts: Iterable[np.ndarray]) -> None:
    """A float32 `.npy` file that is never in memory as a whole."""
    with files.replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for part in parts:
            file.write(part.astype("<f4").tobytes())
