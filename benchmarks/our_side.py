"""vitspur's side of the benchmark. It imports JAX, Flax, optax and NumPy only, and downloads nothing."""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from vitspur.devices import compiling, hardware, sharding
from vitspur.models import zoo
from vitspur.models.layers import Params, matmul_precision
from vitspur.training import memory, optimizers, steps

LEARNING_RATE = 0.001
CLIP_NORM = 1.0


class Side(NamedTuple):
    """Each job returns what it computed: the logits, or the loss."""

    inference: Callable[[], np.ndarray]
    training: Callable[[], np.ndarray]


def random_params(network: zoo.Network, size: int) -> Params:
    """From NumPy, which spares a compilation. Residual units are faint: at full strength, random ones are chaotic."""
    rng = np.random.default_rng(0)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        centre = 0.1 if path[-2:] == ("norm3", "scale") else float(path[-1].endswith(("scale", "var")))
        return centre + 0.02 * rng.standard_normal(leaf.shape, np.float32)

    return dict(traverse_util.path_aware_map(draw, zoo.param_shapes(network, size)))


def random_batch(count: int, size: int) -> sharding.Batch:
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    return {"image": images, "label": np.arange(count, dtype=np.int32) % 2}


def forward(network: zoo.Network, mesh: jax.sharding.Mesh) -> Callable[..., jax.Array]:
    return compiling.inference(
        lambda params, images, kernels: network.run(params, zoo.CENTRED(images), kernels=kernels), mesh
    )


def side(network: zoo.Network, params: Params, batch: sharding.Batch) -> Side:
    """The very training step of `vitspur train`, and the forward pass of its evaluation. On one device."""
    count, size = batch["image"].shape[:2]
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    micro_batch = memory.estimate_memory(network, size, mesh).largest_micro_batch(hardware.memory_limit())
    for_training = sharding.BatchLayout(mesh, count, micro_batch).put_train(batch)
    for_inference = sharding.BatchLayout(mesh, count, count).put_eval(batch)
    sgd = optimizers.sgd(lambda _: LEARNING_RATE, CLIP_NORM)
    train_step = steps.make_train_step(network, zoo.CENTRED, sgd, mesh)
    eval_step = forward(network, mesh)
    state = steps.place_initial_state(params, sgd, steps.state_shapes(params, sgd, mesh, sharded=False))

    def inference() -> np.ndarray:
        return np.asarray(eval_step(state.params, for_inference["image"]))

    def training() -> np.ndarray:
        nonlocal state
        state, measured = jax.block_until_ready(train_step(state, for_training, 0))
        return np.asarray(measured["loss"])

    return Side(inference, training)


def loaded(name: str, network: zoo.Network, params: Params, batch: sharding.Batch) -> Side:
    """Returns the side whose inference goes through `vitspur.load`, which needs the whole package."""
    import vitspur
    from vitspur.weights import for_transformers
    from vitspur.weights.pretrained import Pretrained

    size = batch["image"].shape[1]
    with tempfile.TemporaryDirectory() as folder:
        for_transformers.write(Pretrained(network, params, size, zoo.CENTRED, ("a", "b")), Path(folder, "model"))
        model = vitspur.load(name, Path(folder, "model"), size, np.dtype(network.dtype).name)
    return side(network, params, batch)._replace(inference=lambda: model.logits(batch["image"] / np.float32(127.5) - 1))


def matmul_meter(side_length: int, dtype: str) -> Callable[[], float]:
    """Measures the FLOP/s of one large product: the best of three."""
    matrix = jax.random.normal(jax.random.key(0), (side_length, side_length), dtype)
    product = compiling.jit(lambda matrix: jnp.dot(matrix, matrix, precision=matmul_precision(matrix.dtype)))
    timer = timeit.Timer(lambda: product(matrix).block_until_ready())
    return lambda: 2 * side_length**3 / min(timer.repeat(3, 1))
