"""An estimate of a training step's memory decides how many images a pass takes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from vitspur.devices import compiling, hardware
from vitspur.models import zoo
from vitspur.models.layers import Kernels, Params
from vitspur.training.optimizers import MOMENTS, NOTHING, Frozen, without_gradient
from vitspur.training.steps import example_losses

# On a CPU, larger passes are no faster.
CPU_ACTIVATION_BYTES = 2 << 30
# Of what an accelerator has left: the rest is for the batches in flight and the compiler's workspace.
ACTIVATION_SHARE = 0.6
# Of what JAX hands to the backward pass, XLA stores about this share on a GPU, and recomputes the rest in its fusions.
# `benchmarks/gpu_compile` checks it.
GPU_STORED_SHARE = 0.75
# Beside the optimiser's own: the weights, the accumulated gradient and one pass's gradient.
COPIES_OF_WEIGHTS = 3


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
        return hardware.power_of_two_below(images) if self.on_gpu else images


def estimate_memory(
    network: zoo.Network, image_size: int, mesh: Mesh, optimizer: str = "sgd", frozen: Frozen = NOTHING
) -> MemoryEstimate:
    """Counts what the backward pass keeps of each example, without compiling anything."""
    device = mesh.devices.flat[0]
    if device.platform != "gpu":
        return _estimate_memory(network, image_size, compiling.kernels(mesh), optimizer, frozen)
    if not hardware.has_bfloat16(device):
        network = network.clone(dtype=jnp.float32)
    counted = _estimate_memory(network, image_size, compiling.kernels(mesh), optimizer, frozen)
    return MemoryEstimate(counted.fixed, int(GPU_STORED_SHARE * counted.per_image), on_gpu=True)


@functools.cache  # A study asks once for each seed.
def _estimate_memory(
    network: zoo.Network, image_size: int, kernels: Kernels, optimizer: str, frozen: Frozen
) -> MemoryEstimate:
    params = zoo.param_shapes(network, image_size)

    def kept_bytes(count: int) -> int:
        def backward(params: Params, pixels: jax.Array, batch: dict[str, jax.Array]) -> object:
            batch = batch | {"dropout_key": jax.random.split(jax.random.key(0), count)}

            def losses(params: Params) -> jax.Array:
                return example_losses(without_gradient(params, frozen), network, pixels, batch, kernels)

            return jax.vjp(losses, params)[1]

        pixels = jax.ShapeDtypeStruct((count, image_size, image_size, 3), jnp.float32)
        batch = {"label": jax.ShapeDtypeStruct((count,), jnp.int32), "mask": jax.ShapeDtypeStruct((count,), bool)}
        return _bytes(jax.eval_shape(backward, params, pixels, batch))

    return MemoryEstimate((COPIES_OF_WEIGHTS + MOMENTS[optimizer]) * _bytes(params), kept_bytes(3) - kept_bytes(2))


def _bytes(shapes: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
