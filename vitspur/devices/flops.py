"""A model's arithmetic is counted for one image, whatever kernels a device then uses."""

import jax
import jax.numpy as jnp

from vitspur.models import zoo
from vitspur.models.layers import Params


def per_image(network: zoo.Network, image_size: int, training: bool) -> float:
    """Returns XLA's count, in which a multiply-add is two. Work that a batch shares is left out."""
    params = zoo.param_shapes(network, image_size)

    def forward(params: Params, pixels: jax.Array) -> jax.Array:
        return network.run(params, pixels).sum()

    def count(images: int) -> float:
        cpu = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
        pixels = jax.ShapeDtypeStruct((images, image_size, image_size, 3), jnp.float32, sharding=cpu)
        work = jax.jit(jax.value_and_grad(forward) if training else forward)
        cost = work.lower(params, pixels).cost_analysis()
        assert cost, "the CPU's compiler always counts"
        return float(cost["flops"])

    return count(3) - count(2)
