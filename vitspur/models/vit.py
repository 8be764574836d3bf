"""This Vision Transformer has the block names and parameter tree of Google's vit_jax.

Inside the encoder the tokens of a batch are the rows of one matrix, since XLA is
fastest on plain 2-D products.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from vitspur.models import vit_families
from vitspur.models.family import Family
from vitspur.models.layers import (
    ON_TENSOR_CORES,
    Dense,
    Dropout,
    Kernels,
    Params,
    Runnable,
    attention_scores,
    fused_attention,
    gelu,
    matmul,
    softmax,
)


def class_tokens(rows: jax.Array, batch: int) -> jax.Array:
    return rows.reshape(batch, -1, rows.shape[-1])[:, 0]


def distance_mask(grid: int, distance: ArrayLike, metric: str = "chebyshev", registers: int = 0) -> jax.Array:
    """Returns who may attend to whom: patches at most `distance` apart, the class token and the registers."""
    row, column = jnp.divmod(jnp.arange(grid * grid), grid)
    down = jnp.abs(row[:, None] - row)
    across = jnp.abs(column[:, None] - column)
    if metric == "euclidean":
        near = down**2 + across**2 <= jnp.asarray(distance, jnp.float32) ** 2
    else:
        near = jnp.maximum(down, across) <= distance
    return jnp.pad(near, (1, registers), constant_values=True)


class AddPositionEmbs(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.param("pos_embedding", nn.initializers.normal(0.02), (1, *x.shape[1:]), jnp.float32)


class MultiHeadDotProductAttention(nn.Module):
    num_heads: int
    dtype: DTypeLike
    kernels: Kernels = "plain"
    padding: int = 0  # tokens at the end of each image that are not real, and that nothing attends to

    @nn.compact
    def __call__(self, queries: jax.Array, tokens: jax.Array, batch: int, mask: jax.Array | None) -> jax.Array:
        width = tokens.shape[-1]
        heads = (self.num_heads, width // self.num_heads)

        def project(name: str, rows: jax.Array) -> jax.Array:
            return Dense((width,), heads, self.dtype, name=name)(rows).reshape(batch, -1, *heads)

        query = project("query", queries)
        key = project("key", tokens)
        value = project("value", tokens)
        cudnn_takes_it = self.dtype == jnp.bfloat16 and heads[1] % 8 == 0 and query.shape == key.shape
        if self.kernels == "cudnn" and cudnn_takes_it and mask is None:
            mixed = fused_attention(query, key, value, self.padding)
        else:
            mixed = self.attend(query, key, value, mask)
        return Dense(heads, (width,), self.dtype, name="out")(mixed.reshape(-1, width))

    def attend(self, query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array | None) -> jax.Array:
        query, key, value = (part.swapaxes(1, 2) for part in (query, key, value))
        scores = attention_scores(query / math.sqrt(query.shape[-1]), key)
        count = key.shape[2] - self.padding
        if mask is not None:
            mask = jnp.pad(mask, (0, self.padding), constant_values=True)
            scores = jnp.where(mask[: scores.shape[2]], scores, -jnp.inf)
        if self.padding:
            scores = jnp.where(jnp.arange(key.shape[2]) < count, scores, -jnp.inf)
        weights = softmax(scores)
        for collection in filter(self.is_mutable_collection, ("intermediates", "class_token")):
            self.sow(collection, "attention", weights.mean(axis=1)[:, :count, :count])
        return matmul(weights.astype(self.dtype), value).swapaxes(1, 2)


class MlpBlock(nn.Module):
    mlp_dim: int
    gelu: str
    dtype: DTypeLike
    gated: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, dropout: Dropout) -> jax.Array:
        # Recomputed in the backward pass: that is cheaper than storing its intermediates, the widest in the network.
        # With the dropout inside, the gradient takes one sweep through memory.
        @jax.checkpoint
        def activate(x: jax.Array, kept: jax.Array | None) -> jax.Array:
            return dropout.applied(gelu(x, self.gelu), kept)

        width = x.shape[-1]
        if self.gated:
            gate, x = jnp.split(Dense((width,), (2 * self.mlp_dim,), self.dtype)(x), 2, axis=-1)
            x = dropout.at(0)(nn.silu(gate) * x)
        else:
            x = Dense((width,), (self.mlp_dim,), self.dtype)(x)
            x = activate(x, dropout.at(0).mask(x))
        x = Dense((self.mlp_dim,), (width,), self.dtype)(x)
        return dropout.at(1)(x)


class Encoder1DBlock(nn.Module):
    mlp_dim: int
    num_heads: int
    gelu: str
    norm_epsilon: float
    dtype: DTypeLike
    class_token_only: bool
    layer_scale: bool = False
    kernels: Kernels = "plain"
    padding: int = 0
    gated_mlp: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, batch: int, mask: jax.Array | None, dropout: Dropout) -> jax.Array:
        def scaled(name: str, y: jax.Array) -> jax.Array:
            return y * self.param(name, nn.initializers.ones, y.shape[-1:], jnp.float32) if self.layer_scale else y

        queries = tokens = nn.LayerNorm(self.norm_epsilon)(x)
        if self.class_token_only:
            x = class_tokens(x, batch)
            queries = class_tokens(tokens, batch)
        attention = MultiHeadDotProductAttention(self.num_heads, self.dtype, self.kernels, self.padding)
        y = attention(queries, tokens, batch, mask)
        x = x + scaled("attention_scale", dropout.at(0)(y))
        y = nn.LayerNorm(self.norm_epsilon)(x)
        mlp = MlpBlock(self.mlp_dim, self.gelu, self.dtype, self.gated_mlp)
        return x + scaled("mlp_scale", mlp(y, dropout.at(1)))


class Encoder(nn.Module):
    """Takes the tokens through the blocks, and returns the class token's final state."""

    num_layers: int
    mlp_dim: int
    num_heads: int
    gelu: str
    norm_epsilon: float
    dtype: DTypeLike
    layer_scale: bool = False
    kernels: Kernels = "plain"
    pool_patches: bool = False
    gated_mlp: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, registers: jax.Array | None, mask: jax.Array | None, dropout: Dropout
    ) -> jax.Array:
        batch, count, width = x.shape
        x = AddPositionEmbs(name="posembed_input")(x)
        if registers is not None:  # Attention ignores order, so they go last, where they move no patch's number.
            x = jnp.concatenate([x, jnp.broadcast_to(registers, (batch, *registers.shape[1:]))], axis=1)
        # cuBLAS and cuDNN want a multiple of 8. Padding once here spares copies around every product of every block.
        padding = -x.shape[1] % 8 if self.kernels in ON_TENSOR_CORES and self.dtype == jnp.bfloat16 else 0
        if padding:
            x = jnp.pad(x, ((0, 0), (0, padding), (0, 0)))
        x = x.reshape(-1, width)
        x = dropout.at(0)(x)
        # The head never sees what the last block makes of the patches; only a whole rollout needs that work.
        wants_attention = self.is_mutable_collection("intermediates")
        for layer in range(self.num_layers):
            block = Encoder1DBlock(
                self.mlp_dim,
                self.num_heads,
                self.gelu,
                self.norm_epsilon,
                self.dtype,
                class_token_only=layer == self.num_layers - 1 and not (wants_attention or self.pool_patches),
                layer_scale=self.layer_scale,
                kernels=self.kernels,
                padding=padding,
                gated_mlp=self.gated_mlp,
                name=f"encoderblock_{layer}",
            )
            x = block(x, batch, mask, dropout.at(layer + 1))
        norm = nn.LayerNorm(self.norm_epsilon, name="encoder_norm")
        if not self.pool_patches:
            return norm(class_tokens(x, batch))
        tokens = norm(x).reshape(batch, -1, width)[:, :count]
        if not self.is_initializing():
            self.sow("patches", "tokens", tokens[:, 1:])
        return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=-1)


class VisionTransformer(Runnable):
    """`dtype` is that of the matmuls. Weights, norms, softmax, the residual stream and the head stay float32."""

    hidden_size: int
    mlp_dim: int
    num_heads: int
    num_layers: int = 12
    patch_size: int = 16
    num_classes: int = 0  # 0: no head
    representation_size: int = 0  # 0: no `pre_logits` layer
    gelu: str = "tanh"
    norm_epsilon: float = 1e-6
    dropout_rate: float = 0.0
    dtype: DTypeLike = jnp.float32
    layer_scale: bool = False  # DINOv2 learns a factor for each channel of each residual branch.
    pool_patches: bool = False  # The head of transformers' DINOv2 reads the patches' mean beside the class token.
    registers: int = 0  # learnt tokens that stand for no patch. DeiT's distillation token is one.
    gated_mlp: bool = False  # SwiGLU, as in the largest DINOv2

    @property
    def family(self) -> Family:
        if self.layer_scale:
            return vit_families.dinov2(bool(self.registers), self.gated_mlp)
        return vit_families.DISTILLED_DEIT if self.registers else vit_families.VIT

    @nn.compact
    def __call__(
        self,
        pixels: jax.Array,
        *,
        dropout_keys: jax.Array | None = None,
        attention_distance: ArrayLike | None = None,
        attention_metric: str = "chebyshev",
        features_only: bool = False,
        kernels: Kernels = "plain",
    ) -> jax.Array:
        """Returns logits for normalised, square NHWC pixels. Dropout is on when each example has a key."""
        batch, size = pixels.shape[:2]
        width = self.hidden_size
        patch = self.patch_size
        grid = size // patch

        patches = pixels.reshape(batch, grid, patch, grid, patch, 3).swapaxes(2, 3).reshape(batch * grid * grid, -1)
        x = Dense((patch, patch, 3), (width,), self.dtype, name="embedding")(patches)
        cls = self.param("cls", nn.initializers.zeros, (1, 1, width), jnp.float32)
        x = jnp.concatenate([jnp.broadcast_to(cls, (batch, 1, width)), x.reshape(batch, -1, width)], axis=1)

        registers = None
        if self.registers:
            registers = self.param("registers", nn.initializers.normal(0.02), (1, self.registers, width), jnp.float32)

        mask = None
        if attention_distance is not None:
            mask = distance_mask(grid, attention_distance, attention_metric, self.registers)
        encoder = Encoder(
            self.num_layers,
            self.mlp_dim,
            self.num_heads,
            self.gelu,
            self.norm_epsilon,
            self.dtype,
            self.layer_scale,
            kernels,
            self.pool_patches,
            self.gated_mlp,
            name="Transformer",
        )
        x = encoder(x, registers, mask, Dropout(dropout_keys, self.dropout_rate))

        if self.representation_size:
            x = nn.tanh(Dense((width,), (self.representation_size,), jnp.float32, name="pre_logits")(x))
        if features_only or not self.num_classes:
            return x
        return Dense((x.shape[-1],), (self.num_classes,), jnp.float32, name="head")(x)

    @nn.nowrap
    def attention(self, params: Params, pixels: jax.Array) -> list[jax.Array]:
        """Returns each layer's (batch, tokens, tokens) attention, averaged over the heads."""
        return self.features_and_attention(params, pixels, whole=True)[1]

    @nn.nowrap
    def features_and_attention(
        self, params: Params, pixels: jax.Array, whole: bool, **options: Any
    ) -> tuple[jax.Array, list[jax.Array]]:
        """Returns both from one pass. Unless `whole`, the last layer's attention has the class token's row alone."""
        collection = "intermediates" if whole else "class_token"
        features, kept = self.apply({"params": params}, pixels, features_only=True, mutable=collection, **options)
        blocks = [kept[collection]["Transformer"][f"encoderblock_{layer}"] for layer in range(self.num_layers)]
        return features, [block["MultiHeadDotProductAttention_0"]["attention"][0] for block in blocks]

    @nn.nowrap
    def patches_and_attention(
        self, params: Params, pixels: jax.Array, kernels: Kernels = "plain"
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the final patch tokens, and the class token's attention to each in the last block."""
        whole = self.clone(pool_patches=True)
        wanted = ["patches", "class_token"]
        kept = whole.apply({"params": params}, pixels, features_only=True, mutable=wanted, kernels=kernels)[1]
        last = kept["class_token"]["Transformer"][f"encoderblock_{self.num_layers - 1}"]
        attention = last["MultiHeadDotProductAttention_0"]["attention"][0]
        tokens = kept["patches"]["Transformer"]["tokens"][0]
        return tokens, attention[:, 0, 1 : 1 + tokens.shape[1]]
