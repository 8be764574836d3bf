"""BiT's two normalisations, with gradients written out: on a CPU they take fewer sweeps through memory than JAX's.

Each barrier stores a result that XLA would else compute again in every operation that reads it.
"""

import functools

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

GROUP_EPSILON = 1e-5

Kept = tuple[jax.Array, ...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def group_norm_relu(x: jax.Array, scale: jax.Array, bias: jax.Array, groups: int) -> jax.Array:
    return _group_forward(x, scale, bias, groups)[0]


def _group_forward(x: jax.Array, scale: jax.Array, bias: jax.Array, groups: int) -> tuple[jax.Array, Kept]:
    mean = _group_means(x.mean((1, 2)), groups)
    variance = _group_means(((x - mean) ** 2).mean((1, 2)), groups)
    x, mean, inverse = optimization_barrier((x, mean, jax.lax.rsqrt(variance + GROUP_EPSILON)))
    y = optimization_barrier(jnp.maximum((x - mean) * (scale * inverse) + bias, 0))
    return y, (x, y, mean, inverse, scale)


def _group_backward(groups: int, kept: Kept, change: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    x, y, mean, inverse, scale = kept
    pixels = x.shape[1] * x.shape[2]
    change = optimization_barrier(jnp.where(y > 0, change, 0))
    of_bias = change.sum((1, 2))
    of_scale = ((change * x).sum((1, 2)) - of_bias * mean[:, 0, 0]) * inverse[:, 0, 0]
    through_variance = _group_means(of_scale * scale / pixels, groups) * inverse**2
    through_mean = _group_means(of_bias * scale / pixels, groups) * inverse
    direct, through_variance, through_mean = optimization_barrier((scale * inverse, through_variance, through_mean))
    of_x = optimization_barrier(change * direct - (x - mean) * through_variance - through_mean)
    return of_x, of_scale.sum(0), of_bias.sum(0)


group_norm_relu.defvjp(_group_forward, _group_backward)


def _group_means(by_channel: jax.Array, groups: int) -> jax.Array:
    """Returns each channel's group's mean, shaped to meet NHWC."""
    batch, channels = by_channel.shape
    return by_channel.reshape(batch, groups, -1).mean(-1).repeat(channels // groups, -1)[:, None, None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardised_columns(matrix: jax.Array, epsilon: float) -> jax.Array:
    return _columns_forward(matrix, epsilon)[0]


def _columns_forward(matrix: jax.Array, epsilon: float) -> tuple[jax.Array, Kept]:
    centred = matrix - matrix.mean(0)
    inverse = jax.lax.rsqrt((centred**2).mean(0) + epsilon)
    standard = optimization_barrier(centred * inverse)
    return standard, (standard, inverse)


def _columns_backward(epsilon: float, kept: Kept, change: jax.Array) -> tuple[jax.Array]:
    standard, inverse = kept
    change = optimization_barrier(change)
    return (inverse * (change - change.mean(0) - standard * (change * standard).mean(0)),)


standardised_columns.defvjp(_columns_forward, _columns_backward)
