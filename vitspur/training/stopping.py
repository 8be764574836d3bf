"""SIGTERM and Ctrl-C become a stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from vitspur.devices import hosts
from vitspur.errors import StoppedError

SAVED = "Stopped by {signal} and saved at step {step:,}. Run the same command to go on."
NOT_SAVED = "Stopped by {signal}. Run the same command to go on from the last finished pass."


class StopRequest:
    def __init__(self, message: str = SAVED) -> None:
        self._message = message
        self.number = 0  # of the signal that this host has had
        self.step = 0  # that training has reached, for the passes that check on its behalf

    def check(self, step: int) -> None:
        """Raises on all hosts if any has had a signal. Call it where the state of `step` is, or will be, saved."""
        if number := hosts.largest(self.number):
            raise StoppedError(self._message.format(signal=signal.Signals(number).name, step=step), number)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        # Python lets only its main thread have signals, and `vitspur.train` may be called from another.
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        self.number = number
