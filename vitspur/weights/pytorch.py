"""ViT weights as timm and transformers save them: `model.safetensors`, with a `config.json` beside it."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from vitspur import files
from vitspur.errors import InputError
from vitspur.models.vit import VisionTransformer
from vitspur.models.zoo import ModelSpec, Normalisation
from vitspur.weights import pretrained

log = logging.getLogger(__name__)

_BLOCK = "Transformer/encoderblock_{}/"
_ATTENTION = _BLOCK + "MultiHeadDotProductAttention_0/"
_LAYER = "encoder.layer.{}."
# Each layer's name here, in timm and in transformers. Layers that share a name are stacked in this order.
LAYERS = {
    "cls": ("cls_token", "embeddings.cls_token"),
    "Transformer/posembed_input/pos_embedding": ("pos_embed", "embeddings.position_embeddings"),
    "embedding": ("patch_embed.proj", "embeddings.patch_embeddings.projection"),
    _BLOCK + "LayerNorm_0": ("blocks.{}.norm1", _LAYER + "layernorm_before"),
    _ATTENTION + "query": ("blocks.{}.attn.qkv", _LAYER + "attention.attention.query"),
    _ATTENTION + "key": ("blocks.{}.attn.qkv", _LAYER + "attention.attention.key"),
    _ATTENTION + "value": ("blocks.{}.attn.qkv", _LAYER + "attention.attention.value"),
    _ATTENTION + "out": ("blocks.{}.attn.proj", _LAYER + "attention.output.dense"),
    _BLOCK + "LayerNorm_1": ("blocks.{}.norm2", _LAYER + "layernorm_after"),
    _BLOCK + "MlpBlock_0/Dense_0": ("blocks.{}.mlp.fc1", _LAYER + "intermediate.dense"),
    _BLOCK + "MlpBlock_0/Dense_1": ("blocks.{}.mlp.fc2", _LAYER + "output.dense"),
    "Transformer/encoder_norm": ("norm", "layernorm"),
    "head": ("head", "classifier"),
}
LEAVES = {"": "", "/kernel": ".weight", "/scale": ".weight", "/bias": ".bias"}
GELU_FORMS = {"gelu": "erf", "gelu_python": "erf", "gelu_new": "tanh", "gelu_fast": "tanh", "gelu_pytorch_tanh": "tanh"}


def read(path: Path, spec: ModelSpec) -> pretrained.Pretrained:
    tensors = _read_tensors(path)
    config_path = path.with_name("config.json")
    config = _optional_json(config_path)

    if any("embeddings." in key for key in tensors):
        # The pooler is Google's `pre_logits`, which transformers' classifier does not use either.
        tensors = {key: tensor for key, tensor in tensors.items() if not re.match(r"(vit\.)?pooler\.", key)}
        prefix = "vit." if any(key.startswith("vit.") for key in tensors) else ""
        names = {ours: name if ours == "head" else prefix + name for ours, (_, name) in LAYERS.items()}
        network = _as_transformers_computes(spec.network, config, config_path)
        preprocessor = _optional_json(path.with_name("preprocessor_config.json"))
        mean, std = preprocessor.get("image_mean"), preprocessor.get("image_std")
        labels = config.get("id2label") or {}
    else:
        names = {ours: name for ours, (name, _) in LAYERS.items()}
        network = spec.network.clone(gelu="erf", norm_epsilon=1e-6)
        mean, std = (config.get("pretrained_cfg", {}).get(key) for key in ("mean", "std"))
        labels = {str(index): name for index, name in enumerate(config.get("label_names") or ())}

    network = network.clone(num_classes=pretrained.length(tensors, names["head"] + ".bias"))
    size = pretrained.stored_image_size(network, tensors, names["Transformer/posembed_input/pos_embedding"])
    params = _convert(path, tensors, names, pretrained.flat_shapes(network, size), network.num_layers)
    class_names = tuple(str(labels.get(str(index), index)) for index in range(network.num_classes))
    normalisation = Normalisation(tuple(mean), tuple(std)) if mean and std else spec.normalisation
    if normalisation != spec.normalisation:
        log.info("Normalising with mean %s and deviation %s, as these weights' own config says.", mean, std)
    return pretrained.Pretrained(
        network, traverse_util.unflatten_dict(params, sep="/"), size, normalisation, class_names
    )


def _optional_json(path: Path) -> dict[str, Any]:
    return files.read_json(path) if path.exists() else {}


def _read_tensors(path: Path) -> pretrained.Tensors:
    pretrained.check_size(path, path.stat().st_size)
    try:
        return {key: pretrained.as_float32(key, tensor) for key, tensor in safetensors.numpy.load_file(path).items()}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} as .npz or safetensors weights ({error}). If it was cut short, fetch it again."
        ) from None


def _as_transformers_computes(network: VisionTransformer, config: dict[str, Any], path: Path) -> VisionTransformer:
    if not config:
        log.warning("There is no %s, so transformers' defaults apply: erf GELU and a LayerNorm epsilon of 1e-12.", path)
    activation = config.get("hidden_act", "gelu")
    if activation not in GELU_FORMS:
        raise InputError(f"{path} sets hidden_act to {activation!r}. Only GELU is supported.")
    # The one property of the network that no tensor's shape reveals.
    heads = config.get("num_attention_heads", network.num_heads)
    if heads != network.num_heads:
        raise InputError(
            f"{path} has {heads} attention heads, not {network.num_heads}. Check model.name and model.weights."
        )
    return network.clone(gelu=GELU_FORMS[activation], norm_epsilon=float(config.get("layer_norm_eps", 1e-12)))


def _convert(
    path: Path, tensors: pretrained.Tensors, names: dict[str, str], shapes: pretrained.Shapes, num_layers: int
) -> pretrained.Tensors:
    stacks: dict[str, list[str]] = {}
    for ours, theirs in names.items():
        for layer in range(num_layers if "{}" in ours else 1):
            for our_leaf, their_leaf in LEAVES.items():
                if (key := ours.format(layer) + our_leaf) in shapes:
                    stacks.setdefault(theirs.format(layer) + their_leaf, []).append(key)

    expected = {}
    for file_key, keys in stacks.items():
        rows, *rest = _torch_shape(keys[0], shapes[keys[0]])
        expected[file_key] = (rows * len(keys), *rest)
    pretrained.check_tensors(path, tensors, expected)

    return {
        key: _from_torch(key, part).reshape(shapes[key])
        for file_key, keys in stacks.items()
        for key, part in zip(keys, np.split(tensors[file_key], len(keys)), strict=True)
    }


def _torch_shape(key: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if key == "embedding/kernel":
        return (shape[3], shape[2], shape[0], shape[1])
    if key.endswith("/kernel"):
        input_axes = 2 if key.endswith("/out/kernel") else 1
        return (math.prod(shape[input_axes:]), math.prod(shape[:input_axes]))
    return (math.prod(shape),) if key.endswith("/bias") else shape


def _from_torch(key: str, tensor: np.ndarray) -> np.ndarray:
    if key == "embedding/kernel":
        return tensor.transpose(2, 3, 1, 0)
    return tensor.T if key.endswith("/kernel") else tensor
