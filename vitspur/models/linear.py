"""A linear head is trained by itself on a frozen network's features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vitspur.models.layers import Dense, Runnable


class LinearHead(Runnable):
    num_classes: int

    @nn.compact
    def __call__(self, features: jax.Array, **_: object) -> jax.Array:
        return Dense(features.shape[-1:], (self.num_classes,), jnp.float32, name="head")(features)
