"""BiT's and ResNet's convolution and pooling. On a CPU, XLA's own backward pass is up to four times slower."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.cpu_norms import standardised_columns
from vitspur.models.layers import Kernels, matmul, matmul_precision


class Conv(nn.Module):
    """Convolves without a bias, padded evenly as in PyTorch: `SAME` pads one side more at stride 2."""

    features: int
    size: int
    stride: int
    dtype: DTypeLike
    weight_epsilon: float | None = None  # With one, each filter is standardised on every pass.
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, jnp.float32)
        if self.weight_epsilon is not None and self.kernels == "cpu":
            kernel = standardised_columns(kernel.reshape(-1, self.features), self.weight_epsilon).reshape(shape)
        elif self.weight_epsilon is not None:
            kernel = (kernel - kernel.mean((0, 1, 2))) * jax.lax.rsqrt(kernel.var((0, 1, 2)) + self.weight_epsilon)
        x = x.astype(self.dtype)
        kernel = kernel.astype(self.dtype)
        if self.kernels == "cpu" and x.shape[-1] > 3:  # Three colours are too few to gather quickly.
            convolve = _by_patches if self.size == 1 else _cpu_conv
            return convolve(x, kernel, self.stride)
        # Not at stride 2: a strided slice that feeds a matmul aborts XLA's GPU compiler.
        if self.size == self.stride == 1:
            return jnp.dot(x, kernel[0, 0], precision=matmul_precision(self.dtype))
        return _conv(x, kernel, self.stride)


def _conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    precision = matmul_precision(x.dtype)
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), precision=precision
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _cpu_conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves as XLA does, unless it is differentiated."""
    return _conv(x, kernel, stride)


_cpu_conv.defvjp(
    lambda x, kernel, stride: jax.vjp(lambda x, kernel: _by_patches(x, kernel, stride), x, kernel),
    lambda stride, backward, change: backward(change),
)


def _by_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    patches = _patches(x, len(kernel), stride)
    rows = matmul(patches.reshape(-1, patches.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
    return rows.reshape(*patches.shape[:3], -1)


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Returns each output position's window, along the last axis."""
    height, width = x.shape[1:3]
    margin = (size // 2,) * 2
    x = jnp.pad(x, ((0, 0), margin, margin, (0, 0)))
    shifts = itertools.product(range(size), repeat=2)
    return jnp.concatenate(
        [x[:, top : top + height : stride, left : left + width : stride] for top, left in shifts], -1
    )


def max_pool(x: jax.Array, padding: float, kernels: Kernels) -> jax.Array:
    """Takes the maximum over 3 x 3 at stride 2, with a margin of the value `padding`."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=padding)
    if kernels != "cpu":
        return nn.max_pool(x, (3, 3), (2, 2))
    for axis in (1, 2):  # Five times faster there.
        shifted = (jax.lax.slice_in_dim(x, start, start + x.shape[axis] - 2, 2, axis) for start in range(3))
        x = functools.reduce(jnp.maximum, shifted)
    return x
