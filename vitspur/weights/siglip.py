"""transformers keeps SigLIP's two towers in one file. Each is read from it alone."""

import dataclasses
import logging
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import sentencepiece
from flax import traverse_util

from vitspur import files
from vitspur.errors import InputError, first_line
from vitspur.models.layers import Params
from vitspur.models.siglip import TextTower
from vitspur.models.zoo import ModelSpec
from vitspur.weights import pretrained, pytorch, torch_layout
from vitspur.weights.pretrained import Pretrained, Tensors

log = logging.getLogger(__name__)

TOKENIZER = "spiece.model"
_BLOCK = "Transformer/encoderblock_{block}/"
_LAYER = "encoder.layers.{block}."
_ATTENTION = "MultiHeadDotProductAttention_0/"
_PARTS = ("query", "key", "value")
ENCODER_NAMES = {
    pretrained.POSITIONS: "embeddings.position_embedding.weight",
    _BLOCK + "LayerNorm_0": _LAYER + "layer_norm1",
    **{_BLOCK + _ATTENTION + part: f"{_LAYER}self_attn.{part[0]}_proj" for part in _PARTS},
    _BLOCK + _ATTENTION + "out": _LAYER + "self_attn.out_proj",
    _BLOCK + "LayerNorm_1": _LAYER + "layer_norm2",
    _BLOCK + "MlpBlock_0/Dense_0": _LAYER + "mlp.fc1",
    _BLOCK + "MlpBlock_0/Dense_1": _LAYER + "mlp.fc2",
}
IMAGE_NAMES = ENCODER_NAMES | {
    "embedding": "embeddings.patch_embedding",
    "Transformer/encoder_norm": "post_layernorm",
    "pool/probe": "head.probe",
    **{f"pool/{_ATTENTION}{part}": "head.attention.in_proj" for part in _PARTS},
    f"pool/{_ATTENTION}out": "head.attention.out_proj",
    "pool/LayerNorm_0": "head.layernorm",
    "pool/MlpBlock_0/Dense_0": "head.mlp.fc1",
    "pool/MlpBlock_0/Dense_1": "head.mlp.fc2",
}
TEXT_NAMES = ENCODER_NAMES | {
    "tokens": "embeddings.token_embedding.weight",
    "Transformer/encoder_norm": "final_layer_norm",
    "projection": "head",
}
# What transformers takes where a tower's config is silent.
DEFAULTS: dict[str, Any] = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "patch_size": 16,
    "vocab_size": 32_000,
    "max_position_embeddings": 64,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
SHAPE = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")


@dataclasses.dataclass(frozen=True)
class TextModel:
    network: TextTower
    params: Params
    tokenizer: sentencepiece.SentencePieceProcessor
    length: int

    def tokens(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the ids of the texts as SigLIP was trained on them: in lower case, without punctuation."""
        ids = np.full((len(texts), self.length), self.tokenizer.eos_id(), np.int32)
        for row, text in zip(ids, texts, strict=True):
            plain = " ".join(text.lower().translate(str.maketrans("", "", string.punctuation)).split())
            pieces = self.tokenizer.encode(plain)[: self.length - 1]
            row[: len(pieces)] = pieces
        return ids


def settings(path: Path, tower: str) -> dict[str, Any]:
    """Returns the config of the `vision` or `text` tower of the weights at `path`."""
    file = path.with_name("config.json")
    config = files.read_json(file) if file.exists() else {}
    if (kind := config.get("model_type", "siglip")) not in ("siglip", f"siglip_{tower}_model"):
        raise InputError(f"{file} sets model_type to {kind!r}, but this model has 'siglip'. Check the weights.")
    stated = DEFAULTS | config.get(f"{tower}_config", config)
    for key in ("hidden_act", "layer_norm_eps"):
        if stated[key] != DEFAULTS[key]:
            raise InputError(f"{file} sets {key} to {stated[key]!r}, but SigLIP has {DEFAULTS[key]!r}.")
    return stated


def read(path: Path, spec: ModelSpec) -> Pretrained:
    """Returns the image tower, without a head."""
    network: Any = spec.network
    if (heads := settings(path, "vision")["num_attention_heads"]) != network.num_heads:
        raise InputError(f"{path} has {heads} attention heads, not {network.num_heads}. Check model.weights.")
    tensors = _tower(path, "vision_model", skip=r"text_model\..*|logit_.*")
    if tensors.pop("classifier.weight", None) is not None:
        log.warning("Leaving out the head of %s: it reads the patch tokens, and vitspur's heads do not.", path)
        tensors.pop("classifier.bias", None)
    size = pretrained.stored_image_size(network, tensors, IMAGE_NAMES[pretrained.POSITIONS])
    params = torch_layout.from_torch(path, tensors, IMAGE_NAMES, pretrained.flat_shapes(network, size))
    model = Pretrained(network, traverse_util.unflatten_dict(params, sep="/"), size, spec.normalisation)
    return dataclasses.replace(pytorch.as_transformers_states(model, path, {}), usual_size=0)


def read_text(path: Path) -> TextModel:
    stated = settings(path, "text")
    network = TextTower(*(stated[key] for key in (*SHAPE, "vocab_size")))
    length = stated["max_position_embeddings"]
    tree = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, length), np.int32))["params"]
    shapes = {key: leaf.shape for key, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
    tensors = _tower(path, "text_model", skip=r"vision_model\..*|logit_.*")
    params = traverse_util.unflatten_dict(torch_layout.from_torch(path, tensors, TEXT_NAMES, shapes), sep="/")
    try:
        tokenizer = sentencepiece.SentencePieceProcessor(model_proto=path.with_name(TOKENIZER).read_bytes())
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {path.with_name(TOKENIZER)}: {first_line(error)}") from None
    return TextModel(network, params, tokenizer, length)


def _tower(path: Path, name: str, skip: str) -> Tensors:
    tensors = {}
    for key, tensor in pretrained.read_safetensors(path, re.compile(skip)).items():
        key = key.removeprefix(f"{name}.").replace("in_proj_", "in_proj.")
        tensors[key] = tensor[None] if key == ENCODER_NAMES[pretrained.POSITIONS] else tensor
    return tensors
