"""A repaired model is written in the form in which it came, under the same file names."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from vitspur.classifiers import in_module, in_onnx, torch_head
from vitspur.classifiers.in_onnx import OnnxModel
from vitspur.classifiers.in_state_dict import StateDictModel
from vitspur.classifiers.onnx_head import Graph
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.torch_model import TorchModel
from vitspur.errors import InputError
from vitspur.stats.heads import Head
from vitspur.weights import checkpoints, exported, pretrained, pytorch, rewriting, stated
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
    if form == "state_dict" and path:
        return Path(path.name)
    return Path(in_module.FILE if form == "module" else stated.CONFIG)


def write(model: OutsideModel, new: Replacement, target: Path) -> list[str]:
    """Returns the names of what lay with the model and is left out, as it may have the old weights."""
    assert model.origin
    form, path, *_ = model.origin
    if form == "onnx" and path:
        assert isinstance(model, OnnxModel)
        return _onnx(Graph(path, model.output), path, new.head, target / main_file(model), target)
    if isinstance(model, StateDictModel) and path:
        for stored in model.copies:
            _replace_heads(model, new.head, stored.holder, stored.keys)
        checkpoints.save(model.checkpoint, path, target / path.name)
        return []
    if form == "module" and isinstance(model, TorchModel):
        state = model.network.state_dict()
        _replace_heads(model, new.head, state, {name: name for name in state})
        checkpoints.save(state, main_file(model), target / main_file(model))
        return []
    if form == "library" and path:
        return _library(model, path, new, target)
    assert isinstance(model, OutsideNetwork)
    return _export(model, new, target)


def _onnx(graph: Graph, path: Path, head: Head, file: Path, target: Path) -> list[str]:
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
        tensors = _of_torch_heads(
            model, new.head, lambda call: stored.name_of(torch_head.weight(call), f"{call.name}.weight")
        )
    stored.write(target, tensors)
    return rewriting.copy_the_rest(folder, target, stored.file_names)


def _replace_heads(model: TorchModel, head: Head, holder: dict[str, Any], keys: Mapping[str, str]) -> None:
    """Changes a state dict, and none of its tensors. `keys` are its own, by the network's names."""
    for name, values in _of_torch_heads(model, head, lambda call: f"{call.name}.weight".lstrip(".")).items():
        if name not in keys:
            raise InputError(f"{model.name} computes its {name} from other tensors, so that cannot be replaced.")
        old = holder[keys[name]]
        holder[keys[name]] = old.new_tensor(np.ascontiguousarray(values)).reshape(old.shape)


def _of_torch_heads(model: TorchModel, head: Head, name_of: Callable[[torch_head.Call], str]) -> Tensors:
    """Shares the one head out among those that the model averages. `name_of` gives the name of a layer's weight."""
    tensors = {}
    ends = np.cumsum([call.features.shape[1] for call in model.heads])
    for call, kernel in zip(model.heads, np.split(head.kernel, ends[:-1]), strict=True):
        name = name_of(call)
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
