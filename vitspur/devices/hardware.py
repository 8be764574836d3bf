"""The precision and the sizes of a pass follow from this machine's devices."""

from typing import Any

import jax
from jax.sharding import Mesh

from vitspur.devices import compiling

# Per device, an evaluation batch has at most these pixels and images.
CPU_EVAL_LIMITS = (16 * 224**2, 64)
ACCELERATOR_EVAL_LIMITS = (128 * 224**2, 256)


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


def eval_batch_that_fits(image_size: int, mesh: Mesh) -> int:
    """Returns the images per device for passes that keep nothing for a gradient: a power of two."""
    pixels, images = CPU_EVAL_LIMITS if mesh.devices.flat[0].platform == "cpu" else ACCELERATOR_EVAL_LIMITS
    return power_of_two_below(min(max(pixels // image_size**2, 1), images))


def power_of_two_below(count: int) -> int:
    return 1 << (count.bit_length() - 1)
