"""Tensors are renamed and reshaped for timm and transformers, in both directions."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vitspur.models.zoo import Network
from vitspur.weights.pretrained import Shapes, Tensors, check_tensors

LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def timm_names(network: Network) -> dict[str, str]:
    return {ours: name for ours, (name, _) in network.family.torch_names.items()}


def transformers_names(network: Network, classifier: bool) -> dict[str, str]:
    """Maps our layers to transformers', where a classifier keeps its backbone under the family's name."""
    prefix = f"{network.family.name}." if classifier else ""
    return {ours: name if ours == "head" else prefix + name for ours, (_, name) in network.family.torch_names.items()}


def from_torch(path: Path, tensors: Tensors, names: dict[str, str], shapes: Shapes) -> Tensors:
    stacks = _stacks(shapes, names)
    expected = {}
    for file_key, keys in stacks.items():
        rows, *rest = _to_torch(keys[0], np.broadcast_to(False, shapes[keys[0]])).shape
        expected[file_key] = (rows * len(keys), *rest)
    check_tensors(path, tensors, expected)
    return {
        key: _from_torch(key, part).reshape(shapes[key])
        for file_key, keys in stacks.items()
        for key, part in zip(keys, np.split(tensors[file_key], len(keys)), strict=True)
    }


def to_torch(params: Tensors, names: dict[str, str]) -> Tensors:
    return {
        file_key: np.ascontiguousarray(np.concatenate([_to_torch(key, params[key]) for key in keys]))
        for file_key, keys in _stacks(params, names).items()
    }


def _stacks(keys: Iterable[str], names: dict[str, str]) -> dict[str, list[str]]:
    """Returns the keys here that make up each tensor of the file."""
    templates = list(names)
    ranked = []
    for key in keys:
        template, file_key = _file_key(key, names)
        ranked.append((templates.index(template), file_key, key))
    stacks: dict[str, list[str]] = {}
    for _, file_key, key in sorted(ranked):
        stacks.setdefault(file_key, []).append(key)
    return stacks


def _file_key(key: str, names: dict[str, str]) -> tuple[str, str]:
    """Returns the entry of `names` that a parameter falls under, and the name of its tensor in the file."""
    layer, _, leaf = key.rpartition("/")
    if leaf in LEAVES:
        ending = f".{LEAVES[leaf]}"
    else:  # It belongs to no layer, as the class token does.
        layer = key
        ending = ""
    numbers = {word: int(number) for word, number in re.findall(r"(block|stage|unit)_?(\d+)", layer)}
    template = re.sub(r"((block|stage|unit)_?)\d+", r"\1{\2}", layer)
    return template, names[template].format(**numbers, stage_from_1=numbers.get("stage", 0) + 1) + ending


def _to_torch(key: str, tensor: np.ndarray) -> np.ndarray:
    if not key.endswith("/kernel"):
        return tensor.reshape(-1) if key.endswith("/bias") else tensor
    if tensor.ndim == 4:
        return tensor.transpose(3, 2, 0, 1)
    input_axes = 2 if key.endswith("/out/kernel") else 1
    return tensor.reshape(math.prod(tensor.shape[:input_axes]), -1).T


def _from_torch(key: str, tensor: np.ndarray) -> np.ndarray:
    if not key.endswith("/kernel"):
        return tensor
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
