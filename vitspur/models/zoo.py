"""The models that `model.name` can name."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from vitspur.errors import InputError, suggest
from vitspur.models.layers import Params
from vitspur.models.vit import VisionTransformer

AUGREG = "https://storage.googleapis.com/vit_models/augreg/"


@dataclasses.dataclass(frozen=True)
class Normalisation:
    """Per channel, for RGB from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, images: ArrayLike) -> jax.Array:
        """uint8 images to a network's pixels."""
        return (jnp.asarray(images, jnp.float32) / 255 - jnp.array(self.mean)) / jnp.array(self.std)


CENTRED = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    network: VisionTransformer  # with the head of the published weights
    normalisation: Normalisation
    url: str = ""  # of the weights that the paper used
    hub_name: str = ""  # of the same weights
    image_size: int = 224  # in pretraining


def _augreg(width: int, file: str, timm_size: str) -> ModelSpec:
    network = VisionTransformer(hidden_size=width, mlp_dim=4 * width, num_heads=width // 64, num_classes=21_843)
    return ModelSpec(network, CENTRED, AUGREG + file, f"timm/vit_{timm_size}_patch16_224.augreg_in21k")


MODELS = {
    "vit_ti16": _augreg(192, "Ti_16-i21k-300ep-lr_0.001-aug_none-wd_0.03-do_0.0-sd_0.0.npz", "tiny"),
    "vit_s16": _augreg(384, "S_16-i21k-300ep-lr_0.001-aug_light1-wd_0.03-do_0.0-sd_0.0.npz", "small"),
    "vit_b16": _augreg(768, "B_16-i21k-300ep-lr_0.001-aug_medium1-wd_0.1-do_0.0-sd_0.0.npz", "base"),
    "vit_test": ModelSpec(VisionTransformer(12, 48, num_heads=2, num_layers=2, num_classes=2), CENTRED),
}


def lookup(name: str) -> ModelSpec:
    if name not in MODELS:
        raise InputError(f"model.name cannot be {name!r}. {suggest(name, MODELS)}")
    return MODELS[name]


def check_image_size(name: str, size: int) -> None:
    patch = lookup(name).network.patch_size
    if size < patch or size % patch:
        below = max(size, 0) // patch * patch
        nearest = " or ".join(str(option) for option in (below, below + patch) if option)
        raise InputError(
            f"data.image_size is {size}, which the {patch} px patches of {name} do not divide. Use {nearest}."
        )


def random_params(network: VisionTransformer, image_size: int, key: jax.Array) -> Params:
    return network.init(key, jnp.zeros((1, image_size, image_size, 3)))["params"]


def param_shapes(network: VisionTransformer, image_size: int) -> Params:
    return jax.eval_shape(lambda: random_params(network, image_size, jax.random.key(0)))
