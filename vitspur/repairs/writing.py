"""A repaired model is written in the form in which it came, under the same file names."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from vitspur.classifiers import in_onnx, torch_head
from vitspur.classifiers.in_torch import TorchModel
from vitspur.classifiers.onnx_head import Graph
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.stats.heads import Head
from vitspur.weights import exported, pretrained, pytorch, rewriting, stated
from vitspur.weights.further_formats import FORMATS
from vitspur.weights.pretrained import Pretrained, Tensors

BESIDE_AN_ONNX_FILE = (stated.CONFIG, stated.PREPROCESSOR, stated.PROCESSOR, "labels.txt", "classes.txt")


@dataclasses.dataclass(frozen=True)
class Replacement:
    head: Head  # for the model's own outputs
    blocks: Tensors  # of a tuned network
    record: dict[str, Any]  # on how it was made, for an export's config


def main_file(model: OutsideModel) -> Path:
    """Returns the file without which the written folder is no model, from that folder."""
    assert model.origin
    form, path, *_ = model.origin
    if form == "onnx" and path:
        return path.absolute().relative_to(in_onnx.folder_of_configs(path.absolute()))
    return Path(stated.CONFIG)


def write(model: OutsideModel, new: Replacement, target: Path) -> list[str]:
    """Returns the names of what lay with the model and is left out, as it may have the old weights."""
    assert model.origin
    form, path, *_ = model.origin
    if form == "onnx" and path:
        return _onnx(path, new.head, target / main_file(model), target)
    if form == "library" and path:
        return _library(model, path, new, target)
    assert isinstance(model, OutsideNetwork)
    return _export(model, new, target)


def _onnx(path: Path, head: Head, file: Path, target: Path) -> list[str]:
    graph = Graph(path)
    graph.replace(head)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(graph.serialised())
    for name in graph.data_files:  # onnxruntime has refused any that lies outside the model's folder.
        (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path.parent / name, file.parent / name)
    # It may lie among any other files, so only those that go by its name or are known come along.
    for side_file in sorted(in_onnx.folder_of_configs(path.absolute()).iterdir()):
        is_its_own = side_file.name.startswith(f"{path.stem}.") and side_file.suffix in (
            ".json",
            ".txt",
            ".yaml",
            ".yml",
        )
        if side_file.is_file() and (is_its_own or side_file.name in BESIDE_AN_ONNX_FILE):
            shutil.copyfile(side_file, target / side_file.name)
    return []


def _library(model: OutsideModel, folder: Path, new: Replacement, target: Path) -> list[str]:
    stored = rewriting.StoredTensors(folder)
    if isinstance(model, OutsideNetwork):
        keys = [*new.blocks, "head/kernel", "head/bias"]
        tensors = pytorch.as_stored(_changed(model, new), keys, stored.names, stated.config(folder))
    else:
        assert isinstance(model, TorchModel)
        tensors = _of_torch_heads(model, new.head, stored)
    stored.write(target, tensors)
    return rewriting.copy_the_rest(folder, target, stored.file_names)


def _of_torch_heads(model: TorchModel, head: Head, stored: rewriting.StoredTensors) -> Tensors:
    """Shares the one head out among those that the model averages."""
    tensors = {}
    ends = np.cumsum([call.features.shape[1] for call in model.heads])
    for call, kernel in zip(model.heads, np.split(head.kernel, ends[:-1]), strict=True):
        name = stored.name_of(torch_head.weight(call), f"{call.name}.weight")
        tensors[name] = kernel.T * len(model.heads)
        if model.last_layer().has_bias:
            tensors[f"{name.removesuffix('weight')}bias"] = head.bias
    return tensors


def _export(model: OutsideNetwork, new: Replacement, target: Path) -> list[str]:
    """An export's further formats are written anew."""
    assert model.origin
    _, folder, name, run = model.origin
    changed = _changed(model, new)
    described = (exported.stored_description(folder) if folder else None) or exported.describe(
        changed, name, dict(run or {})
    )
    described["run"] |= {"repair": new.record, "safetensors_sha256": exported.digest(changed)}
    exported.write(changed, described, target)
    if not folder:
        return []
    for place, write_format in FORMATS.values():
        if (folder / place).exists():
            write_format(changed, target / place)
    return rewriting.copy_the_rest(folder, target, [path.name for path in target.iterdir()])


def _changed(model: OutsideNetwork, new: Replacement) -> Pretrained:
    head = {f"head/{name}": tensor for name, tensor in new.head._asdict().items()}
    params = pretrained.flat_params(model.pretrained) | new.blocks | head
    return dataclasses.replace(model.pretrained, params=traverse_util.unflatten_dict(params, sep="/"))
