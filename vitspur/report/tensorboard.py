"""This module writes TensorBoard's event files.

clu's writer needs TensorFlow. TensorBoard's EventFileWriter imports it, and tensorboardX
PyTorch, wherever they are installed. TensorBoard's record format alone needs neither.
"""

import contextlib
import io
import time
from collections.abc import Mapping

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from vitspur import buckets
from vitspur.buckets import Location
from vitspur.report.history import Entry, History

SECONDS_BETWEEN_UPLOADS = 30


class Board:
    """A bucket cannot append, so there the whole file is written again now and then."""

    def __init__(self, folder: Location, history: History, kind: str = "vitspur") -> None:
        if not buckets.is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        # Written afresh from the checkpoint's history: a killed attempt leaves steps that will be run again.
        for stale in list(folder.glob(f"events.out.tfevents.*.{kind}")):
            stale.unlink()
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{kind}"
        self._in_memory = io.BytesIO() if buckets.is_remote(folder) else None
        self._uploaded = time.monotonic()
        self._writer = RecordWriter(self._in_memory or self._path.open("wb"))
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))
        for entry in history:
            self.write(entry)

    def write(self, entry: Entry) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in entry["scalars"].items()]
        self._append(Event(wall_time=entry["time"], step=entry["step"], summary=Summary(value=values)))

    def write_picture(self, step: int, tag: str, png: bytes) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        value = Summary.Value(tag=tag, image=Summary.Image(width=width, height=height, encoded_image_string=png))
        self._append(Event(wall_time=time.time(), step=step, summary=Summary(value=[value])))

    def close(self) -> None:
        self._upload()
        self._writer.close()

    def _append(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()
        if time.monotonic() - self._uploaded > SECONDS_BETWEEN_UPLOADS:
            self._upload()

    def _upload(self) -> None:
        if self._in_memory:
            self._path.write_bytes(self._in_memory.getvalue())
        self._uploaded = time.monotonic()


def write_findings(folder: Location, step: int, scalars: dict[str, float], pngs: Mapping[str, bytes]) -> None:
    """Writes the analyses' scalars and figures to an event file of their own, which each evaluation replaces."""
    with contextlib.closing(Board(folder, [Entry(step=step, time=time.time(), scalars=scalars)], "findings")) as board:
        for name, png in pngs.items():
            board.write_picture(step, f"figures/{name}", png)
