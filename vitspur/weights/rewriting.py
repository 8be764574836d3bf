"""A model's folder is copied with a few tensors replaced. Their names, shapes and types, and all else, stay."""

import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors.numpy

from vitspur.errors import InputError
from vitspur.weights import tensor_files
from vitspur.weights.pretrained import Tensors

# Such a file would still have the old weights, and a library might prefer it.
OTHER_WEIGHTS = (
    *tensor_files.PICKLES,
    *(".safetensors", ".onnx", ".onnx_data", ".data", ".h5", ".keras", ".msgpack", ".npz", ".jax", ".tflite", ".gguf"),
    *(".ot", ".pb", ".engine", ".mlmodel"),
)


def copy_the_rest(folder: Path, target: Path, known: Collection[str]) -> list[str]:
    """Copies the files that are neither `known` nor weights. Returns the names of the weights and folders left out."""
    left_out = []
    for path in sorted(folder.glob("[!.]*")):
        if path.name in known or target.resolve().is_relative_to(path.resolve()):
            continue
        if path.is_file() and not set(map(str.lower, path.suffixes)) & set(OTHER_WEIGHTS):
            shutil.copyfile(path, target / path.name)
        else:
            left_out.append(path.name)
    return left_out


class StoredTensors:
    """Knows a folder's safetensors by their names without any wrapper's prefix."""

    def __init__(self, folder: Path) -> None:
        self._whole = tensor_files.in_folder(folder) or folder / tensor_files.SAFETENSORS
        self._parts = tensor_files.parts(self._whole)
        self._opened = {part: safetensors.safe_open(part, "numpy") for part in self._parts}
        part_of = {key: part for part, file in self._opened.items() for key in file.keys()}  # noqa: SIM118
        self._places = {name: (part_of[key], key) for key, name in tensor_files.plain_names(part_of, folder).items()}

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def file_names(self) -> list[str]:
        return [path.name for path in (self._whole, *self._parts)]

    def name_of(self, values: np.ndarray, likely_name: str) -> str:
        """Finds a tensor by its values, as a library may rename it as it loads."""
        for name in sorted(self._places, key=lambda name: not likely_name.endswith(name)):
            part, key = self._places[name]
            file = self._opened[part]
            is_as_large = np.prod(file.get_slice(key).get_shape()) == values.size
            if is_as_large and np.array_equal(file.get_tensor(key).astype(np.float32).ravel(), values.ravel()):
                return name
        raise InputError(f"{self._whole} does not hold {likely_name} as the model runs it, so it cannot be replaced.")

    def write(self, target: Path, replacements: Tensors) -> None:
        changed = {self._places[name]: values for name, values in replacements.items()}
        for part, file in self._opened.items():
            if not any(place[0] == part for place in changed):
                shutil.copyfile(part, target / part.name)
                continue
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            for key, old in tensors.items():
                if (part, key) in changed:
                    tensors[key] = np.ascontiguousarray(changed[part, key].reshape(old.shape).astype(old.dtype))
            (target / part.name).write_bytes(safetensors.numpy.save(tensors, file.metadata()))
        if self._whole not in self._parts:
            shutil.copyfile(self._whole, target / self._whole.name)
