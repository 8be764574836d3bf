"""Big Transfer (Kolesnikov et al. 2020) is a pre-activation ResNet with group norm and standardised kernels."""

import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from vitspur.models.convnet import STAGE, UNIT, ConvNet
from vitspur.models.convolutions import Conv, max_pool
from vitspur.models.cpu_norms import GROUP_EPSILON, group_norm_relu
from vitspur.models.family import Family, TorchNames
from vitspur.models.layers import Kernels


class GroupNormRelu(nn.Module):
    """Matches a ReLU of Flax's group norm, with these weights' epsilon and a two-pass variance."""

    groups: int
    dtype: DTypeLike
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        if self.kernels == "cpu" and x.dtype == jnp.float32:
            return group_norm_relu(x, scale, bias, self.groups)
        group_width = x.shape[-1] // self.groups

        def group_mean(values: jax.Array) -> jax.Array:
            # Over the image first, as whole rows of channels add up quickly.
            means = values.mean((1, 2)).reshape(-1, self.groups, group_width).mean(-1)
            return checkpoint_name(means.repeat(group_width, -1)[:, None, None], "statistics")

        def normalise(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
            centred = x - group_mean(x.astype(jnp.float32))
            return (centred * (scale * jax.lax.rsqrt(group_mean(centred**2) + GROUP_EPSILON)) + bias).astype(self.dtype)

        # With less than float32, the backward pass keeps the input and the statistics, and no wider copy.
        sparing = jax.checkpoint(normalise, policy=jax.checkpoint_policies.save_only_these_names("statistics"))
        return nn.relu((normalise if x.dtype == jnp.float32 else sparing)(x, scale, bias))


class Unit(nn.Module):
    width: int
    stride: int
    project: bool
    groups: int
    weight_epsilon: float
    dtype: DTypeLike
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def activate(name: str, x: jax.Array) -> jax.Array:
            return GroupNormRelu(self.groups, self.dtype, self.kernels, name=name)(x)

        def conv(name: str, features: int, size: int, stride: int = 1) -> Conv:
            return Conv(features, size, stride, self.dtype, self.weight_epsilon, self.kernels, name=name)

        y = activate("norm1", x)
        if self.project:
            x = conv("projection", 4 * self.width, 1, self.stride)(y)
        y = conv("conv1", self.width, 1)(y)
        y = conv("conv2", self.width, 3, self.stride)(activate("norm2", y))
        return x + conv("conv3", 4 * self.width, 1)(activate("norm3", y))


class BigTransfer(ConvNet):
    groups: int = 32
    weight_epsilon: float = 1e-10

    @property
    def family(self) -> Family:
        return BIT

    @nn.compact
    def __call__(
        self,
        pixels: jax.Array,
        *,
        dropout_keys: jax.Array | None = None,
        features_only: bool = False,
        kernels: Kernels = "plain",
    ) -> jax.Array:
        x = Conv(self.width, 7, 2, self.dtype, self.weight_epsilon, kernels, name="root_conv")(pixels)
        # Zeros, not minus infinity: no ReLU came before, so a zero can win.
        x = max_pool(x, 0, kernels)
        for fields in self.unit_fields():
            x = Unit(groups=self.groups, weight_epsilon=self.weight_epsilon, kernels=kernels, **fields)(x)
        x = GroupNormRelu(self.groups, jnp.float32, kernels, name="final_norm")(x)
        return self.pool_and_classify(x, dropout_keys, features_only)


TIMM = "stages.{stage}.blocks.{unit}."
TORCH_NAMES: TorchNames = {
    "root_conv": ("stem.conv", "embedder.convolution"),
    **{UNIT + name: (TIMM + name, STAGE + name) for n in "123" for name in (f"norm{n}", f"conv{n}")},
    UNIT + "projection": (TIMM + "downsample.conv", STAGE + "downsample.conv"),
    "final_norm": ("norm", "norm"),
    "head": ("head.fc", "classifier.1"),
}
GOOGLE_NAMES = {
    "root_conv": "root_block/standardized_conv2d",
    "projection": "a/proj/standardized_conv2d",
    **{f"conv{number}": f"{letter}/standardized_conv2d" for number, letter in enumerate("abc", start=1)},
    **{f"norm{number}": f"{letter}/group_norm" for number, letter in enumerate("abc", start=1)},
    "final_norm": "group_norm",
    "head": "head/conv2d",
}


def _google_key(key: str) -> str:
    *_, layer, leaf = key.split("/")
    unit = re.match(r"stage(\d+)_unit(\d+)", key)
    scope = f"block{int(unit[1]) + 1}/unit{int(unit[2]) + 1:02d}/" if unit else ""
    leaf = {"scale": "gamma", "bias": "beta"}[leaf] if "norm" in layer else leaf
    return f"resnet/{scope}{GOOGLE_NAMES[layer]}/{leaf}"


def _fixed_settings(network: BigTransfer) -> dict[str, Any]:
    padding = {"global_padding": None, "embedding_dynamic_padding": False, "output_stride": 32}
    return {"layer_type": "preactivation", "hidden_act": "relu", "num_groups": network.groups, **padding}


BIT = Family(
    name="bit",
    class_prefix="Bit",
    has_attention=False,
    torch_names=TORCH_NAMES,
    shape_settings=ConvNet.shape_settings,
    fixed_settings=_fixed_settings,
    arithmetic={
        "google": {"weight_epsilon": 1e-10},
        "timm": {"weight_epsilon": 1e-8},
        "transformers": {"weight_epsilon": 1e-8},
    },
    google_key=_google_key,
)
