"""The precision and the sizes of a pass follow from this machine's devices."""

import functools

import jax
import jax.numpy as jnp

from vitspur.models import zoo
from vitspur.models.layers import Kernels, Params
from vitspur.training.steps import example_losses

# On a CPU, larger passes are no faster.
CPU_ACTIVATION_BYTES = 2 << 30
# Of what an accelerator has left: the rest is for the batches in flight and the compiler's workspace.
ACTIVATION_SHARE = 0.6
# The weights, their momentum, the accumulated gradient and one pass's gradient.
COPIES_OF_WEIGHTS = 4
# Per device, an evaluation batch has at most these pixels and images.
CPU_EVAL_LIMITS, ACCELERATOR_EVAL_LIMITS = (16 * 224**2, 64), (128 * 224**2, 256)


def compute_dtype(precision: str) -> str:
    if precision != "auto":
        return precision
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def describe() -> str:
    spread = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{spread}"


def memory_limit() -> int | None:
    """Returns the bytes of a device, or None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


@functools.cache  # A study asks once for each seed.
def micro_batch_that_fits(
    network: zoo.Network, image_size: int, device_bytes: int | None, kernels: Kernels = "plain"
) -> int:
    """Estimates the micro-batch from what the backward pass keeps of each example, without compiling anything."""
    params = zoo.param_shapes(network, image_size)

    def kept_bytes(count: int) -> int:
        def backward(params: Params, pixels: jax.Array, batch: dict[str, jax.Array]) -> object:
            batch = batch | {"dropout_key": jax.random.split(jax.random.key(0), count)}
            return jax.vjp(lambda params: example_losses(params, network, pixels, batch, kernels), params)[1]

        pixels = jax.ShapeDtypeStruct((count, image_size, image_size, 3), jnp.float32)
        batch = {"label": jax.ShapeDtypeStruct((count,), jnp.int32), "mask": jax.ShapeDtypeStruct((count,), bool)}
        return _bytes(jax.eval_shape(backward, params, pixels, batch))

    if device_bytes is None:
        budget: float = CPU_ACTIVATION_BYTES
    else:
        budget = ACTIVATION_SHARE * (device_bytes - COPIES_OF_WEIGHTS * _bytes(params))
    return max(1, int(budget // (kept_bytes(3) - kept_bytes(2))))


def eval_batch_that_fits(image_size: int) -> int:
    """Returns the images per device for passes that keep nothing for a gradient: a power of two."""
    pixels, images = CPU_EVAL_LIMITS if jax.default_backend() == "cpu" else ACCELERATOR_EVAL_LIMITS
    return 1 << (min(max(pixels // image_size**2, 1), images).bit_length() - 1)


def _bytes(shapes: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
