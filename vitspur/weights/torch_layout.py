"""How timm and transformers name and shape each network's tensors, in both directions."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vitspur.models.bit import BigTransfer
from vitspur.models.resnet import ResNet
from vitspur.models.zoo import Network
from vitspur.weights.pretrained import Shapes, Tensors, check_tensors

# Each table has a layer's name here, in timm and in transformers. Layers that share a name are stacked in its order.
Table = dict[str, tuple[str, str]]

_BLOCK = "Transformer/encoderblock_{block}/"
_ATTENTION = _BLOCK + "MultiHeadDotProductAttention_0/"
_TIMM, _LAYER = "blocks.{block}.", "encoder.layer.{block}."
VIT: Table = {
    "cls": ("cls_token", "embeddings.cls_token"),
    "Transformer/posembed_input/pos_embedding": ("pos_embed", "embeddings.position_embeddings"),
    "embedding": ("patch_embed.proj", "embeddings.patch_embeddings.projection"),
    _BLOCK + "LayerNorm_0": (_TIMM + "norm1", _LAYER + "layernorm_before"),
    _ATTENTION + "query": (_TIMM + "attn.qkv", _LAYER + "attention.attention.query"),
    _ATTENTION + "key": (_TIMM + "attn.qkv", _LAYER + "attention.attention.key"),
    _ATTENTION + "value": (_TIMM + "attn.qkv", _LAYER + "attention.attention.value"),
    _ATTENTION + "out": (_TIMM + "attn.proj", _LAYER + "attention.output.dense"),
    _BLOCK + "LayerNorm_1": (_TIMM + "norm2", _LAYER + "layernorm_after"),
    _BLOCK + "MlpBlock_0/Dense_0": (_TIMM + "mlp.fc1", _LAYER + "intermediate.dense"),
    _BLOCK + "MlpBlock_0/Dense_1": (_TIMM + "mlp.fc2", _LAYER + "output.dense"),
    "Transformer/encoder_norm": ("norm", "layernorm"),
    "head": ("head", "classifier"),
}
DINOV2: Table = VIT | {
    _BLOCK + "LayerNorm_0": (_TIMM + "norm1", _LAYER + "norm1"),
    _BLOCK + "LayerNorm_1": (_TIMM + "norm2", _LAYER + "norm2"),
    _BLOCK + "MlpBlock_0/Dense_0": (_TIMM + "mlp.fc1", _LAYER + "mlp.fc1"),
    _BLOCK + "MlpBlock_0/Dense_1": (_TIMM + "mlp.fc2", _LAYER + "mlp.fc2"),
    _BLOCK + "attention_scale": (_TIMM + "ls1.gamma", _LAYER + "layer_scale1.lambda1"),
    _BLOCK + "mlp_scale": (_TIMM + "ls2.gamma", _LAYER + "layer_scale2.lambda1"),
}

_UNIT, _STAGE = "stage{stage}_unit{unit}/", "encoder.stages.{stage}.layers.{unit}."
_TIMM_BIT, _TIMM_RESNET = "stages.{stage}.blocks.{unit}.", "layer{stage_from_1}.{unit}."
BIT: Table = {
    "root_conv": ("stem.conv", "embedder.convolution"),
    **{_UNIT + name: (_TIMM_BIT + name, _STAGE + name) for n in "123" for name in (f"norm{n}", f"conv{n}")},
    _UNIT + "projection": (_TIMM_BIT + "downsample.conv", _STAGE + "downsample.conv"),
    "final_norm": ("norm", "norm"),
    "head": ("head.fc", "classifier.1"),
}
RESNET: Table = {
    "root_conv": ("conv1", "embedder.embedder.convolution"),
    "root_norm": ("bn1", "embedder.embedder.normalization"),
    **{f"{_UNIT}conv{n}": (f"{_TIMM_RESNET}conv{n}", f"{_STAGE}layer.{n - 1}.convolution") for n in (1, 2, 3)},
    **{f"{_UNIT}norm{n}": (f"{_TIMM_RESNET}bn{n}", f"{_STAGE}layer.{n - 1}.normalization") for n in (1, 2, 3)},
    _UNIT + "projection": (_TIMM_RESNET + "downsample.0", _STAGE + "shortcut.convolution"),
    _UNIT + "projection_norm": (_TIMM_RESNET + "downsample.1", _STAGE + "shortcut.normalization"),
    "head": ("fc", "classifier.1"),
}

TABLES = {"vit": VIT, "dinov2": DINOV2, "bit": BIT, "resnet": RESNET}
LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def model_type(network: Network) -> str:
    """As transformers calls it."""
    if isinstance(network, BigTransfer):
        return "bit"
    if isinstance(network, ResNet):
        return "resnet"
    return "dinov2" if network.layer_scale else "vit"


def timm_names(network: Network) -> dict[str, str]:
    return {ours: name for ours, (name, _) in TABLES[model_type(network)].items()}


def transformers_names(network: Network, classifier: bool) -> dict[str, str]:
    """A classifier keeps its backbone under the model's type."""
    prefix = f"{model_type(network)}." if classifier else ""
    return {ours: name if ours == "head" else prefix + name for ours, (_, name) in TABLES[model_type(network)].items()}


def from_torch(path: Path, tensors: Tensors, names: dict[str, str], shapes: Shapes) -> Tensors:
    stacks, expected = _stacks(shapes, names), {}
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
    """The keys here that make up each tensor of the file."""
    found = []
    for key in keys:
        layer, _, leaf = key.rpartition("/")
        layer, ending = (layer, f".{LEAVES[leaf]}") if leaf in LEAVES else (key, "")
        numbers = {word: int(number) for word, number in re.findall(r"(block|stage|unit)_?(\d+)", layer)}
        template = re.sub(r"((block|stage|unit)_?)\d+", r"\1{\2}", layer)
        file_key = names[template].format(**numbers, stage_from_1=numbers.get("stage", 0) + 1) + ending
        found.append((list(names).index(template), file_key, key))
    stacks: dict[str, list[str]] = {}
    for _, file_key, key in sorted(found):
        stacks.setdefault(file_key, []).append(key)
    return stacks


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
