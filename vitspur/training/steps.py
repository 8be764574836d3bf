"""The jitted training step."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh

from vitspur.models.layers import Kernels, Params
from vitspur.models.zoo import Network, Normalisation
from vitspur.training import compiling
from vitspur.training.sharding import Batch, from_host, of_weights

Tree = TypeVar("Tree")


class TrainState(struct.PyTreeNode):
    step: jax.Array  # updates made so far
    params: Params
    opt_state: optax.OptState


TrainStep = Callable[[TrainState, Batch, int], tuple[TrainState, dict[str, jax.Array]]]


def initial_state(params: Params, optimizer: optax.GradientTransformation) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimizer.init(params))


def state_shapes(params: Params, optimizer: optax.GradientTransformation, mesh: Mesh, divided: bool) -> TrainState:
    """With their shardings."""
    shapes = jax.eval_shape(lambda params: initial_state(params, optimizer), params)
    return jax.tree.map(lambda leaf, where: leaf.update(sharding=where), shapes, of_weights(shapes, mesh, divided))


def place_initial_state(params: Params, optimizer: optax.GradientTransformation, shapes: TrainState) -> TrainState:
    shardings = jax.tree.map(lambda leaf: leaf.sharding, shapes)
    start = jax.jit(lambda params: initial_state(params, optimizer), out_shardings=shardings)
    return start(from_host(params, shardings.params))


def summed_loss(
    params: Params, network: Network, pixels: jax.Array, batch: Batch, kernels: Kernels = "plain"
) -> jax.Array:
    logits = network.run(params, pixels, dropout_keys=batch["dropout_key"], kernels=kernels)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
    return jnp.where(batch["mask"], losses, 0).sum()


def make_train_step(
    network: Network,
    normalise: Normalisation,
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    shard_weights: bool = False,
) -> TrainStep:
    """One update from a batch as `BatchLayout.put_train` lays it out. The state passed in is used up.

    With `shard_weights`, the state and the summed gradient are divided, and each pass gathers the weights.
    """

    def placed(tree: Tree, divided: bool = shard_weights) -> Tree:
        return jax.lax.with_sharding_constraint(tree, of_weights(tree, mesh, divided))

    def train_step(state: TrainState, batch: Batch, seed: int) -> tuple[TrainState, dict[str, jax.Array]]:
        mask = batch["mask"]
        # By place in the whole batch, so that devices and passes have no say in an example's dropout.
        step_key = jax.random.fold_in(jax.random.key(seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, jnp.arange(mask.size)).reshape(mask.shape)
        passes = batch | {"dropout_key": keys}

        @jax.value_and_grad
        def share_of_loss(params: Params, micro_batch: Batch) -> jax.Array:
            params = placed(params, divided=False) if shard_weights else params
            pixels = normalise(micro_batch["image"])
            return summed_loss(params, network, pixels, micro_batch, compiling.kernels(mesh)) / mask.sum()

        def accumulate(total: tuple[jax.Array, Params], micro_batch: Batch) -> tuple[tuple[jax.Array, Params], None]:
            total = optax.tree.add(total, share_of_loss(state.params, micro_batch))
            return placed(total) if shard_weights else total, None

        if len(mask) == 1:  # Spares an accumulator the size of the model.
            loss, grads = share_of_loss(state.params, jax.tree.map(lambda rows: rows[0], passes))
        else:
            (loss, grads), _ = jax.lax.scan(accumulate, (jnp.zeros(()), optax.tree.zeros_like(state.params)), passes)

        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        state = TrainState(state.step + 1, optax.apply_updates(state.params, updates), opt_state)
        return placed(state), placed({"loss": loss, "gradient_norm": optax.tree.norm(grads)})

    return compiling.jit(train_step, mesh, donate_argnums=0)


@jax.jit
def all_finite(params: Params) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
