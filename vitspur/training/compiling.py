"""How the steps are compiled."""

from collections.abc import Callable
from typing import Any

import jax

from vitspur import files

# About a tenth off a ViT-B step. XLA maps a step's scratch memory afresh on each call, so less of it is faster.
CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}


def jit(function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
    return jax.jit(function, compiler_options=CPU_OPTIONS if jax.default_backend() == "cpu" else None, **options)


def use_persistent_cache() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
