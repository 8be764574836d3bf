"""These layers differ from Flax's own, for speed or for repeatability."""

import functools
import math
from typing import Any, Literal, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike

Params = dict[str, Any]
# Ways to compute the same function. `plain` runs anywhere.
# `tensor_cores` has the shapes that suit a recent NVIDIA GPU, and `cudnn` also its fused attention.
Kernels = Literal["plain", "cpu", "tensor_cores", "cudnn"]
ON_TENSOR_CORES = ("tensor_cores", "cudnn")


class Runnable(nn.Module):
    """Takes normalised NHWC pixels through a whole network, to logits or features."""

    @nn.nowrap
    def run(self, params: Params, pixels: jax.Array, **options: Any) -> jax.Array:
        return cast(jax.Array, self.apply({"params": params}, pixels, **options))


def matmul_precision(dtype: DTypeLike) -> jax.lax.Precision | None:
    """Returns the highest precision for float32, whose operands TPUs and GPUs would otherwise round."""
    return jax.lax.Precision.HIGHEST if dtype == jnp.float32 else None


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=matmul_precision(left.dtype))


def gelu(x: jax.Array, form: str) -> jax.Array:
    if form == "tanh":
        return nn.gelu(x, approximate=True)
    # jax.nn.gelu goes through erfc, which is much slower on a CPU.
    exact = x.astype(jnp.float32)
    return (0.5 * exact * (1 + jax.lax.erf(exact / math.sqrt(2)))).astype(x.dtype)


@jax.custom_jvp
def softmax(scores: jax.Array) -> jax.Array:
    """Computes Flax's softmax, but keeps only the result for the backward pass."""
    return nn.softmax(scores)


@softmax.defjvp
def _softmax_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    weights = softmax(*primals)
    (change,) = tangents
    return weights, weights * (change - (weights * change).sum(-1, keepdims=True))


@jax.custom_jvp
def attention_scores(query: jax.Array, key: jax.Array) -> jax.Array:
    """Returns float32 scores from inputs of any type. In bfloat16, a score of 40 would be rounded to a quarter."""
    precision = matmul_precision(query.dtype)
    return jnp.einsum("bhqd,bhkd->bhqk", query, key, precision=precision, preferred_element_type=jnp.float32)


@attention_scores.defjvp
def _attention_scores_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Keeps the backward pass's products in the inputs' type, which is the faster."""
    product = functools.partial(jnp.einsum, "bhqd,bhkd->bhqk", precision=matmul_precision(primals[0].dtype))
    change = product(tangents[0], primals[1]) + product(primals[0], tangents[1])
    return attention_scores(*primals), change.astype(jnp.float32)


def fused_attention(query: jax.Array, key: jax.Array, value: jax.Array, padding: int = 0) -> jax.Array:
    """Runs cuDNN's attention on (batch, tokens, heads, width). No token attends to the last `padding` of them.

    JAX trains no odd number of tokens. Padding them here takes a copy of each array, which `padding` spares.
    """
    batch, tokens = query.shape[:2]
    query, key, value = (jnp.pad(part, ((0, 0), (0, tokens % 2), (0, 0), (0, 0))) for part in (query, key, value))
    real = jnp.full(batch, tokens - padding, jnp.int32)
    mixed = jax.nn.dot_product_attention(query, key, value, key_value_seq_lengths=real, implementation="cudnn")
    return mixed[:, :tokens]


class Dense(nn.Module):
    """Holds a kernel in the shape that Google's files give it, and applies it as one 2-D matmul."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    dtype: DTypeLike

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        axes = tuple(range(len(self.inputs) + len(self.outputs)))
        init = nn.initializers.xavier_uniform(in_axis=axes[: len(self.inputs)], out_axis=axes[len(self.inputs) :])
        kernel = self.param("kernel", init, self.inputs + self.outputs, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, self.outputs, jnp.float32)
        matrix = kernel.reshape(math.prod(self.inputs), -1).astype(self.dtype)
        return matmul(rows.astype(self.dtype), matrix) + bias.reshape(-1).astype(self.dtype)


class Dropout(struct.PyTreeNode):
    """Drops out with a key for each example, so that a mask does not depend on how the batch is cut up."""

    keys: jax.Array | None = None
    rate: float = struct.field(pytree_node=False, default=0.0)

    def at(self, site: int) -> Self:
        """Returns an independent stream for one place in the network."""
        if self.keys is None or self.rate == 0:
            return self
        return self.replace(keys=jax.vmap(jax.random.fold_in, (0, None))(self.keys, site))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.applied(x, self.mask(x))

    def mask(self, x: jax.Array) -> jax.Array | None:
        """Returns which elements are kept, or None if dropout is off."""
        if self.keys is None or self.rate == 0:
            return None
        # Not one flat row: reshaping that costs the TPU's compiler minutes and gigabytes.
        per_example = (len(x) // len(self.keys), *x.shape[1:])
        return jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, per_example))(self.keys).reshape(x.shape)

    def applied(self, x: jax.Array, mask: jax.Array | None) -> jax.Array:
        return x if mask is None else jnp.where(mask, x / (1 - self.rate), 0)
