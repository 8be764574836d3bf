"""An export has `model.safetensors` under the network's names, and a `config.json` that describes it."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from vitspur import files
from vitspur.errors import InputError
from vitspur.models import shapes, zoo
from vitspur.models.zoo import ModelSpec
from vitspur.weights import description, pretrained
from vitspur.weights.pretrained import Pretrained

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def stored_description(folder: Path) -> dict[str, Any] | None:
    """Returns the export's description, or None if the folder is not an export."""
    stored = files.read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    if stored.get("format") != description.FORMAT:
        return None
    description.check_version(folder / CONFIG, stored)
    return stored


def describe(model: Pretrained, name: str, run: dict[str, Any]) -> dict[str, Any]:
    preprocessing = "Squash RGB to image_size with Pillow's bilinear filter, divide by 255, then normalise."
    if 0 < model.bit_depth < 16:
        preprocessing = f"Shift 16-bit levels right by {model.bit_depth - 8}, and clip them to 255. {preprocessing}"
    shape = {}
    if name not in zoo.MODELS:
        shape = {
            "format_version": description.WITH_SHAPE_VERSION,
            "architecture": type(model.network).__name__,
            "network": json.loads(json.dumps(shapes.fields(model.network))),  # as it will be read
        }
    return description.describe(model) | {
        "model": name,
        **shape,
        "class_names": list(model.class_names),
        "preprocessing": preprocessing,
        "run": run,
    }


def network(folder: Path, described: dict[str, Any]) -> zoo.Network:
    """Returns the network whose tensors the export has."""
    if "architecture" not in described:
        return zoo.lookup(str(described.get("model"))).network
    try:
        return shapes.build(described["architecture"], described["network"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{folder / CONFIG} is damaged ({error}). Export the run again.") from None


def digest(model: Pretrained) -> str:
    return hashlib.sha256(_serialise(model)).hexdigest()


def write(model: Pretrained, described: dict[str, Any], folder: Path) -> None:
    (folder / WEIGHTS).write_bytes(_serialise(model))
    files.write_json(folder / CONFIG, described)


def read(path: Path, described: dict[str, Any], spec: ModelSpec) -> Pretrained:
    config = path.with_name(CONFIG)
    spec = description.as_described(config, described, spec)
    names = described.get("class_names")
    tensors = pretrained.read_safetensors(path)
    network = spec.network.clone(num_classes=pretrained.length(tensors, "head/bias"))
    if spec.image_size % network.patch_size:
        raise InputError(f"{config} has an image_size that this model's patches do not divide. Check model.name.")
    pretrained.check_tensors(path, tensors, pretrained.flat_shapes(network, spec.image_size))
    if not isinstance(names, list) or len(names) != network.num_classes:
        raise InputError(f"{config} must list {network.num_classes} class_names, one for each of the head's outputs.")
    params = traverse_util.unflatten_dict(tensors, sep="/")
    depth = description.bit_depth(config, described)
    classes = tuple(map(str, names))
    return Pretrained(network, params, spec.image_size, spec.normalisation, classes, from_a_run=True, bit_depth=depth)


def _serialise(model: Pretrained) -> bytes:
    flat = pretrained.flat_params(model)
    return safetensors.numpy.save({key: np.ascontiguousarray(tensor) for key, tensor in flat.items()})
