"""Big Transfer (Kolesnikov et al. 2020): a pre-activation ResNet with group norm and standardised kernels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.convnet import ConvNet
from vitspur.models.layers import Conv, Kernels


def group_norm(groups: int, dtype: DTypeLike, name: str) -> nn.GroupNorm:
    # Flax's own epsilon and its one-pass variance both change what these weights compute.
    return nn.GroupNorm(groups, epsilon=1e-5, use_fast_variance=False, dtype=dtype, name=name)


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
            return nn.relu(group_norm(self.groups, self.dtype, name)(x))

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
        # Zeros, not the pool's own padding: no ReLU came before, so a zero can win.
        x = nn.max_pool(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (2, 2))
        for fields in self.unit_fields():
            x = Unit(groups=self.groups, weight_epsilon=self.weight_epsilon, kernels=kernels, **fields)(x)
        x = nn.relu(group_norm(self.groups, jnp.float32, "final_norm")(x))
        return self.pool_and_classify(x, dropout_keys, features_only)
