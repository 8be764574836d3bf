"""Worker processes do what the GIL would hold back in threads.

They are joblib's, since multiprocessing's would run the user's script again.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import cloudpickle
from joblib.externals import loky

from vitspur import threads
from vitspur.errors import VitspurError
from vitspur.threads import Item, Result

# A worker needs neither the accelerator nor threads of its own.
ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
# Slurm and the terminal signal every process of a job. The parent decides when to stop.
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}

_function: Callable[[Any], Any]  # in a worker


def in_order(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Generator[Result, None, None]:
    """Maps in `count` processes, lazily. Each gets the function once, however much it holds."""
    arguments = (cloudpickle.dumps(function), os.getpid())
    pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=arguments, env=ENVIRONMENT)

    def submit(item: Item) -> Future[Result]:
        with _holding_back_signals():
            return pool.submit(_call, item)

    try:
        yield from threads.results_in_order(map(submit, items), count)
    except loky.BrokenProcessPool:
        raise VitspurError(
            "A worker process ended unexpectedly. If memory ran out, run the same command with "
            "--config.data.cropping=threads."
        ) from None
    finally:
        pool.shutdown()


@contextlib.contextmanager
def _holding_back_signals() -> Iterator[None]:
    """A worker that starts meanwhile inherits the block, and keeps it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(pickled_function: bytes, parent: int) -> None:
    global _function
    threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    _function = cloudpickle.loads(pickled_function)


def _exit_after(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _call(item: Any) -> Any:
    return _function(item)
