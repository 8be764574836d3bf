"""Times a default audit with empty caches, beside one pass of its model and one of DINOv2-S over the same images.

python benchmarks/audit_time.py WORK/birds [--times=1]

The folder is a trial's, from real_shortcuts.py. `--times` audits that many crops of each image instead; the pass is
then timed on the originals, and multiplied. The weights must have been downloaded.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from vitspur import opening
from vitspur.annotators.tokens import PatchReader
from vitspur.classifiers.options import ModelOptions
from vitspur.classifiers.outside import Execution
from vitspur.data import image_sets
from vitspur.data.records import Record
from vitspur.devices import compiling
from vitspur.progress import silent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", type=Path)
    parser.add_argument("--times", type=int, default=1)
    args = parser.parse_args()
    rows = list(csv.DictReader((args.trial / "data.csv").read_text().splitlines()))
    model = args.trial / "model/net.onnx"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = cropped(rows, args.times, folder) if args.times > 1 else args.trial / "data.csv"
        command = ["audit", f"--data={table}", f"--model={model}", f"--workdir={folder / 'audit'}"]
        start = time.perf_counter()
        empty_cache = os.environ | {"VITSPUR_CACHE": str(folder / "cache")}
        subprocess.run([sys.executable, "-m", "vitspur", *command], env=empty_cache, check=True)
        audit = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    of_model, of_dino = (args.times * seconds for seconds in one_pass(rows, model))
    print(
        f"{args.times * len(rows):,} images: the audit took {audit:.0f} s and {gigabytes:.1f} GB. One pass takes "
        f"{of_model:.0f} s for the model and {of_dino:.0f} s for DINOv2-S. Ratio: {audit / (of_model + of_dino):.2f}."
    )


def one_pass(rows: list[dict[str, str]], model: Path) -> tuple[float, float]:
    """Leaves out loading and compiling, which the audit's time includes."""
    compiling.run_cpu_steps_inline()
    records = [Record(row["path"], Path(row["path"]), 0, 0, "test") for row in rows]
    images = image_sets.checked(records, "images", silent)
    classifier = opening.open_model(str(model), ModelOptions(), Execution(), offline=True)
    reader = PatchReader("", silent)
    classifier.logits(images.subset(range(8)))
    list(reader.stream(images.subset(range(8))))
    start = time.perf_counter()
    classifier.logits(images)
    middle = time.perf_counter()
    list(reader.stream(images))
    return middle - start, time.perf_counter() - middle


def cropped(rows: list[dict[str, str]], times: int, folder: Path) -> Path:
    with (folder / "data.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label"])
        for number, row in enumerate(rows):
            image = Image.open(row["path"])
            for turn in range(times):
                image.crop((2 * turn, turn, image.width, image.height)).save(folder / f"{number}_{turn}.jpg")
                table.writerow([f"{number}_{turn}.jpg", row["label"]])
    return folder / "data.csv"


if __name__ == "__main__":
    main()
