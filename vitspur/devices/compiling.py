"""Each kind of device has its own compiler options and kernels."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh

from vitspur.devices import streams
from vitspur.models.layers import Kernels

# Less scratch memory and wider vectors: some percent off a ViT-B step.
CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}
GPU_OPTIONS = {
    # cuBLAS instead: trying out Triton's kernels for true float32 matmuls takes many minutes.
    "xla_gpu_enable_triton_gemm": False,
    # Merging the query's, key's and value's matmuls takes copies of the activations, to split and to join them.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # One all-reduce for the whole gradient.
    "xla_gpu_all_reduce_combine_threshold_bytes": 1 << 30,
}
AMPERE = 8  # The first of NVIDIA's generations with bfloat16 units, and with cuDNN's fused attention.
# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def jit(function: Callable[..., Any], mesh: Mesh | None = None, **options: Any) -> jax.stages.Wrapped:
    """Compiles for the devices of `mesh`, else for the default ones."""
    backend = jax.default_backend() if mesh is None else mesh.devices.flat[0].platform
    by_backend: dict[str, dict[str, Any]] = {"cpu": CPU_OPTIONS, "gpu": GPU_OPTIONS}
    return jax.jit(function, compiler_options=by_backend.get(backend), **options)


def kernels(mesh: Mesh) -> Kernels:
    if os.environ.get("VITSPUR_PLAIN_KERNELS") == "1":
        return "plain"
    device = mesh.devices.flat[0]
    if device.platform == "cpu":
        return "cpu"
    return "cudnn" if (nvidia_generation(device) or 0) >= AMPERE else "plain"


def nvidia_generation(device: Any) -> int | None:
    """Returns the major compute capability, or None for another maker's device. An AMD card has a name there."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdecimal() else None


def inference_kernels(mesh: Mesh) -> Kernels:
    """Leaves out cuDNN's attention, which takes no mask: masked passes and their baseline must round alike."""
    chosen = kernels(mesh)
    return "tensor_cores" if chosen == "cudnn" else chosen


def inference(function: Callable[..., Any], mesh: Mesh | None = None, **options: Any) -> Callable[..., Any]:
    """Compiles a pass that takes weights, images and `kernels`, for `mesh` or else for this host's first device."""
    mesh = Mesh(np.array(jax.local_devices()[:1]), ("data",)) if mesh is None else mesh
    chosen = inference_kernels(mesh)
    named = functools.update_wrapper(functools.partial(function, kernels=chosen), function)  # for profiles and logs
    return streams.in_streams(jit(named, **options), chosen)


def use_persistent_cache() -> None:
    from vitspur import files  # Not above: the steps need no more than JAX, Flax and optax.

    if jax.process_count() > 1:
        # Only host 0 writes the cache. If it reads a program that the others compile, CPU hosts hang (JAX 0.12.1), and
        # GPU hosts wait for its share of the autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    elif not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))


def run_cpu_steps_inline() -> None:
    """Runs CPU steps on the caller's thread. It has effect only before JAX first touches a device."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def keep_cpu_scratch_memory() -> None:
    """Stops glibc from handing a step's scratch memory back to the kernel after every step.

    Faulting it in again takes 7 to 20% of a one-pass step. Only the main thread's heap can
    keep a block that large, hence `run_cpu_steps_inline`. Peak memory can grow by the block's size.
    """
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
