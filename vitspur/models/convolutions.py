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
            if self.size > 1 and self.stride == 1:
                return _cpu_conv(x, kernel)
            return _by_patches(x, kernel, self.stride)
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


@jax.custom_vjp
def _cpu_conv(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _conv(x, kernel, 1)


def _cpu_conv_backward(kept: tuple[jax.Array, jax.Array], change: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gathers the windows of the change once, and gets both gradients from them."""
    x, kernel = kept
    size, _, inputs, outputs = kernel.shape
    windows = _patches(change, size, 1).reshape(-1, size * size * outputs)
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, inputs)
    of_kernel = _over_rows(x.reshape(-1, inputs), windows).reshape(inputs, size, size, outputs)
    return matmul(windows, mirrored).reshape(x.shape), of_kernel.transpose(1, 2, 0, 3)[::-1, ::-1]


_cpu_conv.defvjp(lambda x, kernel: (_conv(x, kernel, 1), (x, kernel)), _cpu_conv_backward)


def _by_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    patches = _patches(x, len(kernel), stride)
    rows = _product(patches.reshape(-1, patches.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
    return rows.reshape(*patches.shape[:3], -1)


@jax.custom_vjp
def _product(rows: jax.Array, matrix: jax.Array) -> jax.Array:
    return matmul(rows, matrix)


_product.defvjp(
    lambda rows, matrix: (matmul(rows, matrix), (rows, matrix)),
    lambda kept, change: (matmul(change, kept[1].T), _over_rows(kept[0], change)),
)


def _over_rows(left: jax.Array, right: jax.Array) -> jax.Array:
    """Returns `left.T @ right`. XLA takes its fast product only once a side is transposed: here the narrower."""
    barrier = jax.lax.optimization_barrier
    if left.shape[1] <= right.shape[1]:
        return matmul(barrier(left.T), right)
    return jnp.transpose(barrier(matmul(barrier(right.T), left)))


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
