"""Turning SIGTERM and Ctrl-C into a stop at the next safe point."""

import contextlib
import signal
from collections.abc import Iterator

from vitspur.errors import StoppedError
from vitspur.training import hosts

SAVED = "Stopped by {signal} and saved at step {step:,}. Run the same command to go on."
NOT_SAVED = "Stopped by {signal}. Run the same command to go on from the last finished pass."


class StopRequest:
    def __init__(self, message: str = SAVED) -> None:
        self._message = message
        self._signal: signal.Signals | None = None

    def check(self, step: int) -> None:
        """Call where the state of `step` is saved, or will be saved on the way out. A signal to one host stops all."""
        if number := hosts.largest(self._signal or 0):
            raise StoppedError(self._message.format(signal=signal.Signals(number).name, step=step), number)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        previous = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        self._signal = signal.Signals(number)
