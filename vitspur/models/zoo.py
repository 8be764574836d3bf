"""One table lists the models that have a name of vitspur's own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from vitspur.errors import InputError, suggest
from vitspur.models.bit import BigTransfer
from vitspur.models.convnext import ConvNeXt
from vitspur.models.layers import Params
from vitspur.models.resnet import ResNet
from vitspur.models.siglip import Siglip
from vitspur.models.vit import VisionTransformer

Network = VisionTransformer | BigTransfer | ResNet | ConvNeXt | Siglip

AUGREG = "https://storage.googleapis.com/vit_models/augreg/"
BIT = "https://storage.googleapis.com/bit_models/"
UNITS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
# By timm's word for the size: the units of the third stage, and the width of the first.
CONVNEXT_SIZES = {"tiny": (9, 96), "small": (27, 96), "base": (27, 128), "large": (27, 192), "xlarge": (27, 256)}


@dataclasses.dataclass(frozen=True)
class Normalisation:
    """Holds each channel's mean and deviation, for RGB from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, images: ArrayLike) -> jax.Array:
        """Turns uint8 images into a network's pixels."""
        return (jnp.asarray(images, jnp.float32) / 255 - jnp.array(self.mean)) / jnp.array(self.std)


CENTRED = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    network: Network  # with the head of the published weights
    normalisation: Normalisation
    url: str = ""  # of the published weights
    hub_name: str = ""  # of the same weights
    image_size: int = 224  # in pretraining
    pretraining: str = ""
    millions: float = 0.0  # of parameters, without the head; tracing every network to list them takes too long
    in_paper: bool = True

    @property
    def published(self) -> str:
        """Returns where the default weights are, or nothing if they are random."""
        return self.url or self.hub_name


def _transformer(width: int, **fields: Any) -> VisionTransformer:
    return VisionTransformer(hidden_size=width, mlp_dim=4 * width, num_heads=width // 64, **fields)


def _augreg(width: int, size: str, millions: float, file: str) -> ModelSpec:
    network = _transformer(width, num_classes=21_843)
    hub_name = f"timm/vit_{size}_patch16_224.augreg_in21k"
    return ModelSpec(network, CENTRED, AUGREG + file, hub_name, pretraining="ImageNet-21k", millions=millions)


def _further_augreg(width: int, layers: int, patch: int, size: str, millions: float) -> ModelSpec:
    network = _transformer(width, num_layers=layers, patch_size=patch, num_classes=21_843)
    hub_name = f"timm/vit_{size}_patch{patch}_224.augreg_in21k"
    return ModelSpec(network, CENTRED, hub_name=hub_name, pretraining="ImageNet-21k", millions=millions, in_paper=False)


def _deit(width: int, size: str, millions: float) -> ModelSpec:
    # timm's copy, as DeiT's own files are pickles.
    network = _transformer(width, num_classes=1000, gelu="erf")
    hub_name = f"timm/deit_{size}_patch16_224.fb_in1k"
    return ModelSpec(network, IMAGENET, hub_name=hub_name, pretraining="ImageNet-1k", millions=millions)


def _bit(variant: str, depth: int, factor: int, millions: float) -> ModelSpec:
    url = f"{BIT}BiT-{variant}-R{depth}x{factor}.npz"
    # The hub has no BiT-S: its ImageNet-1k models are BiT-M, fine-tuned.
    hub_name = f"timm/resnetv2_{depth}x{factor}_bit.goog_in21k" if variant == "M" else ""
    classes, pretraining = (21_843, "ImageNet-21k") if variant == "M" else (1000, "ImageNet-1k")
    network = BigTransfer(UNITS[depth], width=64 * factor, num_classes=classes)
    return ModelSpec(network, CENTRED, url, hub_name, pretraining=pretraining, millions=millions)


def _dinov2(width: int, layers: int, size: str, millions: float) -> ModelSpec:
    network = _transformer(width, num_layers=layers, patch_size=14, gelu="erf", layer_scale=True)
    return _beyond_the_paper(network, f"facebook/dinov2-{size}", "LVD-142M, no labels", millions)


def convnext(size: str) -> ConvNeXt:
    units, width = CONVNEXT_SIZES[size]
    return ConvNeXt((3, 3, units, 3), (width, 2 * width, 4 * width, 8 * width))


def _convnext(size: str, millions: float) -> ModelSpec:
    network = convnext(size).clone(num_classes=21_841)
    return _beyond_the_paper(network, f"timm/convnext_{size}.fb_in22k", "ImageNet-21k", millions)


def _beyond_the_paper(network: Network, hub_name: str, pretraining: str, millions: float) -> ModelSpec:
    return ModelSpec(network, IMAGENET, hub_name=hub_name, pretraining=pretraining, millions=millions, in_paper=False)


MODELS = {
    "vit_ti16": _augreg(192, "tiny", 5.5, "Ti_16-i21k-300ep-lr_0.001-aug_none-wd_0.03-do_0.0-sd_0.0.npz"),
    "vit_s16": _augreg(384, "small", 21.7, "S_16-i21k-300ep-lr_0.001-aug_light1-wd_0.03-do_0.0-sd_0.0.npz"),
    "vit_b16": _augreg(768, "base", 85.8, "B_16-i21k-300ep-lr_0.001-aug_medium1-wd_0.1-do_0.0-sd_0.0.npz"),
    "deit_ti16": _deit(192, "tiny", 5.5),
    "deit_s16": _deit(384, "small", 21.7),
    "deit_b16": _deit(768, "base", 85.8),
    "bit_m_r50x1": _bit("M", 50, 1, 23.5),
    "bit_m_r101x1": _bit("M", 101, 1, 42.5),
    "bit_m_r50x3": _bit("M", 50, 3, 211.2),
    "bit_s_r50x1": _bit("S", 50, 1, 23.5),
    "bit_s_r101x1": _bit("S", 101, 1, 42.5),
    "bit_s_r50x3": _bit("S", 50, 3, 211.2),
    "vit_b32": _further_augreg(768, 12, 32, "base", 87.5),
    "vit_l16": _further_augreg(1024, 24, 16, "large", 303.3),
    "convnext_t": _convnext("tiny", 27.8),
    "convnext_s": _convnext("small", 49.5),
    "convnext_b": _convnext("base", 87.6),
    "resnet50": _beyond_the_paper(ResNet(UNITS[50], num_classes=1000), "microsoft/resnet-50", "ImageNet-1k", 23.5),
    "dinov2_s14": _dinov2(384, 12, "small", 21.6),
    "dinov2_b14": _dinov2(768, 12, "base", 85.7),
    "dinov2_l14": _dinov2(1024, 24, "large", 303.2),
    "siglip_b16": ModelSpec(
        Siglip(768, 3072, num_heads=12),
        CENTRED,
        hub_name="google/siglip-base-patch16-224",
        pretraining="WebLI, with texts",
        millions=92.9,
        in_paper=False,
    ),
    "vit_test": ModelSpec(VisionTransformer(12, 48, num_heads=2, num_layers=2, num_classes=2), CENTRED),
    "convnext_test": ModelSpec(ConvNeXt((1, 2), (8, 16), num_classes=2), CENTRED),
    "bit_test": ModelSpec(BigTransfer((2, 1), width=8, groups=4, num_classes=2), CENTRED),
}


def lookup(name: str) -> ModelSpec:
    if name not in MODELS:
        raise InputError(f"model.name cannot be {name!r}. {suggest(name, MODELS)}")
    return MODELS[name]


def is_in_paper(name: str) -> bool:
    return name in MODELS and MODELS[name].in_paper


def check_image_size(network: Network, name: str, size: int) -> None:
    patch = network.patch_size
    smallest = network.smallest_image if isinstance(network, ConvNeXt) else 1
    if size < smallest:
        raise InputError(f"data.image_size is {size}, but must be {max(smallest, patch)} or more.")
    if size % patch:
        below = size // patch * patch
        nearest = " or ".join(str(option) for option in (below, below + patch) if option)
        raise InputError(
            f"data.image_size is {size}, which the {patch} px patches of {name} do not divide. Use {nearest}."
        )


def random_params(network: Network, image_size: int, key: jax.Array) -> Params:
    return network.init(key, jnp.zeros((1, image_size, image_size, 3)))["params"]


def param_shapes(network: Network, image_size: int) -> Params:
    return jax.eval_shape(lambda: random_params(network, image_size, jax.random.key(0)))
