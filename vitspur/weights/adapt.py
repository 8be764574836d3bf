"""Pretrained weights are fitted to another image size or another task here."""

import dataclasses
import math
from typing import Any, cast, get_args

import jax
import numpy as np

from vitspur.models.bit import BigTransfer
from vitspur.models.zoo import Network
from vitspur.weights.pretrained import Pretrained


def resize_positions(positions: np.ndarray, grid: int, antialias: bool = False) -> np.ndarray:
    """Resizes bicubically, by default as timm did in the paper's time. The class token's row is kept."""
    _, tokens, width = positions.shape
    old_grid = math.isqrt(tokens)
    first = tokens - old_grid**2  # 0 without a class token
    patches = positions[0, first:].reshape(old_grid, old_grid, width)
    method = "bicubic" if antialias else "bicubic-pytorch"  # PyTorch takes Pillow's kernel when it antialiases.
    patches = jax.image.resize(patches, (grid, grid, width), method, antialias=antialias)
    return np.concatenate([positions[:, :first], np.reshape(patches, (1, -1, width))], axis=1)


def with_image_size(model: Pretrained, image_size: int) -> Pretrained:
    if image_size == model.image_size or not model.network.family.has_attention:
        return dataclasses.replace(model, image_size=image_size)
    encoder = model.params["Transformer"]
    grid = image_size // model.network.patch_size
    antialias = model.network.family.name == "dinov2_with_registers"  # as in its training
    positions = resize_positions(encoder["posembed_input"]["pos_embedding"], grid, antialias)
    params = model.params | {"Transformer": encoder | {"posembed_input": {"pos_embedding": positions}}}
    return dataclasses.replace(model, params=params, image_size=image_size)


def with_new_head(model: Pretrained, class_names: tuple[str, ...], init: str, seed: int) -> Pretrained:
    """Replaces the head, and drops `pre_logits` as Google does. `uniform` is PyTorch's default for a linear layer."""
    width = model.network.hidden_size
    classes = len(class_names)
    head = np.zeros((width + 1, classes), np.float32)
    if init == "uniform":
        head[:] = np.random.RandomState(seed).uniform(-1, 1, head.shape) / math.sqrt(width)
    params = {name: layer for name, layer in model.params.items() if name != "pre_logits"}
    params["head"] = {"kernel": head[:-1], "bias": head[-1]}
    model = with_settings(model, num_classes=classes, representation_size=0)
    return dataclasses.replace(model, params=params, class_names=class_names)


def with_settings(model: Pretrained, **fields: Any) -> Pretrained:
    """Sets fields of the network, such as `dtype`, and leaves the weights. Fields of other networks are ignored."""
    others = {name for network in get_args(Network) for name in network.__dataclass_fields__}
    others -= set(model.network.__dataclass_fields__)
    own = {name: value for name, value in fields.items() if name not in others}
    return dataclasses.replace(model, network=model.network.clone(**own))


def rescaled_for_epsilon(model: Pretrained, epsilon: float) -> Pretrained:
    """Returns the same BiT under another epsilon: c * w with c * c * epsilon standardises as w with epsilon does."""
    factor = np.float32(math.sqrt(epsilon / cast(BigTransfer, model.network).weight_epsilon))
    params = jax.tree.map(lambda tensor: tensor * factor if tensor.ndim == 4 else tensor, model.params)
    return dataclasses.replace(with_settings(model, weight_epsilon=epsilon), params=params)
