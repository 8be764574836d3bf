"""`cost.json` has the seconds of training and of each refit, apart from the results, which repeat exactly."""

from collections.abc import Mapping
from typing import Any

from vitspur import files
from vitspur.report.history import History, curve
from vitspur.workdir.folder import FORMAT_VERSION, RunFolder, read_versioned


def of_steps(history: History, batch_size: int) -> float:
    return sum(batch_size / speed for speed in curve(history, "speed/images_per_second").values())


def read(folder: RunFolder) -> dict[str, Any]:
    return read_versioned(folder.cost, "refit") if folder.cost.exists() else {"training": None, "refit": {}}


def write(folder: RunFolder, training: float, refits: Mapping[str, float]) -> None:
    seconds = {"training": training, "refit": read(folder)["refit"] | dict(refits)}
    files.write_json(folder.cost, {"format_version": FORMAT_VERSION, **seconds})
