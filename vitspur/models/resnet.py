"""This is torchvision's ResNet (He et al. 2016): bottleneck units, with the stride on the 3 x 3 convolution."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.convnet import STAGE, UNIT, ConvNet
from vitspur.models.convolutions import Conv, max_pool
from vitspur.models.family import Family, TorchNames
from vitspur.models.layers import Kernels

# These sit in the parameter tree, but are not trained.
STATISTICS = ("mean", "var")


class FrozenBatchNorm(nn.Module):
    """Keeps its pretrained statistics while its scale and bias train.

    No example then depends on another, so devices, micro-batches and padding cannot change a result.
    """

    scale_init: nn.initializers.Initializer = nn.initializers.ones

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def param(name: str, init: nn.initializers.Initializer) -> jax.Array:
            value = self.param(name, init, x.shape[-1:], jnp.float32)
            return jax.lax.stop_gradient(value) if name in STATISTICS else value

        scale = param("scale", self.scale_init) * jax.lax.rsqrt(param("var", nn.initializers.ones) + 1e-5)
        centred = x - param("mean", nn.initializers.zeros)
        return (centred * scale + param("bias", nn.initializers.zeros)).astype(x.dtype)


class Unit(nn.Module):
    width: int
    stride: int
    project: bool
    dtype: DTypeLike
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def conv(name: str, features: int, size: int, stride: int = 1) -> Conv:
            return Conv(features, size, stride, self.dtype, kernels=self.kernels, name=name)

        y = conv("conv1", self.width, 1)(x)
        y = nn.relu(FrozenBatchNorm(name="norm1")(y))
        y = conv("conv2", self.width, 3, self.stride)(y)
        y = nn.relu(FrozenBatchNorm(name="norm2")(y))
        y = conv("conv3", 4 * self.width, 1)(y)
        # Random weights have no statistics to keep their activations from doubling in every unit.
        y = FrozenBatchNorm(nn.initializers.zeros, name="norm3")(y)
        if self.project:
            x = conv("projection", 4 * self.width, 1, self.stride)(x)
            x = FrozenBatchNorm(name="projection_norm")(x)
        return nn.relu(x + y)


class ResNet(ConvNet):
    @property
    def family(self) -> Family:
        return RESNET

    @nn.compact
    def __call__(
        self,
        pixels: jax.Array,
        *,
        dropout_keys: jax.Array | None = None,
        features_only: bool = False,
        kernels: Kernels = "plain",
    ) -> jax.Array:
        x = Conv(self.width, 7, 2, self.dtype, kernels=kernels, name="root_conv")(pixels)
        x = nn.relu(FrozenBatchNorm(name="root_norm")(x))
        x = max_pool(x, -jnp.inf, kernels)
        for fields in self.unit_fields():
            x = Unit(kernels=kernels, **fields)(x)
        return self.pool_and_classify(x, dropout_keys, features_only)


TIMM = "layer{stage_from_1}.{unit}."
TORCH_NAMES: TorchNames = {
    "root_conv": ("conv1", "embedder.embedder.convolution"),
    "root_norm": ("bn1", "embedder.embedder.normalization"),
    **{f"{UNIT}conv{n}": (f"{TIMM}conv{n}", f"{STAGE}layer.{n - 1}.convolution") for n in (1, 2, 3)},
    **{f"{UNIT}norm{n}": (f"{TIMM}bn{n}", f"{STAGE}layer.{n - 1}.normalization") for n in (1, 2, 3)},
    UNIT + "projection": (TIMM + "downsample.0", STAGE + "shortcut.convolution"),
    UNIT + "projection_norm": (TIMM + "downsample.1", STAGE + "shortcut.normalization"),
    "head": ("fc", "classifier.1"),
}
STRIDES = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False}
RESNET = Family(
    name="resnet",
    class_prefix="ResNet",
    has_attention=False,
    torch_names=TORCH_NAMES,
    shape_settings=ConvNet.shape_settings,
    fixed_settings=lambda network: {"layer_type": "bottleneck", "hidden_act": "relu", **STRIDES},
    timm_settings={"architecture": "resnet50"},  # timm has anti-aliased variants with the same tensors.
)
