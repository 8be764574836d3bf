"""Attention rollout (Abnar and Zuidema 2020)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp


def rollout(attention: Sequence[jax.Array]) -> jax.Array:
    """From each layer's (batch, tokens, tokens) attention, averaged over heads, first layer first."""
    identity = jnp.eye(attention[0].shape[-1])
    flow = jnp.broadcast_to(identity, attention[0].shape)
    for layer in attention:
        flow = jnp.matmul(0.5 * layer + 0.5 * identity, flow, precision=jax.lax.Precision.HIGHEST)
    return flow
