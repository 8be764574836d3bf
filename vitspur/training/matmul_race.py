"""XLA's matmul is as fast as BLAS's on some processors, and far slower on others. A short race tells which this is."""

import contextlib
import functools
import hashlib
import math
import os
import platform
import timeit
from pathlib import Path

import jax
import numpy as np

from vitspur import threads
from vitspur.errors import InputError
from vitspur.models.layers import Kernels, matmul

SETTING = "VITSPUR_CPU_MATMUL"
# XLA cannot fuse the work around a call to BLAS, which costs a convolutional network a tenth.
LEAST_LEAD = 1.2
ROUNDS = 4


def blas_is_taken() -> bool:
    wish = os.environ.get(SETTING) or "auto"
    if wish not in ("auto", "xla", "blas"):
        raise InputError(f"{SETTING} is {wish!r}, but must be auto, xla or blas.")
    return wish == "blas" or (wish == "auto" and _remembered_lead() >= LEAST_LEAD)


def lead_of_blas() -> float:
    """Returns how many times as fast BLAS is, on the two products of a ViT-B's MLP for four images."""
    rows, up, down = (jax.device_put(np.ones(shape, np.float32)) for shape in ((788, 768), (768, 3072), (3072, 768)))

    @functools.partial(jax.jit, static_argnums=0)
    def mlp(kernels: Kernels, rows: jax.Array, up: jax.Array, down: jax.Array) -> jax.Array:
        return matmul(jax.nn.relu(matmul(rows, up, kernels)), down, kernels)

    best = {"cpu": math.inf, "blas": math.inf}
    for kernels in [*best] * (1 + ROUNDS):  # The first round compiles.
        seconds = timeit.timeit(lambda: mlp(kernels, rows, up, down).block_until_ready(), number=1)  # noqa: B023
        best[kernels] = min(best[kernels], seconds)
    return best["cpu"] / best["blas"]


def processor() -> str:
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor()


@functools.cache
def _remembered_lead() -> float:
    """Keeps the result beside the compiled programs, so that a resumed run rounds as it did."""
    if not (folder := jax.config.values["jax_compilation_cache_dir"]):
        return lead_of_blas()
    machine = f"{processor()} {threads.CORES} {jax.__version__} {np.__version__}"
    path = Path(folder, f"blas-lead-{hashlib.sha256(machine.encode()).hexdigest()[:32]}")
    with contextlib.suppress(OSError, ValueError):
        return float(path.read_text())
    lead = lead_of_blas()
    with contextlib.suppress(OSError):
        path.write_text(str(lead))
    return lead
