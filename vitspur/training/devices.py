"""The precision and the sizes of a pass follow from this machine's devices."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from vitspur.models import zoo
from vitspur.models.layers import Kernels, Params
from vitspur.training import compiling
from vitspur.training.steps import example_losses

# On a CPU, larger passes are no faster.
CPU_ACTIVATION_BYTES = 2 << 30
# Of what an accelerator has left: the rest is for the batches in flight and the compiler's workspace.
ACTIVATION_SHARE = 0.6
# Of what JAX hands to the backward pass, XLA stores about this share on a GPU, and recomputes the rest in its fusions.
# `benchmarks/gpu_compile` checks it.
GPU_STORED_SHARE = 0.75
# The weights, their momentum, the accumulated gradient and one pass's gradient.
COPIES_OF_WEIGHTS = 4
# Per device, an evaluation batch has at most these pixels and images.
CPU_EVAL_LIMITS, ACCELERATOR_EVAL_LIMITS = (16 * 224**2, 64), (128 * 224**2, 256)


@dataclasses.dataclass(frozen=True)
class MemoryEstimate:
    """Estimates the bytes that a training step needs on each device."""

    fixed: int
    per_image: int
    on_gpu: bool = False

    def peak(self, micro_batch: int) -> int:
        return self.fixed + micro_batch * self.per_image

    def largest_micro_batch(self, device_bytes: int | None) -> int:
        """Returns the images that a pass can take with room to spare. `device_bytes` is None on a CPU."""
        budget = CPU_ACTIVATION_BYTES if device_bytes is None else ACTIVATION_SHARE * (device_bytes - self.fixed)
        images = max(1, int(budget // self.per_image))
        # cuBLAS would copy every activation to pad its rows to a multiple of 8.
        return _power_of_two_below(images) if self.on_gpu else images


def compute_dtype(precision: str, device: Any = None) -> str:
    """Returns what `precision` means on a device, by default this host's first."""
    if precision != "auto":
        return precision
    return "bfloat16" if has_bfloat16(device or jax.local_devices()[0]) else "float32"


def has_bfloat16(device: Any) -> bool:
    """Tells whether the device multiplies in bfloat16. On a T4 or a V100, XLA would convert to float32 and back."""
    generation = compiling.nvidia_generation(device)
    return device.platform != "cpu" and (generation is None or generation >= compiling.AMPERE)


def describe() -> str:
    spread = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{spread}"


def memory_limit() -> int | None:
    """Returns the bytes of a device, or None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def estimate_memory(network: zoo.Network, image_size: int, mesh: Mesh) -> MemoryEstimate:
    """Counts what the backward pass keeps of each example, without compiling anything."""
    device = mesh.devices.flat[0]
    if device.platform != "gpu":
        return _estimate_memory(network, image_size, compiling.kernels(mesh))
    if not has_bfloat16(device):
        network = network.clone(dtype=jnp.float32)
    counted = _estimate_memory(network, image_size, compiling.kernels(mesh))
    return MemoryEstimate(counted.fixed, int(GPU_STORED_SHARE * counted.per_image), on_gpu=True)


@functools.cache  # A study asks once for each seed.
def _estimate_memory(network: zoo.Network, image_size: int, kernels: Kernels) -> MemoryEstimate:
    params = zoo.param_shapes(network, image_size)

    def kept_bytes(count: int) -> int:
        def backward(params: Params, pixels: jax.Array, batch: dict[str, jax.Array]) -> object:
            batch = batch | {"dropout_key": jax.random.split(jax.random.key(0), count)}
            return jax.vjp(lambda params: example_losses(params, network, pixels, batch, kernels), params)[1]

        pixels = jax.ShapeDtypeStruct((count, image_size, image_size, 3), jnp.float32)
        batch = {"label": jax.ShapeDtypeStruct((count,), jnp.int32), "mask": jax.ShapeDtypeStruct((count,), bool)}
        return _bytes(jax.eval_shape(backward, params, pixels, batch))

    return MemoryEstimate(COPIES_OF_WEIGHTS * _bytes(params), kept_bytes(3) - kept_bytes(2))


def eval_batch_that_fits(image_size: int, mesh: Mesh) -> int:
    """Returns the images per device for passes that keep nothing for a gradient: a power of two."""
    pixels, images = CPU_EVAL_LIMITS if mesh.devices.flat[0].platform == "cpu" else ACCELERATOR_EVAL_LIMITS
    return _power_of_two_below(min(max(pixels // image_size**2, 1), images))


def _power_of_two_below(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _bytes(shapes: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
