"""Google's original checkpoints are the `.npz` files of vit_jax and of Big Transfer."""

import dataclasses
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from vitspur.errors import InputError
from vitspur.models.zoo import CENTRED, ModelSpec, Network
from vitspur.weights import adapt, description, pretrained
from vitspur.weights.pretrained import Pretrained

BIT_HEAD = "resnet/head/conv2d/kernel"


def supports(network: Network) -> bool:
    return network.family.google_key is not None


def read(path: Path, spec: ModelSpec) -> Pretrained:
    tensors, described = _read_archive(path)
    if not supports(spec.network):
        raise InputError(f"{path} is a .npz, which holds only ViT, DeiT or BiT. Check model.name and model.weights.")
    spec = dataclasses.replace(spec, network=spec.network.clone(**spec.network.family.arithmetic["google"]))
    if described:
        spec = description.as_described(path, described, spec)

    network = spec.network
    size = spec.image_size
    network = network.clone(num_classes=pretrained.length(tensors, _file_key(network, "head/bias")))
    if network.family.has_attention:
        network = network.clone(representation_size=pretrained.length(tensors, "pre_logits/bias"))
        size = pretrained.stored_image_size(network, tensors, pretrained.POSITIONS)
    else:
        tensors = {re.sub(r"standardized_conv2d_\d+", "standardized_conv2d", key): t for key, t in tensors.items()}

    shapes = pretrained.flat_shapes(network, size)
    keys = {key: _file_key(network, key) for key in shapes}
    pretrained.check_tensors(path, tensors, {keys[key]: _file_shape(keys[key], shape) for key, shape in shapes.items()})
    params = {key: tensors[keys[key]].reshape(shape) for key, shape in shapes.items()}
    depth = description.bit_depth(path, described)
    return Pretrained(network, traverse_util.unflatten_dict(params, sep="/"), size, spec.normalisation, bit_depth=depth)


def write(model: Pretrained, path: Path) -> list[str]:
    """Returns what someone who opens the file with Google's code must know."""
    arithmetic = model.network.family.arithmetic["google"]
    if "weight_epsilon" in arithmetic:
        model = adapt.rescaled_for_epsilon(model, arithmetic["weight_epsilon"])
    named = {_file_key(model.network, key): tensor for key, tensor in pretrained.flat_params(model).items()}
    tensors: dict[str, Any] = {key: tensor.reshape(_file_shape(key, tensor.shape)) for key, tensor in named.items()}
    np.savez(path, **tensors)
    # The archive's comment is the one place where Google's loaders do not look.
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = json.dumps(description.describe(model)).encode()

    differences = [
        f"{name} {getattr(model.network, name)} where that has {value}"
        for name, value in arithmetic.items()
        if getattr(model.network, name) != value
    ]
    notes = []
    if differences:
        notes.append(f"vit_jax will give slightly other logits: this model has {' and '.join(differences)}.")
    if model.normalisation != CENTRED:
        mean, std = dataclasses.astuple(model.normalisation)
        notes.append(f"Normalise with mean {mean} and deviation {std}, not with the 0.5 of Google's code.")
    return notes


def _file_key(network: Network, key: str) -> str:
    assert network.family.google_key
    return network.family.google_key(key)


def _file_shape(file_key: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, *shape) if file_key == BIT_HEAD else shape


def _read_archive(path: Path) -> tuple[pretrained.Tensors, dict[str, Any]]:
    """Returns the tensors, and the description if vitspur wrote the file."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            pretrained.check_size(path, sum(member.file_size for member in archive.zip.infolist()))
            ours = description.FORMAT.encode() in archive.zip.comment
            tensors = {key: pretrained.as_float32(key, archive[key]) for key in archive.files}
            return tensors, json.loads(archive.zip.comment) if ours else {}
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as .npz weights ({error}). If it was cut short, fetch it again."
        ) from None
