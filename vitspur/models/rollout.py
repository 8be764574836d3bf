"""Attention rollout follows attention through the layers (Abnar and Zuidema 2020)."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


def rollout(attention: Sequence[jax.Array], registers: int = 0) -> jax.Array:
    """Multiplies the layers' attention, given first layer first, for the rows that the last layer has.

    Attention flows through the `registers`, the last tokens, but they are left out of the result.
    """
    identity = jnp.eye(attention[0].shape[-1])
    last = attention[-1]
    flow = 0.5 * last + 0.5 * identity[: last.shape[1]]
    for layer in reversed(attention[:-1]):
        flow = jnp.matmul(flow, 0.5 * layer + 0.5 * identity, precision=jax.lax.Precision.HIGHEST)
    tokens = flow.shape[-1] - registers
    return flow[:, :tokens, :tokens]


def class_token_map(flow: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    """Returns what the class token takes from each patch, as (..., rows, columns). It keeps the rest of 1."""
    grid = math.isqrt(flow.shape[-1] - 1)
    return flow[..., 0, 1:].reshape(*flow.shape[:-2], grid, grid)
