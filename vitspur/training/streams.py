"""On a CPU, inference is faster as a stream of a few images for each core than as one batch for all the cores.

A stream's activations stay in its core's cache, and no core waits for another between two operations.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from vitspur import threads
from vitspur.models import blas
from vitspur.models.layers import ON_CPU, Kernels

PIXELS_AT_A_TIME = 4 * 224**2


def in_streams(step: Callable[..., Any], kernels: Kernels) -> Callable[..., Any]:
    """Returns a jitted function of weights and images that divides its batch, if the only device is a CPU."""
    if kernels not in ON_CPU or jax.device_count() > 1:
        return step

    def streamed(params: Any, images: Any, *more: Any, **options: Any) -> Any:
        # A power of two, so that it divides the usual batches and one program serves them all.
        count = 2 ** (max(1, PIXELS_AT_A_TIME // (images.shape[1] * images.shape[2])).bit_length() - 1)
        if len(images) <= count:
            return step(params, images, *more, **options)
        parts = np.split(np.asarray(images), range(count, len(images), count))
        streams = min(threads.CORES, len(parts))
        sharing = blas.shared_by(streams) if kernels == "blas" else contextlib.nullcontext()
        with sharing, ThreadPoolExecutor(streams) as pool:
            outputs = list(pool.map(lambda part: jax.device_get(step(params, part, *more, **options)), parts))
        return jax.tree.map(lambda *rows: np.concatenate(rows), *outputs)

    return streamed
