"""A config of transformers or timm describes one of vitspur's networks, or none."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from vitspur.errors import InputError, first_line
from vitspur.models import shapes, zoo
from vitspur.models.bit import BigTransfer
from vitspur.models.convnext import ConvNeXt
from vitspur.models.resnet import ResNet
from vitspur.models.vit import VisionTransformer


class Size(NamedTuple):
    embed_dim: int
    depth: int
    num_heads: int


TIMM_SIZES = {
    "tiny": Size(192, 12, 3),
    "small": Size(384, 12, 6),
    "medium": Size(512, 12, 8),
    "base": Size(768, 12, 12),
    "large": Size(1024, 24, 16),
    "huge": Size(1280, 32, 16),
    "giant": Size(1536, 40, 24),  # DINOv2's
}
TIMM_TRANSFORMER = re.compile(
    rf"(?P<line>vit|deit|deit3)_(?P<size>{'|'.join(TIMM_SIZES)})(?P<distilled>_distilled)?_patch(?P<patch>\d+)_"
    r"(\d+(_(in21k|dino|sam))?|(?P<registers>reg4_)?(?P<dinov2>dinov2))"
)
# What transformers takes where a config is silent.
VIT: dict[str, Any] = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "patch_size": 16,
}
DINOV2 = VIT | {"mlp_ratio": 4, "patch_size": 14, "use_swiglu_ffn": False, "num_register_tokens": 4}
CONVNET: dict[str, Any] = {
    "embedding_size": 64,
    "hidden_sizes": [256, 512, 1024, 2048],
    "depths": [3, 4, 6, 3],
    "num_groups": 32,
}
CONVNEXT: dict[str, Any] = {"hidden_sizes": [96, 192, 384, 768], "depths": [3, 3, 9, 3]}


class OtherArchitectureError(Exception):
    """Its text says what the config has, as in "its model_type is swin"."""


def network(config: dict[str, Any], path: Path) -> zoo.Network:
    """Returns the network without a head. Whether it computes as its library does is checked with the tensors."""
    try:
        described = _of_timm(config) if "pretrained_cfg" in config else _of_transformers(config)
        shapes.check(described)
    except shapes.TooDeepError as error:
        raise InputError(f"Cannot open {path}: {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise OtherArchitectureError(first_line(error)) from None
    return described


def _of_transformers(config: dict[str, Any]) -> zoo.Network:
    kind = config.get("model_type")
    if config.get("num_channels", 3) != 3 or config.get("auto_map"):
        raise ValueError("it has other channels than RGB, or code of its own")
    if kind in ("vit", "deit"):
        shape = VIT | config
        return _transformer(shape, int(shape["intermediate_size"]), registers=int(kind == "deit"))
    if kind in ("dinov2", "dinov2_with_registers"):
        shape = DINOV2 | config
        is_gated = bool(shape["use_swiglu_ffn"])
        mlp_dim = int(int(shape["hidden_size"]) * float(shape["mlp_ratio"]))
        if is_gated:
            mlp_dim = (int(mlp_dim * 2 / 3) + 7) // 8 * 8
        registers = 0 if kind == "dinov2" else int(shape["num_register_tokens"])
        return _transformer(shape, mlp_dim, layer_scale=True, registers=registers, gated_mlp=is_gated)
    if kind == "convnext":
        shape = CONVNEXT | config
        return ConvNeXt(tuple(shape["depths"]), tuple(shape["hidden_sizes"]))
    if kind not in ("resnet", "bit"):
        raise ValueError(f"its model_type is {kind}")
    shape = CONVNET | config
    units = tuple(map(int, shape["depths"]))
    width = int(shape["embedding_size"])
    convnet = ResNet(units, width) if kind == "resnet" else BigTransfer(units, width, groups=int(shape["num_groups"]))
    if shape["hidden_sizes"] != convnet.shape_settings(0)["hidden_sizes"]:
        raise ValueError(f"its stages are {shape['hidden_sizes']} wide")
    return convnet


def _transformer(shape: dict[str, Any], mlp_dim: int, **fields: Any) -> VisionTransformer:
    return VisionTransformer(
        int(shape["hidden_size"]),
        mlp_dim,
        int(shape["num_attention_heads"]),
        int(shape["num_hidden_layers"]),
        int(shape["patch_size"]),
        **fields,
    )


def _of_timm(config: dict[str, Any]) -> zoo.Network:
    architecture = str(config.get("architecture")).partition(".")[0]
    arguments = dict(config.get("model_args") or {})
    if match := TIMM_TRANSFORMER.fullmatch(architecture):
        return _timm_transformer(match, arguments)
    if match := re.fullmatch(rf"convnext_({'|'.join(zoo.CONVNEXT_SIZES)})", architecture):
        usual = zoo.convnext(match[1])
        return ConvNeXt(tuple(arguments.get("depths", usual.units)), tuple(arguments.get("dims", usual.widths)))
    if match := re.fullmatch(r"resnetv2_(50|101)x([13])_bit", architecture):
        units = arguments.get("layers", zoo.UNITS[int(match[1])])
        factor: Any = arguments.get("width_factor", match[2])
        return BigTransfer(tuple(units), 64 * int(factor))
    if architecture == "resnet50":
        return ResNet(tuple(arguments.get("layers", zoo.UNITS[50])))
    raise ValueError(f"its architecture is {architecture}")


def _timm_transformer(name: re.Match[str], arguments: dict[str, Any]) -> VisionTransformer:
    shape = TIMM_SIZES[name["size"]]._asdict() | {"patch_size": name["patch"]} | arguments
    width = int(shape["embed_dim"])
    is_gated = name["size"] == "giant"
    if is_gated and not name["dinov2"]:
        raise ValueError(f"its architecture is {name[0]}")
    # Of a gated MLP, timm's ratio counts both halves.
    hidden = int(width * float(shape.get("mlp_ratio", 2.66667 * 2 if is_gated else 4)))
    return VisionTransformer(
        width,
        hidden // 2 if is_gated else hidden,
        int(shape["num_heads"]),
        int(shape["depth"]),
        int(shape["patch_size"]),
        layer_scale=bool(name["dinov2"] or name["line"] == "deit3" or shape.get("init_values")),
        registers=4 if name["registers"] else int(bool(name["distilled"])),
        gated_mlp=is_gated,
    )
