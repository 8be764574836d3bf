"""Fitting pretrained weights to another image size or another task."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from vitspur.weights.pretrained import Pretrained


def resize_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    """Bicubic without antialiasing, as the timm of the paper's time did. The class token's row is kept."""
    _, tokens, width = positions.shape
    old_grid = math.isqrt(tokens - 1)
    patches = positions[0, 1:].reshape(old_grid, old_grid, width)
    patches = jax.image.resize(patches, (grid, grid, width), "bicubic-pytorch", antialias=False)
    return np.concatenate([positions[:, :1], np.reshape(patches, (1, -1, width))], axis=1)


def with_image_size(model: Pretrained, image_size: int) -> Pretrained:
    if image_size == model.image_size:
        return model
    encoder = model.params["Transformer"]
    positions = resize_positions(encoder["posembed_input"]["pos_embedding"], image_size // model.network.patch_size)
    params = model.params | {"Transformer": encoder | {"posembed_input": {"pos_embedding": positions}}}
    return dataclasses.replace(model, params=params, image_size=image_size)


def with_new_head(model: Pretrained, class_names: tuple[str, ...], init: str, seed: int) -> Pretrained:
    """Drops `pre_logits` too, as Google does for fine-tuning. `uniform` is PyTorch's default for a linear layer."""
    width, classes = model.network.hidden_size, len(class_names)
    head = np.zeros((width + 1, classes), np.float32)
    if init == "uniform":
        head[:] = np.random.RandomState(seed).uniform(-1, 1, head.shape) / math.sqrt(width)
    params = {name: layer for name, layer in model.params.items() if name != "pre_logits"}
    params["head"] = {"kernel": head[:-1], "bias": head[-1]}
    network = model.network.clone(num_classes=classes, representation_size=0)
    return dataclasses.replace(model, network=network, params=params, class_names=class_names)


def with_settings(model: Pretrained, **fields: Any) -> Pretrained:
    """For the network's fields that no weight depends on, such as `dtype`."""
    return dataclasses.replace(model, network=model.network.clone(**fields))
