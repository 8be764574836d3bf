"""On a CPU, inference is faster as a stream of a few images for each core than as one batch for all the cores.

A stream's activations stay in its core's cache, and no core waits for another between two operations.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from vitspur import threads
from vitspur.models.layers import Kernels

PIXELS_AT_A_TIME = 4 * 224**2


def in_streams(step: Callable[..., Any], kernels: Kernels) -> Callable[..., Any]:
    """Returns a jitted function of weights and images that divides its batch, if the only device is a CPU."""

    def streamed(params: Any, images: Any, *more: Any, **options: Any) -> Any:
        size = part_size(images, kernels)
        if size is None:
            return step(params, images, *more, **options)
        return joined(map_parts(lambda part: step(params, part, *more, **options), images, size))

    return streamed


def part_size(images: Any, kernels: Kernels) -> int | None:
    """Returns how many of a batch's images a stream takes at a time, or None if the batch is to stay whole."""
    if kernels != "cpu" or jax.device_count() > 1 or images.ndim < 4:
        return None
    fitting = max(1, PIXELS_AT_A_TIME // (images.shape[1] * images.shape[2]))
    # A power of two, so that it divides the usual batches and one program serves them all.
    size = 2 ** (fitting.bit_length() - 1)
    return size if size < len(images) else None


def map_parts(function: Callable[[Any], Any], batch: Any, size: int) -> list[Any]:
    """Returns the function's result for every `size` rows of a batch, which is an array or a tree of them."""
    batch = jax.device_get(batch)
    starts = range(0, len(jax.tree.leaves(batch)[0]), size)

    def of_part(start: int) -> Any:
        return jax.device_get(function(jax.tree.map(lambda rows: rows[start : start + size], batch)))

    with ThreadPoolExecutor(min(threads.CORES, len(starts))) as pool:
        return list(pool.map(of_part, starts))


def joined(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
