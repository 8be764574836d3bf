"""This module writes TensorBoard's event files.

clu's writer needs TensorFlow. TensorBoard's EventFileWriter imports it, and tensorboardX
PyTorch, wherever they are installed. TensorBoard's record format alone needs neither.
"""

import contextlib
import io
import time
from collections.abc import Mapping
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata as hparams
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionStartInfo
from tensorboard.summary.writer.record_writer import RecordWriter

from vitspur import buckets
from vitspur.buckets import Location
from vitspur.errors import without_folders
from vitspur.results.history import Entry, History

SECONDS_BETWEEN_UPLOADS = 30
# These are logged a second time, under tags that sort first. TensorBoard unfolds only its first two sections, and
# its HParams tab starts with the first five tags.
LEADING = {
    "test/average": "1_accuracy/test_average",
    "test/worst_group": "1_accuracy/test_worst_group",
    "val/average": "1_accuracy/val_average",
    "val/worst_group": "1_accuracy/val_worst_group",
    "train/loss": "2_loss/train",
    "val/loss": "2_loss/val",
}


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
        scalars = entry["scalars"] | {LEADING[tag]: value for tag, value in entry["scalars"].items() if tag in LEADING}
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(Event(wall_time=entry["time"], step=entry["step"], summary=Summary(value=values)))

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        """Writes the run's row of the HParams tab, which shows first the settings in which a sweep's runs differ."""
        start = SessionStartInfo(start_time_secs=time.time())
        for key, value in settings.items():
            if isinstance(value, bool):
                start.hparams[key].bool_value = value
            elif isinstance(value, int | float):
                start.hparams[key].number_value = value
            elif isinstance(value, tuple):
                start.hparams[key].string_value = ",".join(map(str, value))
            else:
                start.hparams[key].string_value = without_folders(value)
        about = hparams.create_summary_metadata(HParamsPluginData(session_start_info=start))
        value = Summary.Value(tag=hparams.SESSION_START_INFO_TAG, metadata=about, tensor=hparams.NULL_TENSOR)
        self._append(Event(wall_time=time.time(), summary=Summary(value=[value])))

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


def split_scalars(split: str, result: Mapping[str, Any]) -> dict[str, float]:
    """Returns a split's result under its tags."""
    values = {name: result[name] for name in ("loss", "average", "train_weighted_average", "group_mean", "worst_group")}
    values |= {f"group/{name}": group["accuracy"] for name, group in result["groups"].items()}
    # `train/` belongs to the training steps, which see crops and dropout.
    prefix = "train_set" if split == "train" else split
    return {f"{prefix}/{name}": value for name, value in values.items() if value is not None}
