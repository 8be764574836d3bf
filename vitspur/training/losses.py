"""`train.loss` gives each example's loss, and its weight in the batch's."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

# Keeps the adjustment of a group that training lacks finite.
LEAST_PRIOR = 1e-4

# A user's own: from a batch's logits, labels and groups to one loss for each example.
OwnLoss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Loss:
    """The arrays are by class and attribute. Plain `erm` needs none of them, nor a batch's attributes."""

    name: str = "erm"
    counts: np.ndarray = dataclasses.field(default_factory=lambda: np.ones((1, 1)))  # of distinct training images
    # As the sampler delivers them, so that what it has balanced is not corrected a second time.
    shares: np.ndarray = dataclasses.field(default_factory=lambda: np.ones((1, 1)))
    dro_step_size: float = 0.0
    dro_adjustment: float = 0.0
    logit_adjustment: float = 1.0
    own: OwnLoss | None = None
    batch_size: int = 0  # so many rows are real, and the user's loss gets no others

    def own_total(self, logits: jax.Array, labels: jax.Array, attributes: jax.Array) -> jax.Array:
        """Adds up the user's loss over a whole batch, whose arrays may be in passes and end in padding."""
        assert self.own
        groups = labels * self.counts.shape[1] + attributes
        real = slice(self.batch_size)
        return self.own(logits.reshape(labels.size, -1)[real], labels.ravel()[real], groups.ravel()[real]).sum()

    def initial_log_q(self) -> jax.Array | None:
        """Returns GroupDRO's first weights, equal over the groups that training has. The others are never read."""
        if self.name != "group_dro":
            return None
        return jnp.full(self.counts.shape, -np.log(np.count_nonzero(self.counts)), jnp.float32)

    def each(self, logits: jax.Array, batch: Mapping[str, Any]) -> jax.Array:
        if self.name == "class_logit_adjusted":
            logits += self.logit_adjustment * jnp.log(self.shares.sum(axis=1))
        elif self.name == "group_logit_adjusted":
            given_attribute = _ratio(self.shares, self.shares.sum(axis=0))
            logits += self.logit_adjustment * jnp.log(given_attribute.T + LEAST_PRIOR)[batch["attribute"]]
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])

    def weights(self, batch: Mapping[str, Any]) -> jax.Array:
        """Returns the examples' weights, but for GroupDRO. They are 1 on average, to keep the learning rate."""
        weights: jax.Array = batch["mask"].astype(np.float32)
        if self.name == "class_weighted":
            return weights * _evening_out(self.shares.sum(axis=1))[batch["label"]]
        if self.name == "group_weighted":
            return weights * _evening_out(self.shares)[batch["label"], batch["attribute"]]
        return weights

    def dro_weights(
        self, losses: jax.Array, batch: Mapping[str, Any], log_q: jax.Array, total: Callable[[Any], Any]
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the examples' weights under q, once updated by a whole batch's losses, and that q's logarithm.

        The weights add up to 1. `total` adds up over the devices, each of which has a part of the batch.
        """
        group = (batch["label"], batch["attribute"])
        mask = batch["mask"]
        present = self.counts > 0
        by_group = jnp.zeros_like(log_q).at[group]
        sizes, sums = total((by_group.add(mask), by_group.add(jnp.where(mask, losses, 0))))
        sizes = jnp.maximum(sizes, 1)
        means = sums / sizes
        raised = log_q + self.dro_step_size * (means + _ratio(self.dro_adjustment, np.sqrt(self.counts)))
        log_q = jnp.where(present, raised - jax.nn.logsumexp(raised, where=present), log_q)
        return jnp.where(mask, (jnp.exp(log_q) / sizes)[group], 0), log_q


ERM = Loss()


def _evening_out(shares: np.ndarray) -> jax.Array:
    return jnp.asarray(_ratio(1 / np.count_nonzero(shares), shares))


def _ratio(top: np.ndarray | float, bottom: np.ndarray) -> np.ndarray:
    """Divides, and returns 0 where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)
