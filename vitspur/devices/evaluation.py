"""The evaluation step is one jitted function. It returns a batch's logits, and adds to each group's counts."""

import functools
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from clu import metrics
from flax import struct
from jax.sharding import Mesh

from vitspur.devices import compiling, sharding, streams
from vitspur.devices.sharding import Batch
from vitspur.models.layers import Params, Runnable
from vitspur.models.linear import LinearHead
from vitspur.models.rollout import class_token_map, rollout

# What a step returns of the attention: nothing, the class token's maps, or those and the whole rollouts.
Attention = Literal["none", "attention_maps", "rollouts"]
# Arrays with a row for each image, by kind.
Outputs = dict[str, Any]


@struct.dataclass
class GroupCounter(metrics.Metric):
    """Counts in integers, so that neither batches nor devices can change the totals."""

    count: Any  # examples, by class and attribute
    correct: Any  # those of them that were predicted rightly
    predicted: Any  # examples, by predicted class

    @classmethod
    def zeros(cls, num_classes: int, num_attributes: int) -> Self:
        by_group = np.zeros((num_classes, num_attributes), np.int32)
        return cls(by_group, by_group, np.zeros(num_classes, np.int32))

    @classmethod
    def from_model_output(cls, *, logits: jax.Array, batch: Batch, num_attributes: int, **_: Any) -> Self:
        """Leaves out the batch's padding."""
        predicted = logits.argmax(axis=-1)
        real = batch["mask"].astype(jnp.int32)
        by_class = jnp.zeros(logits.shape[-1], jnp.int32)
        by_group = jnp.zeros((len(by_class), num_attributes), jnp.int32).at[batch["label"], batch["attribute"]]
        return cls(
            count=by_group.add(real),
            correct=by_group.add(real * (predicted == batch["label"])),
            predicted=by_class.at[predicted].add(real),
        )

    def merge(self, other: Self) -> Self:
        return type(self)(self.count + other.count, self.correct + other.correct, self.predicted + other.predicted)

    def compute(self) -> dict[str, Any]:
        return {"count": self.count, "correct": self.correct, "predicted": self.predicted}


class EvalStep:
    """Takes batches of `BatchLayout.put_eval` through a network. A `LinearHead` takes features as its images."""

    def __init__(
        self, network: Runnable, normalise: Callable[[jax.Array], jax.Array], num_attributes: int, mesh: Mesh
    ) -> None:
        self._network: Any = network
        self._normalise = normalise
        self._mesh = mesh
        self._kernels = compiling.inference_kernels(mesh)
        self._zeros = GroupCounter.zeros(self._network.num_classes, num_attributes)
        self.jitted = compiling.jit(
            self.eval_step, mesh, static_argnames=("metric", "attention"), out_shardings=sharding.replicated(mesh)
        )

    def eval_step(
        self,
        params: Params,
        counter: GroupCounter,
        batch: Batch,
        distance: jax.Array | None = None,
        metric: str = "chebyshev",
        attention: Attention = "none",
    ) -> tuple[GroupCounter, Outputs]:
        """The attention distance is traced, so a sweep of distances compiles once."""
        outputs = self._backbone(params, self._normalise(batch["image"]), distance, metric, attention)
        logits = LinearHead(self._network.num_classes).run({"head": params["head"]}, outputs["features"])
        of_batch = GroupCounter.from_model_output(logits=logits, batch=batch, num_attributes=counter.count.shape[1])
        return counter.merge(of_batch), outputs | {"logits": logits}

    def empty_counter(self) -> GroupCounter:
        return sharding.replicate(self._zeros, self._mesh)

    def __call__(
        self, params: Params, counter: GroupCounter, batch: Batch, **options: Any
    ) -> tuple[GroupCounter, Outputs]:
        """Runs the jitted step with `eval_step`'s options. On a lone CPU, each core takes a part of the batch."""
        size = streams.part_size(batch["image"], self._kernels)
        if size is None:
            return self.jitted(params, counter, batch, **options)
        step = functools.partial(self.jitted, params, self._zeros, **options)
        counters, outputs = zip(*streams.map_parts(step, batch, size), strict=True)
        return functools.reduce(GroupCounter.merge, counters, jax.device_get(counter)), streams.joined(outputs)

    def _backbone(
        self, params: Params, pixels: jax.Array, distance: jax.Array | None, metric: str, attention: Attention
    ) -> Outputs:
        if isinstance(self._network, LinearHead):
            return {"features": pixels}
        options: dict[str, Any] = {"kernels": self._kernels}
        if distance is not None:
            options |= {"attention_distance": distance, "attention_metric": metric}
        if attention == "none":
            return {"features": self._network.run(params, pixels, features_only=True, **options)}
        features, layers = self._network.features_and_attention(params, pixels, attention == "rollouts", **options)
        flow = rollout(layers, self._network.registers)
        outputs = {"features": features, "attention_maps": class_token_map(flow)}
        if attention == "rollouts":
            outputs["rollouts"] = flow
        return outputs
