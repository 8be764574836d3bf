"""How far this machine's accelerator is from its CPU, for each family of models. Downloads nothing.

    python benchmarks/numerical_checks.py

Each figure is |accelerator - CPU| / |CPU|, with the CPU in float32: for the logits, and for the gradient of the loss.
The last column compares one pass on the accelerator with four, after an update. It fails if float32 is not float32.
"""

import argparse
import sys

import jax
import numpy as np
from flax import traverse_util
from jax.flatten_util import ravel_pytree

from vitspur.models import zoo
from vitspur.models.layers import Params
from vitspur.training import compiling, devices, optimizer, sharding, steps

MODELS = ("vit_b16", "dinov2_s14", "bit_m_r50x1", "resnet50")
SIZE, COUNT = 224, 8
# Matmuls in TF32 or bfloat16 miss this by ten times or more.
FLOAT32_LOGITS = 3e-5
# Looser, since rounding flips a few ReLUs, and each flip changes a gradient by much more than rounding.
FLOAT32_GRADIENT = 1e-2


def random_params(network: zoo.Network) -> Params:
    """With noise on every vector, and the convolutional units faint: at full strength, random ones are chaotic."""
    rng = np.random.default_rng(0)

    def adjust(path: tuple[object, ...], tensor: np.ndarray) -> np.ndarray:
        tensor = np.full_like(tensor, 0.1) if path[-2:] == ("norm3", "scale") else tensor
        return tensor + np.float32(rng.normal(0, 0.02, tensor.shape)) if tensor.ndim == 1 else tensor

    params = jax.jit(zoo.random_params, static_argnums=(0, 1))(network, SIZE, jax.random.key(0))
    return dict(traverse_util.path_aware_map(adjust, jax.device_get(params)))


def distance(actual: object, expected: object) -> float:
    first, second = (np.float64(ravel_pytree(jax.device_get(tree))[0]) for tree in (actual, expected))
    return float(np.linalg.norm(first - second) / np.linalg.norm(second))


def measure(name: str) -> list[float]:
    spec, rng = zoo.lookup(name), np.random.default_rng(1)
    network = spec.network.clone(num_classes=10, dropout_rate=0.1)
    params = random_params(network)
    batch = {"image": rng.integers(0, 256, (COUNT, SIZE, SIZE, 3), np.uint8), "label": np.arange(COUNT, dtype=np.int32)}

    def logits_and_gradient(dtype: str, device: jax.Device) -> tuple[jax.Array, Params]:
        typed = network.clone(dtype=np.dtype(dtype))

        @compiling.jit
        def compute(params: Params, batch: sharding.Batch) -> tuple[jax.Array, Params]:
            pixels, keys = spec.normalisation(batch["image"]), jax.random.split(jax.random.key(0), COUNT)
            gradient = jax.grad(steps.summed_loss)(params, typed, pixels, batch | {"dropout_key": keys})
            return typed.run(params, pixels), gradient

        return compute(*jax.device_put((params, sharding.pad(batch, COUNT)), device))

    def momentum_after_a_step(micro_batch: int) -> object:
        mesh, sgd = sharding.data_mesh(), optimizer.sgd(lambda _: 0.01, 0)
        state = jax.device_put(steps.initial_state(params, sgd), sharding.replicated(mesh))
        step = steps.make_train_step(network, spec.normalisation, sgd, mesh)
        return step(state, sharding.BatchLayout(mesh, COUNT, micro_batch).put_train(batch), 0)[0].opt_state[1][0]

    expected, figures = logits_and_gradient("float32", jax.devices("cpu")[0]), []
    for dtype in ("float32", "bfloat16"):
        figures += list(map(distance, logits_and_gradient(dtype, jax.devices()[0]), expected))
    return [*figures, distance(momentum_after_a_step(COUNT // 4), momentum_after_a_step(COUNT))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    names = parser.parse_args().models
    if jax.default_backend() == "cpu":
        parser.error("JAX finds no accelerator, so there is nothing to compare with the CPU")
    print(f"{devices.describe()}, JAX {jax.__version__}; random weights, {COUNT} images of {SIZE} px.\n")
    print(
        "| Model | float32 logits | gradient | bfloat16 logits | gradient | Four passes, float32 |\n" + "|---" * 6 + "|"
    )
    passed = True
    for name in names:
        figures = logits, gradient, _, _, passes = measure(name)
        print(f"| `{name}` | " + " | ".join(f"{figure:.0e}" for figure in figures) + " |", flush=True)
        passed &= (
            bool(np.isfinite(figures).all()) and logits < FLOAT32_LOGITS and max(gradient, passes) < FLOAT32_GRADIENT
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
