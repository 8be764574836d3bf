"""SigLIP (Zhai et al. 2023) has two towers, which put an image and a text that suits it close together."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models import vit_families
from vitspur.models.family import Family
from vitspur.models.layers import Dense, Dropout, Kernels, Runnable
from vitspur.models.vit import AddPositionEmbs, Encoder1DBlock, MlpBlock, MultiHeadDotProductAttention


class Encoder(nn.Module):
    """Takes (batch, tokens, width) through the blocks, and returns every token as a row."""

    num_layers: int
    mlp_dim: int
    num_heads: int
    gelu: str = "tanh"
    norm_epsilon: float = 1e-6
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array, dropout: Dropout) -> jax.Array:
        batch, _, width = x.shape
        x = dropout.at(0)(AddPositionEmbs(name="posembed_input")(x).reshape(-1, width))
        shape = self.mlp_dim, self.num_heads, self.gelu, self.norm_epsilon, self.dtype
        for layer in range(self.num_layers):
            block = Encoder1DBlock(*shape, class_token_only=False, kernels=self.kernels, name=f"encoderblock_{layer}")
            x = block(x, batch, None, dropout.at(layer + 1))
        return nn.LayerNorm(self.norm_epsilon, name="encoder_norm")(x)


class AttentionPool(nn.Module):
    """Lets one learnt query attend to all the tokens, in place of a class token."""

    mlp_dim: int
    num_heads: int
    gelu: str
    norm_epsilon: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: jax.Array, batch: int) -> jax.Array:
        width = tokens.shape[-1]
        probe = self.param("probe", nn.initializers.normal(0.02), (1, 1, width), jnp.float32)
        attention = MultiHeadDotProductAttention(self.num_heads, self.dtype)
        x = attention(jnp.broadcast_to(probe[0], (batch, width)), tokens, batch, None).astype(jnp.float32)
        return x + MlpBlock(self.mlp_dim, self.gelu, self.dtype)(nn.LayerNorm(self.norm_epsilon)(x), Dropout())


class Siglip(Runnable):
    """Is the image tower. Its features are the image's embedding, on which a head can be trained."""

    hidden_size: int
    mlp_dim: int
    num_heads: int
    num_layers: int = 12
    patch_size: int = 16
    num_classes: int = 0  # 0: no head
    gelu: str = "tanh"
    norm_epsilon: float = 1e-6
    dropout_rate: float = 0.0
    dtype: DTypeLike = jnp.float32

    @property
    def family(self) -> Family:
        return vit_families.SIGLIP

    @nn.compact
    def __call__(
        self,
        pixels: jax.Array,
        *,
        dropout_keys: jax.Array | None = None,
        features_only: bool = False,
        kernels: Kernels = "plain",
    ) -> jax.Array:
        batch, size = pixels.shape[:2]
        width = self.hidden_size
        patch = self.patch_size
        grid = size // patch
        shape = (self.mlp_dim, self.num_heads, self.gelu, self.norm_epsilon)

        patches = pixels.reshape(batch, grid, patch, grid, patch, 3).swapaxes(2, 3).reshape(batch * grid * grid, -1)
        x = Dense((patch, patch, 3), (width,), self.dtype, name="embedding")(patches).reshape(batch, -1, width)
        encoder = Encoder(self.num_layers, *shape, dtype=self.dtype, kernels=kernels, name="Transformer")
        x = encoder(x, Dropout(dropout_keys, self.dropout_rate))
        x = AttentionPool(*shape, dtype=self.dtype, name="pool")(x, batch)
        if features_only or not self.num_classes:
            return x
        return Dense((width,), (self.num_classes,), jnp.float32, name="head")(x)


class TextTower(Runnable):
    """Embeds rows of token ids. They are padded to the full length, as the last token is the one that is read."""

    hidden_size: int
    mlp_dim: int
    num_heads: int
    num_layers: int
    vocabulary_size: int

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        width = self.hidden_size
        table = self.param("tokens", nn.initializers.normal(0.02), (self.vocabulary_size, width), jnp.float32)
        x = Encoder(self.num_layers, self.mlp_dim, self.num_heads, name="Transformer")(table[ids], Dropout())
        return Dense((width,), (width,), jnp.float32, name="projection")(x.reshape(len(ids), -1, width)[:, -1])
