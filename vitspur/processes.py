"""Worker processes do what the GIL would hold back in threads.

They are not multiprocessing's, which would run the user's script again, and outlive a parent that is killed.
"""

import collections
import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO, Any, TypeVar, cast

import cloudpickle

from vitspur.errors import VitspurError

Item = TypeVar("Item")
Result = TypeVar("Result")

ITEMS_AHEAD = 2  # for each worker


def in_order(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Generator[Result, None, None]:
    """Maps in `count` processes, lazily. Items must be small, since a pipe holds them while a worker is busy."""
    # A worker needs neither the accelerator nor threads of its own.
    env = os.environ | {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command, pipe, pickled = [sys.executable, "-P", "-m", __name__], subprocess.PIPE, cloudpickle.dumps(function)
    workers: list[subprocess.Popen[bytes]] = []
    try:
        with _holding_back_sigterm():
            for _ in range(count):
                workers.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, process_group=0))
        for worker in workers:
            _send(worker, pickled)
        pending = collections.deque[subprocess.Popen[bytes]]()
        for worker, item in zip(itertools.cycle(workers), items):
            _send(worker, item)
            pending.append(worker)
            if len(pending) > ITEMS_AHEAD * count:
                yield _receive(pending.popleft())
        while pending:
            yield _receive(pending.popleft())
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


@contextlib.contextmanager
def _holding_back_sigterm() -> Iterator[None]:
    """A worker inherits the block, and so survives a signal that comes before it can ignore it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _send(worker: subprocess.Popen[bytes], message: object) -> None:
    pipe = cast(IO[bytes], worker.stdin)
    with contextlib.suppress(BrokenPipeError):  # `_receive` reports a worker that has gone.
        pickle.dump(message, pipe)
        pipe.flush()


def _receive(worker: subprocess.Popen[bytes]) -> Any:
    try:
        result, error = pickle.load(cast(IO[bytes], worker.stdout))
    except EOFError:
        raise VitspurError(
            f"A worker process ended with status {worker.wait()}. If memory ran out, run the same command with "
            "--config.data.cropping=threads."
        ) from None
    if error:
        raise error
    return result


def _serve() -> None:
    """Answers until the parent has gone. Slurm signals every process of a job, and the parent decides when to stop."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be taken for an answer.
    with contextlib.suppress(EOFError):
        function = pickle.loads(pickle.load(sys.stdin.buffer))
        while True:
            item = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple[Any, Exception | None] = function(item), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
