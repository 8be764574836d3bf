"""A `jax.export` artifact holds the network and its weights as one program, which needs only JAX to run."""

from pathlib import Path

import jax
import jax.numpy as jnp

from vitspur.weights.pretrained import Pretrained


def write(model: Pretrained, path: Path) -> list[str]:
    """Writes a program for any number of normalised float32 NHWC images. Returns what its user must know."""
    (batch,) = jax.export.symbolic_shape("batch")
    pixels = jax.ShapeDtypeStruct((batch, model.image_size, model.image_size, 3), jnp.float32)
    logits = jax.jit(lambda pixels: model.network.run(model.params, pixels))
    path.write_bytes(jax.export.export(logits, platforms=("cpu", "cuda", "tpu"))(pixels).serialize())
    return [f"It was made with JAX {jax.__version__}; an older JAX may not open it."]
