"""A depthwise convolution filters each channel by itself. XLA's own is 20 to 80 times slower on a CPU than this one."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.layers import Kernels, matmul_precision

# The kernel's gradient adds up so many pixels in one expression. With far fewer or far more, XLA's code is slower.
STRIP_PIXELS = 56


class DepthwiseConv(nn.Module):
    size: int
    dtype: DTypeLike
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.size, self.size, 1, width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width,), jnp.float32)
        x = x.astype(self.dtype)
        kernel = kernel.astype(self.dtype)
        if self.kernels == "cpu":
            filtered = _by_shifts(x.astype(jnp.float32), kernel[:, :, 0].astype(jnp.float32))
            return (filtered + bias).astype(self.dtype)
        filtered = jax.lax.conv_general_dilated(
            x,
            kernel,
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=width,
            precision=matmul_precision(self.dtype),
        )
        return filtered + bias.astype(self.dtype)


@jax.custom_vjp
def _by_shifts(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _sum_of_shifts(_padded(x, len(kernel)), kernel)


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    padded = _padded(x, len(kernel))
    return _sum_of_shifts(padded, kernel), (padded, kernel)


def _backward(kept: tuple[jax.Array, jax.Array], change: jax.Array) -> tuple[jax.Array, jax.Array]:
    padded, kernel = kept
    return _by_shifts(change, kernel[::-1, ::-1]), _kernel_gradient(padded, change)


_by_shifts.defvjp(_forward, _backward)


def _padded(x: jax.Array, size: int) -> jax.Array:
    margin = (size // 2,) * 2
    # Without the barrier, XLA would pad anew for each shift.
    padded: jax.Array = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), margin, margin, (0, 0))))
    return padded


def _sum_of_shifts(padded: jax.Array, kernel: jax.Array) -> jax.Array:
    height, width = (side - len(kernel) + 1 for side in padded.shape[1:3])
    total = jnp.zeros((), padded.dtype)
    for top, left in itertools.product(range(len(kernel)), repeat=2):
        total += padded[:, top : top + height, left : left + width] * kernel[top, left]
    # Nor may it repeat the sum in each operation that reads it.
    stored: jax.Array = jax.lax.optimization_barrier(total)
    return stored


def _kernel_gradient(padded: jax.Array, change: jax.Array) -> jax.Array:
    """Adds up each pixel's window, times its change, a strip of rows at a time."""
    _, height, width, channels = change.shape
    size = padded.shape[1] - height + 1
    fitting = [rows for rows in range(1, height + 1) if height % rows == 0 and rows * width <= STRIP_PIXELS]
    rows = max(fitting, default=1)
    strips = change.reshape(-1, rows, width, channels)

    def add_strip(total: jax.Array, numbered: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        number, strip = numbered
        image, place = jnp.divmod(number, height // rows)
        around = jax.lax.dynamic_slice(padded, (image, place * rows, 0, 0), (1, rows + size - 1, *padded.shape[2:]))
        around = jax.lax.optimization_barrier(around[0])
        for top, left in itertools.product(range(rows), range(width)):
            total += around[top : top + size, left : left + size] * strip[top, left]
        return total, None

    nothing = jnp.zeros((size, size, channels), change.dtype)
    return jax.lax.scan(add_strip, nothing, (jnp.arange(len(strips)), strips))[0]
