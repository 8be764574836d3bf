"""These are the records of the families that are built on the Vision Transformer."""

import dataclasses
import functools
from typing import Any

from vitspur.models.family import Family, TorchNames

_BLOCK = "Transformer/encoderblock_{block}/"
_ATTENTION = _BLOCK + "MultiHeadDotProductAttention_0/"
_TIMM = "blocks.{block}."
_LAYER = "encoder.layer.{block}."
VIT_NAMES: TorchNames = {
    "cls": ("cls_token", "embeddings.cls_token"),
    "Transformer/posembed_input/pos_embedding": ("pos_embed", "embeddings.position_embeddings"),
    "registers": ("reg_token", "embeddings.register_tokens"),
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
DINOV2_NAMES = VIT_NAMES | {
    _BLOCK + "LayerNorm_0": (_TIMM + "norm1", _LAYER + "norm1"),
    _BLOCK + "LayerNorm_1": (_TIMM + "norm2", _LAYER + "norm2"),
    _BLOCK + "MlpBlock_0/Dense_0": (_TIMM + "mlp.fc1", _LAYER + "mlp.fc1"),
    _BLOCK + "MlpBlock_0/Dense_1": (_TIMM + "mlp.fc2", _LAYER + "mlp.fc2"),
    _BLOCK + "attention_scale": (_TIMM + "ls1.gamma", _LAYER + "layer_scale1.lambda1"),
    _BLOCK + "mlp_scale": (_TIMM + "ls2.gamma", _LAYER + "layer_scale2.lambda1"),
}
GATED_NAMES: TorchNames = {
    _BLOCK + "MlpBlock_0/Dense_0": (_TIMM + "mlp.fc1", _LAYER + "mlp.weights_in"),
    _BLOCK + "MlpBlock_0/Dense_1": (_TIMM + "mlp.fc2", _LAYER + "mlp.weights_out"),
}
# Google's files predate Linen, when one counter ran across all the layers of a block.
PRE_LINEN_NAMES = {
    "MultiHeadDotProductAttention_0": "MultiHeadDotProductAttention_1",
    "LayerNorm_1": "LayerNorm_2",
    "MlpBlock_0": "MlpBlock_3",
}


def _shape_settings(network: Any, image_size: int) -> dict[str, Any]:
    return {
        "hidden_size": network.hidden_size,
        **(_dinov2_settings(network) if network.layer_scale else {"intermediate_size": network.mlp_dim}),
        "num_attention_heads": network.num_heads,
        "num_hidden_layers": network.num_layers,
        "patch_size": network.patch_size,
        "image_size": image_size,
        "hidden_act": {"erf": "gelu", "tanh": "gelu_pytorch_tanh"}[network.gelu],
        "layer_norm_eps": network.norm_epsilon,
    }


def _dinov2_settings(network: Any) -> dict[str, Any]:
    ratio = network.mlp_dim / network.hidden_size
    settings: dict[str, Any] = {"mlp_ratio": int(ratio) if ratio.is_integer() else ratio}
    if network.gated_mlp:  # It is two thirds as wide as its ratio says.
        settings = {"mlp_ratio": round(1.5 * ratio), "use_swiglu_ffn": True}
    if network.registers:
        settings["num_register_tokens"] = network.registers
    return settings


VIT = Family(
    name="vit",
    class_prefix="ViT",
    has_attention=True,
    torch_names=VIT_NAMES,
    shape_settings=_shape_settings,
    arithmetic={
        "google": {"gelu": "tanh", "norm_epsilon": 1e-6},
        "timm": {"gelu": "erf", "norm_epsilon": 1e-6},
        "transformers": {"gelu": "erf", "norm_epsilon": 1e-12},
    },
    google_key=lambda key: "/".join(PRE_LINEN_NAMES.get(part, part) for part in key.split("/")),
    runs_at_its_grid=True,
)
DISTILLED_DEIT = dataclasses.replace(
    VIT,
    name="deit",
    class_prefix="DeiT",
    torch_names=VIT_NAMES | {"registers": ("dist_token", "embeddings.distillation_token")},
    google_key=None,
)
DINOV2 = Family(
    name="dinov2",
    class_prefix="Dinov2",
    has_attention=True,
    torch_names=DINOV2_NAMES,
    shape_settings=_shape_settings,
    arithmetic={library: {"gelu": "erf", "norm_epsilon": 1e-6} for library in ("timm", "transformers")},
)
SIGLIP = Family(
    name="siglip",
    class_prefix="Siglip",
    has_attention=True,
    torch_names={},  # Its two towers have a reader of their own.
    shape_settings=lambda network, image_size: {},
    has_class_token=False,
)


@functools.cache
def dinov2(has_registers: bool, is_gated: bool) -> Family:
    """Returns the family of a ViT that scales its residual branches, as DINOv2 and DeiT III do."""
    family = dataclasses.replace(DINOV2, torch_names=DINOV2_NAMES | GATED_NAMES) if is_gated else DINOV2
    if has_registers:
        return dataclasses.replace(family, name="dinov2_with_registers", class_prefix="Dinov2WithRegisters")
    return family
