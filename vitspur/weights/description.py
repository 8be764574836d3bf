"""A description stands beside a model's tensors, so that they compute the same again."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.config import CHOICES, RANGES, check_bit_depth
from vitspur.errors import InputError
from vitspur.models.zoo import ModelSpec, Network
from vitspur.weights import pretrained
from vitspur.weights.pretrained import Pretrained

FORMAT = "vitspur model"
FORMAT_VERSION = 1
WITH_SHAPE_VERSION = 2  # of an export that states its network's shape, as its model has no name in the zoo
# The fields of a network that change its results, but no tensor's shape.
ARITHMETIC = ("gelu", "norm_epsilon", "weight_epsilon")


def describe(model: Pretrained) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "image_size": model.image_size,
        "normalisation": {"mean": list(model.normalisation.mean), "std": list(model.normalisation.std)},
        "arithmetic": _arithmetic(model.network),
        **({"bit_depth": model.bit_depth} if model.bit_depth else {}),
    }


def bit_depth(path: Path, description: dict[str, Any]) -> int:
    depth = description.get("bit_depth", 0)
    check_bit_depth(depth, f"{path}: bit_depth")
    return int(depth)


def check_version(path: Path, description: dict[str, Any]) -> None:
    files.check_version(path, description, WITH_SHAPE_VERSION)


def as_described(path: Path, description: dict[str, Any], spec: ModelSpec) -> ModelSpec:
    check_version(path, description)
    try:
        size = description["image_size"]
        stated = description["normalisation"]
        arithmetic = dict(description["arithmetic"])
        mean = stated["mean"]
        std = stated["std"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). Export the run again.") from None
    if arithmetic.keys() != _arithmetic(spec.network).keys():
        raise InputError(f"{path} describes another kind of model. Check model.name and model.weights.")
    for name, value in (arithmetic | {"image_size": size}).items():
        if not _is_allowed(name, value):
            raise InputError(f"{path} is damaged: {name} cannot be {value!r}. Export the run again.")
    normalisation = pretrained.normalisation(path, mean, std)
    return dataclasses.replace(
        spec, network=spec.network.clone(**arithmetic), normalisation=normalisation, image_size=size
    )


def _arithmetic(network: Network) -> dict[str, Any]:
    return {name: getattr(network, name) for name in ARITHMETIC if hasattr(network, name)}


def _is_allowed(name: str, value: Any) -> bool:
    if name == "gelu":
        return value != "auto" and value in CHOICES["model.gelu"]
    if name == "image_size":
        return isinstance(value, int) and 1 <= value <= RANGES["data.image_size"][1]
    return isinstance(value, float | int) and 0 <= value < math.inf
