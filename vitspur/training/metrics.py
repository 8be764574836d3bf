"""The jitted evaluation step and what it adds up."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import struct
from jax.sharding import Mesh

from vitspur.models.layers import Params
from vitspur.models.zoo import Network, Normalisation
from vitspur.training import compiling
from vitspur.training.sharding import Batch, replicated


@struct.dataclass
class Confusion(metrics.Metric):
    """Examples by class, attribute and predicted class. Integers, so no batching can change the sum."""

    counts: jax.Array

    @classmethod
    def from_model_output(cls, *, logits: jax.Array, batch: Batch, num_attributes: int, **_: Any) -> Self:
        classes = logits.shape[-1]
        cell = (batch["label"], batch["attribute"], logits.argmax(-1))
        return cls(jnp.zeros((classes, num_attributes, classes), jnp.int32).at[cell].add(batch["mask"]))

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)

    def compute(self) -> jax.Array:
        return self.counts


EvalMetrics = metrics.Collection.create(confusion=Confusion, loss=metrics.Average.from_output("loss"))

EvalStep = Callable[..., tuple[metrics.Collection, jax.Array]]


def make_eval_step(
    network: Network, normalise: Normalisation, num_attributes: int, mesh: Mesh, attention_metric: str = "chebyshev"
) -> EvalStep:
    """The metrics and logits of a batch as `BatchLayout.put_eval` lays it out.

    The attention's `distance` is traced, so a sweep compiles once.
    """

    def eval_step(params: Params, batch: Batch, distance: int | None = None) -> tuple[metrics.Collection, jax.Array]:
        masking = {} if distance is None else {"attention_distance": distance, "attention_metric": attention_metric}
        logits = network.run(params, normalise(batch["image"]), kernels=compiling.kernels(mesh), **masking)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
        outputs = {"logits": logits, "loss": loss, "batch": batch, "num_attributes": num_attributes}
        return EvalMetrics.single_from_model_output(mask=batch["mask"], **outputs), logits

    return compiling.jit(eval_step, out_shardings=replicated(mesh))
