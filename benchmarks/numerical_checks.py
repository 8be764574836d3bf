"""How far this machine's accelerator is from its CPU, for each family of models. Downloads nothing.

    python benchmarks/numerical_checks.py

The first figures are |accelerator - CPU| / |CPU|, with the CPU in float32: for the logits, and for the gradient of the
training step. Then one pass on the accelerator against four, and the loss after some steps on one batch, in both
precisions. It fails if float32 is not float32, or if bfloat16 training does not follow it.
"""

import argparse
import sys
from typing import NamedTuple

import jax
import numpy as np
import our_side

from vitspur.devices import compiling, hardware, sharding
from vitspur.models import zoo
from vitspur.training import optimizers, steps

MODELS = ("vit_b16", "dinov2_s14", "bit_m_r50x1", "resnet50")
COUNT = 8
# Matmuls in TF32 or bfloat16 miss this by ten times or more.
FLOAT32_LOGITS = 3e-5
# Looser, since rounding flips a few ReLUs, and each flip changes a gradient by much more than rounding.
FLOAT32_GRADIENT = 1e-2
# The largest gap between the two precisions' losses, as a share of how far the loss falls.
BFLOAT16_LOSS = 0.1


class Computed(NamedTuple):
    logits: np.ndarray
    gradient: np.ndarray
    losses: np.ndarray


def compute(name: str, size: int, device: jax.Device, dtype: str, passes: int = 1, updates: int = 1) -> Computed:
    network = zoo.lookup(name).network.clone(num_classes=2, dropout_rate=0.1, dtype=jax.numpy.dtype(dtype))
    params = our_side.random_params(network, size)
    batch = our_side.random_batch(COUNT, size)
    mesh = jax.sharding.Mesh(np.array([device]), ("data",))
    sgd = optimizers.sgd(lambda _: 0.002, 1.0)
    state = steps.place_initial_state(params, sgd, steps.state_shapes(params, sgd, mesh, sharded=False))
    logits = np.asarray(our_side.forward(network, mesh)(state.params, batch["image"]))

    step = steps.make_train_step(network, zoo.CENTRED, sgd, mesh)
    losses = []
    placed = sharding.BatchLayout(mesh, COUNT, COUNT // passes).put_train(batch)
    for update in range(updates):
        state, measured = step(state, placed, 0)
        losses.append(float(measured["loss"]))
        if update == 0:  # The momentum is now the clipped gradient.
            momentum = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state.opt_state) if leaf.ndim])
            gradient = momentum * max(float(measured["gradient_norm"]), 1)
    return Computed(logits, gradient, np.array(losses))


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected)))


def check(name: str, size: int, updates: int) -> bool:
    accelerator = jax.devices()[0]
    cpu = compute(name, size, jax.devices("cpu")[0], "float32")
    full, half = (compute(name, size, accelerator, dtype, updates=updates) for dtype in ("float32", "bfloat16"))
    figures = [distance(ours[part], cpu[part]) for ours in (full, half) for part in (0, 1)]
    figures.append(distance(compute(name, size, accelerator, "float32", passes=4).gradient, full.gradient))
    gap = np.abs(half.losses - full.losses).max()
    fall = full.losses[0] - full.losses[-1]
    losses = f"{full.losses[0]:.3f} to {full.losses[-1]:.3f} | {half.losses[-1]:.3f}, never off by over {gap:.3f}"
    print(f"| `{name}` | {' | '.join(f'{figure:.0e}' for figure in figures)} | {losses} |", flush=True)
    exact = figures[0] < FLOAT32_LOGITS and figures[1] < FLOAT32_GRADIENT and figures[4] < FLOAT32_GRADIENT
    return bool(exact and gap < BFLOAT16_LOSS * fall)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    if jax.default_backend() == "cpu":
        print("JAX finds no accelerator, so the float32 figures compare the CPU with itself.")
    kernels = compiling.kernels(sharding.data_mesh())
    print(
        f"{hardware.describe()}, JAX {jax.__version__}, {kernels} kernels; random weights, {COUNT} images of "
        f"{args.image_size} px.\n\n| Model | float32 logits | gradient | bfloat16 logits | gradient | Four passes | "
        f"Loss over {args.steps} steps, float32 | bfloat16 |\n{'|---' * 8}|"
    )
    passed = [check(name, args.image_size, args.steps) for name in args.models]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
