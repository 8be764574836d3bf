"""Results go to standard output. Progress, notes and warnings go to standard error."""

import contextlib
import datetime
import functools
import io
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import rich.box
import rich.console
import rich.progress
import rich.table
from rich.text import Text

from vitspur import cache
from vitspur.display.tables import Table
from vitspur.progress import Advance

SECONDS_BETWEEN_LINES = 10


class Terminal(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._shows_progress = True
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # For a name that the terminal's encoding lacks.
        # With markup off, brackets and colons in a user's names stay as they are.
        self._out, self._err = (
            rich.console.Console(
                file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else 500
            )
            for file in (sys.stdout, sys.stderr)
        )
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}"),
            rich.progress.BarColumn(bar_width=None),
            rich.progress.TextColumn("{task.fields[status]}", table_column=rich.table.Column(no_wrap=True)),
            console=self._err,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,  # A step on a CPU can take minutes.
            disable=not sys.stderr.isatty(),
        )

    @contextlib.contextmanager
    def showing_the_log(self) -> Iterator[None]:
        """Shows vitspur's own log and quiets the libraries'. Enter before they are imported."""
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA's errors stay: they say why CUDA did not start.
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        os.environ.setdefault("EPATH_USE_TF", "0")
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        # Orbax logs a failure that it also raises, and then drops every other pending write with a traceback.
        for name in ("absl", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        sys.unraisablehook = _unless_a_dropped_write
        logger = logging.getLogger("vitspur")
        logger.setLevel(logging.INFO)
        logger.handlers = [self]
        logger.propagate = False
        show_warning = warnings.showwarning
        warnings.showwarning = functools.partial(_mending, warnings.showwarning)
        try:
            yield
        finally:
            warnings.showwarning = show_warning
            logger.handlers = []
            logger.propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        prefix, style = {logging.WARNING: ("Warning: ", "yellow"), logging.ERROR: ("Error: ", "red")}.get(
            record.levelno, ("", "")
        )
        self._err.print(Text.assemble((prefix, style), record.getMessage()), soft_wrap=True)

    def keep_to_errors(self) -> None:
        self._out.quiet = True
        self._bars.disable = True
        self._shows_progress = False
        self.setLevel(logging.ERROR)

    def say(self, text: str = "", style: str = "") -> None:
        self._out.print(text, style=style, soft_wrap=not self._out.is_terminal)

    def show(self, table: Table) -> None:
        grid = rich.table.Table(box=rich.box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for index, heading in enumerate(table.header):
            grid.add_column(heading, justify="right" if index else "left", overflow="fold")
        for rows in (table.rows, table.summary):
            for row in rows:
                grid.add_row(*row)
            grid.add_section()
        self.say()
        self.say(table.title, style="bold")
        self._out.print(grid)
        for note in table.notes:
            self.say(note, style="dim")

    @contextlib.contextmanager
    def progress(self, title: str, unit: str, done: int, total: int) -> Iterator[Advance]:
        """Shows a bar on a terminal, else a line now and then."""
        bars = self._bars
        identity = bars.add_task(title, completed=done, total=total, status=f"{done:,}/{total:,} {unit}")
        task = bars.tasks[-1]
        last_line = time.monotonic()
        last_status = 0.0
        printed = False

        def advance(amount: int, note: str = "") -> None:
            nonlocal last_line, last_status, printed
            bars.advance(identity, amount)
            if not task.finished and time.monotonic() - last_status < 0.1:  # Working out the speed is slow.
                return
            last_status = time.monotonic()
            status = _status(task, unit, note)
            bars.update(identity, status=status)
            ending = task.finished and (printed or note)
            due = ending or time.monotonic() - last_line > SECONDS_BETWEEN_LINES
            if due and bars.disable and self._shows_progress:
                self._err.print(f"{title}: {status}", soft_wrap=True)
                last_line = time.monotonic()
                printed = True

        bars.start()
        try:
            yield advance
        finally:
            bars.remove_task(identity)
            if not bars.tasks:
                bars.stop()


def _mending(show: Callable[..., None], message: Warning | str, *where: Any, **more: Any) -> None:
    """Drops the compiled programs that JAX warns of. It would never replace them, and so warn on every start."""
    if not (damaged := re.match("Error reading persistent compilation cache entry for '(.*?)'", str(message))):
        show(message, *where, **more)
        return
    logging.getLogger(__name__).warning(
        "The program %s in the cache is damaged, so it is being made again.", damaged[1]
    )
    for entry in cache.entries("compiled"):
        if entry.name.startswith(f"{damaged[1]}-"):
            cache.remove(entry)


def _unless_a_dropped_write(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _status(task: rich.progress.Task, unit: str, note: str) -> str:
    parts = [f"{task.completed:,.0f}/{task.total:,.0f} {unit}"]
    if note:
        parts.append(note)
    elif task.speed:
        parts.append(f"{task.speed:,.1f} {unit}/s")
    if task.time_remaining:
        parts.append(f"{datetime.timedelta(seconds=task.time_remaining)} left")
    return ", ".join(parts)
