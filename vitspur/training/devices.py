"""What this machine's devices call for: the precision and the micro-batch."""

import jax
import jax.numpy as jnp

from vitspur.models import zoo
from vitspur.models.layers import Kernels, Params
from vitspur.training.steps import summed_loss

# On a CPU, larger passes are no faster.
CPU_ACTIVATION_BYTES = 2 << 30
# Of what an accelerator has left: the rest is for the batches in flight and the compiler's workspace.
ACTIVATION_SHARE = 0.6
# The weights, their momentum, the accumulated gradient and one pass's gradient.
COPIES_OF_WEIGHTS = 4
# Images per device for a frozen network, which keeps nothing for a backward pass.
FORWARD_ONLY = 16


def compute_dtype(precision: str) -> str:
    if precision != "auto":
        return precision
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def describe() -> str:
    spread = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{spread}"


def memory_limit() -> int | None:
    """Bytes per device. None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def micro_batch_that_fits(
    network: zoo.Network, image_size: int, device_bytes: int | None, kernels: Kernels = "plain"
) -> int:
    """From what the backward pass keeps of each example. Nothing is compiled or allocated to find out."""
    params = zoo.param_shapes(network, image_size)

    def kept_bytes(count: int) -> int:
        def backward(params: Params, pixels: jax.Array, batch: dict[str, jax.Array]) -> object:
            batch = batch | {"dropout_key": jax.random.split(jax.random.key(0), count)}
            return jax.vjp(lambda params: summed_loss(params, network, pixels, batch, kernels), params)[1]

        pixels = jax.ShapeDtypeStruct((count, image_size, image_size, 3), jnp.float32)
        batch = {"label": jax.ShapeDtypeStruct((count,), jnp.int32), "mask": jax.ShapeDtypeStruct((count,), bool)}
        return _bytes(jax.eval_shape(backward, params, pixels, batch))

    if device_bytes is None:
        budget: float = CPU_ACTIVATION_BYTES
    else:
        budget = ACTIVATION_SHARE * (device_bytes - COPIES_OF_WEIGHTS * _bytes(params))
    return max(1, int(budget // (kept_bytes(3) - kept_bytes(2))))


def _bytes(shapes: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
