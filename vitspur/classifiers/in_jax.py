"""A folder of transformers or timm runs in JAX if its config describes one of vitspur's families."""

import re
from pathlib import Path
from typing import Any

import safetensors

from vitspur.classifiers import cards, preprocessing
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.errors import InputError, first_line
from vitspur.models import zoo
from vitspur.models.bit import BigTransfer
from vitspur.models.resnet import ResNet
from vitspur.models.vit import VisionTransformer
from vitspur.weights import adapt, pytorch, tensor_files

WIDTHS = {"tiny": 192, "small": 384, "base": 768, "large": 1024}
MAX_LAYERS = 1000
# What transformers takes where a config is silent.
VIT: dict[str, Any] = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
}
CONVNET: dict[str, Any] = {
    "embedding_size": 64,
    "hidden_sizes": [256, 512, 1024, 2048],
    "depths": [3, 4, 6, 3],
    "num_groups": 32,
}


def read(name: str, folder: Path, config: dict[str, Any], given: Preprocessing | None) -> OutsideNetwork:
    """Raises `UnsupportedError` unless the network computes exactly what the model's own library would."""
    try:
        network = _of_timm(config) if "pretrained_cfg" in config else _of_transformers(config)
        layers = getattr(network, "num_layers", 0) + sum(getattr(network, "units", ()))
    except (TypeError, ValueError) as error:
        raise UnsupportedError(f"{name} is not of a family that vitspur runs: {first_line(error)}") from None
    if layers > MAX_LAYERS:
        raise InputError(f"{folder / 'config.json'} has {layers:,} layers; the limit is {MAX_LAYERS:,}.")
    steps = given or preprocessing.stated(folder, config)
    weights = tensor_files.in_folder(folder) or folder / tensor_files.SAFETENSORS
    try:
        model = pytorch.read(weights, zoo.ModelSpec(network, steps.normalisation), as_stated=False)
    except (InputError, safetensors.SafetensorError) as error:
        raise UnsupportedError(str(error)) from None
    if not model.network.num_classes:
        raise InputError(
            f"{name} has no head, so it gives no classes. Without --model, a head is fitted for the audit."
        )
    height, width = steps.framing.size or (0, 1)
    is_vit = model.network.family.name == "vit"  # It runs only at the size of its position grid.
    fits = height == model.image_size if is_vit else height % model.network.patch_size == 0
    if height != width or not fits:
        raise UnsupportedError(f"{name} is to get images of {height} x {width}, which its network here does not take")
    classifier = OutsideNetwork(name, adapt.with_image_size(model, height), steps)
    classifier.card = cards.with_config(classifier.card, config, model.network.num_classes, folder / "config.json")
    return classifier


def _of_transformers(config: dict[str, Any]) -> zoo.Network:
    kind = config.get("model_type")
    if config.get("num_channels", 3) != 3 or config.get("use_swiglu_ffn") or config.get("auto_map"):
        raise ValueError("it has other channels, another MLP, or code of its own")
    if kind in ("vit", "dinov2"):
        shape = VIT | config
        is_dino = kind == "dinov2"
        return VisionTransformer(
            int(shape["hidden_size"]),
            int(shape["hidden_size"] * shape.get("mlp_ratio", 4) if is_dino else shape["intermediate_size"]),
            int(shape["num_attention_heads"]),
            int(shape["num_hidden_layers"]),
            int(shape.get("patch_size", 14 if is_dino else 16)),
            layer_scale=is_dino,
            pool_patches=is_dino,
        )
    if kind not in ("resnet", "bit"):
        raise ValueError(f"its model_type is {kind}")
    shape = CONVNET | config
    units = tuple(map(int, shape["depths"]))
    width = int(shape["embedding_size"])
    network = ResNet(units, width) if kind == "resnet" else BigTransfer(units, width, groups=int(shape["num_groups"]))
    if shape["hidden_sizes"] != network.shape_settings(0)["hidden_sizes"]:
        raise ValueError(f"its stages are {shape['hidden_sizes']} wide")
    return network


def _of_timm(config: dict[str, Any]) -> zoo.Network:
    architecture = str(config.get("architecture"))
    arguments = dict(config.get("model_args") or {})
    # The tensors' shapes tell of the first three.
    if arguments.keys() - {"num_classes", "in_chans", "img_size", "global_pool"} or config.get("model_type"):
        raise ValueError("it has settings of its own")
    if match := re.fullmatch(rf"(?:vit|deit)_({'|'.join(WIDTHS)})_patch(8|16|32)_\d+", architecture):
        width = WIDTHS[match[1]]
        pool = "token"
        layers = 24 if match[1] == "large" else 12
        network: zoo.Network = VisionTransformer(width, 4 * width, width // 64, layers, int(match[2]))
    elif match := re.fullmatch(r"resnetv2_(50|101)x([13])_bit", architecture):
        network = BigTransfer(zoo.UNITS[int(match[1])], 64 * int(match[2]))
        pool = "avg"
    elif architecture == "resnet50":
        network = ResNet(zoo.UNITS[50])
        pool = "avg"
    else:
        raise ValueError(f"its architecture is {architecture}")
    if other := {config.get("global_pool", pool), arguments.get("global_pool", pool)} - {pool}:
        raise ValueError(f"its global_pool is {other.pop()}")
    return network
