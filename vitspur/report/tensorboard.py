"""TensorBoard's event files. clu's own writer needs TensorFlow."""

from pathlib import Path

from tensorboardX import SummaryWriter

from vitspur.report.history import Entry, History


class Board:
    def __init__(self, folder: Path, history: History) -> None:
        # Written afresh from the checkpoint's history: a killed attempt leaves gaps, and steps that will be run again.
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        # Absolute, as tensorboardX takes what comes before a colon for a storage service.
        self._writer = SummaryWriter(str(folder.absolute()), flush_secs=5)
        for entry in history:
            self.write(entry)

    def write(self, entry: Entry) -> None:
        for tag, value in entry["scalars"].items():
            self._writer.add_scalar(tag, value, entry["step"], walltime=entry["time"])

    def close(self) -> None:
        self._writer.close()
