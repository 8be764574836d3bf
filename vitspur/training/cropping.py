"""Devices that hold all the training images crop them too, so that the host sends a few numbers for each."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vitspur.devices import sharding


class Stack(NamedTuple):
    """Holds images one below the other, as lines of bytes. Spare lines follow, so that no window runs off the end."""

    lines: np.ndarray
    starts: np.ndarray  # the first line of each image
    shapes: np.ndarray  # heights and widths


def stack_bytes(heights: float, widest: int) -> float:
    return 3 * heights * widest


def stacked(copies: list[np.ndarray]) -> Stack:
    """Empties `copies`, so that the host holds the pixels only once."""
    shapes = np.array([copy.shape[:2] for copy in copies])
    starts = np.cumsum(shapes[:, 0]) - shapes[:, 0]
    lines = np.zeros((shapes[:, 0].sum() + shapes[:, 0].max(), 3 * shapes[:, 1].max()), np.uint8)
    for start, (height, width) in zip(starts[::-1], shapes[::-1], strict=True):
        lines[start : start + height, : 3 * width] = copies.pop().reshape(height, -1)
    return Stack(lines, starts, shapes)


def make_crop(stack: Stack, size: int, layout: sharding.BatchLayout) -> Callable[[jax.Array], jax.Array]:
    """Puts the stack on every device. Returns the function from a batch's boxes in the stack to its uint8 images."""
    lines = jax.make_array_from_callback(stack.lines.shape, sharding.replicated(layout.mesh), stack.lines.__getitem__)
    crop_one = functools.partial(crop, tallest=int(stack.shapes[:, 0].max()), size=size)

    @functools.partial(jax.jit, out_shardings=layout.train_sharding)
    def crop_batch(lines: jax.Array, boxes: jax.Array) -> jax.Array:
        # A pass at a time, which bounds the memory for the windows.
        return jax.lax.map(jax.vmap(lambda box: crop_one(lines, box)), boxes)

    return functools.partial(crop_batch, lines)


def crop(lines: jax.Array, box: jax.Array, tallest: int, size: int) -> jax.Array:
    """Resizes one box by two products. bfloat16 holds each level of a pixel exactly."""
    left, top, right, bottom = box
    window = jax.lax.dynamic_slice_in_dim(lines, top, tallest).astype(jnp.bfloat16)
    product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    down = _weights(0, bottom - top, tallest, size)
    across = _weights(left, right, lines.shape[1] // 3, size)
    rows = product("yh,hb->yb", down, window).astype(jnp.bfloat16).reshape(size, -1, 3)
    return product("xw,ywc->yxc", across, rows).round().clip(0, 255).astype(jnp.uint8)


def _weights(start: jax.Array | int, end: jax.Array, inputs: int, size: int) -> jax.Array:
    """Returns Pillow's bilinear filter: a triangle, widened when it shrinks, and cut off at the edges of the box."""
    scale = (end - start) / size
    centres = jnp.arange(inputs) + 0.5
    distances = jnp.abs(centres - start - scale * (jnp.arange(size)[:, None] + 0.5)) / jnp.maximum(scale, 1)
    weights = jnp.where((start < centres) & (centres < end), jnp.maximum(1 - distances, 0), 0)
    return (weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-6)).astype(jnp.bfloat16)
