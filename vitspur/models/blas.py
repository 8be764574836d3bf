"""NumPy's BLAS multiplies in place of XLA, on processors where it is faster. Such a program runs on one CPU device."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from vitspur import threads

# A thread's share of a product has at least so many multiplications. With fewer, handing it over costs too much.
LEAST_WORK = 1 << 24

_lock = threading.Lock()
_streams = 0  # programs that run side by side, within `shared_by`


@contextlib.contextmanager
def shared_by(streams: int) -> Iterator[None]:
    """Shares the cores among so many programs, and keeps BLAS from starting threads of its own.

    Those would spin once they are done, on the cores that XLA needs next.
    """
    global _streams
    with _lock, _libraries().limit(limits=1):
        _streams = streams
        try:
            yield
        finally:
            _streams = 0


def suits(left: jax.Array, right: jax.Array) -> bool:
    return left.dtype == right.dtype == np.float32 and left.size * right.shape[-1] >= LEAST_WORK


@jax.custom_vjp
def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """Multiplies two matrices, or two stacks of them."""
    return _product(left, right)


def _backward(factors: tuple[jax.Array, jax.Array], change: jax.Array) -> tuple[jax.Array, jax.Array]:
    left, right = factors
    return _product(change, right, transposed=(False, True)), _product(left, change, transposed=(True, False))


matmul.defvjp(lambda left, right: (_product(left, right), (left, right)), _backward)


def _product(left: jax.Array, right: jax.Array, transposed: tuple[bool, bool] = (False, False)) -> jax.Array:
    shape = (*left.shape[:-2], left.shape[transposed[0] - 2], right.shape[-1 - transposed[1]])
    call = buffer_callback(_CALLBACKS[transposed], jax.ShapeDtypeStruct(shape, left.dtype))
    return jax.numpy.asarray(call(left, right))


def _multiply(transposed: tuple[bool, ...], _: Any, *buffers: Any) -> None:
    out, *factors = map(np.asarray, buffers)
    left, right = (one.swapaxes(-1, -2) if flag else one for one, flag in zip(factors, transposed, strict=True))
    if out.ndim == 2 and out.shape[1] > out.shape[0]:  # Every thread packs the factor that is not divided.
        out, left, right = out.T, right.T, left.T
    count = max(1, min(threads.CORES // (_streams or 1), out.size * left.shape[-1] // LEAST_WORK))
    shares = [slice(len(out) * index // count, len(out) * (index + 1) // count) for index in range(count)]

    def multiply(rows: slice) -> None:
        np.matmul(left[rows], right[rows] if right.ndim > 2 else right, out=out[rows])

    with contextlib.nullcontext() if _streams else _libraries().limit(limits=1):
        others = _POOL.map(multiply, shares[1:])
        multiply(shares[0])
        list(others)


_POOL = ThreadPoolExecutor(threads.CORES)
_CALLBACKS = {flags: functools.partial(_multiply, flags) for flags in itertools.product((False, True), repeat=2)}


@functools.cache
def _libraries() -> Any:
    import threadpoolctl  # Not above: on an accelerator, the models need no more than JAX and Flax.

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
