"""`cost.json` has the seconds of training and of each refit, apart from the results, which repeat exactly."""

from collections.abc import Mapping
from typing import Any

from vitspur import files
from vitspur.results import formats
from vitspur.results.history import History, curve
from vitspur.results.run_folder import RunFolder


def of_steps(history: History, batch_size: int) -> float:
    return sum(batch_size / speed for speed in curve(history, "speed/images_per_second").values())


def read(folder: RunFolder) -> dict[str, Any]:
    if not folder.cost.exists():
        return {"training": None, "refit": {}}
    return formats.read_run_file(folder.cost, "refit")


def write(folder: RunFolder, training: float, refits: Mapping[str, float]) -> None:
    seconds = {"training": training, "refit": read(folder)["refit"] | dict(refits)}
    files.write_json(folder.cost, {"format_version": formats.RUN_VERSION, **seconds})
