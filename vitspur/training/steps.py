"""The training step is one jitted function, from a state and a batch to the next state."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh, PartitionSpec

from vitspur.devices import compiling
from vitspur.devices.sharding import Batch, from_host, of_weights
from vitspur.models.layers import Kernels, Params, Runnable
from vitspur.training.losses import ERM, Loss
from vitspur.training.optimizers import NOTHING, Frozen, without_gradient

Tree = TypeVar("Tree")


class TrainState(struct.PyTreeNode):
    step: jax.Array  # updates made so far
    params: Params
    opt_state: optax.OptState
    log_q: jax.Array | None = None  # GroupDRO's weights, by class and attribute


class Weighing(NamedTuple):
    """Says how much each of a batch's outputs counts in the gradient."""

    weights: jax.Array
    log_q: jax.Array | None = None
    value: jax.Array | None = None  # this device's part of the loss, unless that is the outputs' weighted sum


TrainStep = Callable[..., tuple[TrainState, dict[str, jax.Array]]]


def initial_state(params: Params, optimizer: optax.GradientTransformation, loss: Loss = ERM) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimizer.init(params), loss.initial_log_q())


def state_shapes(
    params: Params, optimizer: optax.GradientTransformation, mesh: Mesh, sharded: bool, loss: Loss = ERM
) -> TrainState:
    """Returns an abstract TrainState with a sharding on each leaf."""
    shapes = jax.eval_shape(lambda params: initial_state(params, optimizer, loss), params)
    return jax.tree.map(lambda leaf, where: leaf.update(sharding=where), shapes, of_weights(shapes, mesh, sharded))


def place_initial_state(
    params: Params, optimizer: optax.GradientTransformation, shapes: TrainState, loss: Loss = ERM
) -> TrainState:
    shardings = jax.tree.map(lambda leaf: leaf.sharding, shapes)
    start = jax.jit(lambda params: initial_state(params, optimizer, loss), out_shardings=shardings)
    return start(from_host(params, shardings.params))


def example_losses(
    params: Params, network: Runnable, pixels: jax.Array, batch: Batch, kernels: Kernels = "plain", loss: Loss = ERM
) -> jax.Array:
    """Returns the training loss of each example of a pass, and 0 for its padding."""
    logits = network.run(params, pixels, dropout_keys=batch["dropout_key"], kernels=kernels)
    return jnp.where(batch["mask"], loss.each(logits, batch), 0)


def make_train_step(
    network: Runnable,
    normalise: Callable[[jax.Array], jax.Array],
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    shard_weights: bool = False,
    loss: Loss = ERM,
    schedule: optax.Schedule | None = None,
    frozen: Frozen = NOTHING,
) -> TrainStep:
    """Returns the step, which makes one update from a batch of `BatchLayout.put_train`, and donates `state`.

    Each device sums the gradient over its own rows of every pass, and one all-reduce in float32 adds those sums up.
    With `shard_weights`, the state and the summed gradient are sharded instead, and each pass gathers the weights.
    The step also reports the rate of `schedule`, and the largest of each column of the hosts' `status`.
    """
    by_device = mesh.size > 1 and not shard_weights

    def total(tree: Tree) -> Tree:
        return jax.lax.psum(tree, "data") if by_device else tree

    def placed(tree: Tree, sharded: bool = shard_weights) -> Tree:
        return jax.lax.with_sharding_constraint(tree, of_weights(tree, mesh, sharded))

    def outputs(params: Params, micro_batch: Batch) -> jax.Array:
        """Returns each example's loss or, for a loss of the user's own, its logits."""
        params = without_gradient(placed(params, sharded=False) if shard_weights else params, frozen)
        pixels = normalise(micro_batch["image"])
        kernels = compiling.kernels(mesh)
        if loss.own:
            return network.run(params, pixels, dropout_keys=micro_batch["dropout_key"], kernels=kernels)
        return example_losses(params, network, pixels, micro_batch, kernels, loss)

    def own_loss(logits: jax.Array, batch: Batch) -> jax.Array:
        """Gives the user's loss the whole batch, so that it may compare examples however the batch is cut up."""
        columns = logits, batch["label"], batch["attribute"]
        if not by_device:
            return loss.own_total(*columns)
        whole = jax.lax.all_gather(columns, "data", axis=batch["mask"].ndim - 1, tiled=True)
        return loss.own_total(*whole) / mesh.size

    def weigh(state: TrainState, batch: Batch, each: jax.Array | None) -> Weighing:
        if state.log_q is None and not loss.own:
            return Weighing(loss.weights(batch))
        if each is None:  # These losses must see all the outputs before they weigh any, so each pass is made twice.
            each = jax.lax.map(lambda micro_batch: outputs(state.params, micro_batch), batch)
        if state.log_q is not None:
            return Weighing(*loss.dro_weights(each, batch, state.log_q, total))
        value, weights = jax.value_and_grad(own_loss)(each, batch)
        return Weighing(weights, value=value)

    def in_one_pass(state: TrainState, batch: Batch) -> tuple[jax.Array, Params, Weighing]:
        """Differentiates a batch of one pass, without an accumulator the size of the model."""
        batch = jax.tree.map(lambda rows: rows[0], batch)
        each, backward = jax.vjp(lambda params: outputs(params, batch), state.params)
        weighing = weigh(state, batch, each)
        return (weighing.weights * each).sum(), backward(weighing.weights)[0], weighing

    def in_passes(state: TrainState, batch: Batch) -> tuple[jax.Array, Params, Weighing]:
        def accumulate(sums: tuple[jax.Array, Params], micro_batch: Batch) -> tuple[tuple[jax.Array, Params], None]:
            share = jax.value_and_grad(lambda params: (micro_batch["weight"] * outputs(params, micro_batch)).sum())
            sums = optax.tree.add(sums, share(state.params))
            return placed(sums) if shard_weights else sums, None

        weighing = weigh(state, batch, None)
        nothing = jnp.zeros(()), optax.tree.zeros_like(state.params)
        (value, grads), _ = jax.lax.scan(accumulate, nothing, batch | {"weight": weighing.weights})
        return value, grads, weighing

    def loss_and_gradient(state: TrainState, batch: Batch) -> tuple[jax.Array, Params, jax.Array | None]:
        weighted_sum, grads, weighing = (in_one_pass if len(batch["mask"]) == 1 else in_passes)(state, batch)
        value = weighted_sum if weighing.value is None else weighing.value
        log_q = weighing.log_q
        value, grads, count = total((value, grads, batch["mask"].sum(dtype=jnp.float32)))
        if log_q is None:  # GroupDRO's weights add up to 1 already.
            value, grads = optax.tree.scale(1 / count, (value, grads))
        return value, grads, log_q

    if by_device:
        whole = PartitionSpec()
        rows = PartitionSpec(None, "data")
        # Unchecked, since JAX would else sum the gradient of a replicated weight over the devices in every pass.
        loss_and_gradient = jax.shard_map(
            loss_and_gradient, mesh=mesh, in_specs=(whole, rows), out_specs=whole, check_vma=False
        )

    def train_step(
        state: TrainState, batch: Batch, seed: int, status: jax.Array | None = None
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        mask = batch["mask"]
        # By place in the whole batch, so that devices and passes have no say in an example's dropout.
        step_key = jax.random.fold_in(jax.random.key(seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, jnp.arange(mask.size)).reshape(mask.shape)
        value, grads, log_q = loss_and_gradient(state, batch | {"dropout_key": keys})

        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        measured = {"loss": value, "gradient_norm": optax.tree.norm(grads)}
        if log_q is not None:
            measured["largest_group_weight"] = jnp.exp(log_q.max(where=loss.counts > 0, initial=-jnp.inf))
        if schedule:
            measured["learning_rate"] = jnp.asarray(schedule(state.step))
        if status is not None:
            measured["status"] = status.max(axis=0)
        state = TrainState(state.step + 1, optax.apply_updates(state.params, updates), opt_state, log_q)
        return placed(state), placed(measured)

    return compiling.jit(train_step, mesh, donate_argnums=0)


@jax.jit
def all_finite(params: Params) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
