"""Shows which images of a folder count as copies, and how many planted copies are found.

    python benchmarks/near_copies.py OUTPUT FOLDER... [--among=100000]

Look at OUTPUT/<folder>.png: each pair in it should be one picture. `--among` adds generated images, as a haystack.
"""

import argparse
import collections
import random
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from vitspur.data import copies
from vitspur.data.formats.image_index import ImageIndex
from vitspur.data.records import Record


class Change(NamedTuple):
    scale: float
    quality: int  # JPEG's
    resample: Image.Resampling = Image.Resampling.BILINEAR


CHANGES = {
    "quality 90": Change(1, 90),
    "quality 50": Change(1, 50),
    "quality 25": Change(1, 25),
    "a quarter": Change(0.25, 90),
    "half": Change(0.5, 75),
    "0.7, nearest": Change(0.7, 90, Image.Resampling.NEAREST),
    "double": Change(2, 75),
}
PLANTED = 40  # of each change
SIDE = 192


def groups_of(paths: Sequence[Path]) -> dict[Path, str]:
    marked = copies.marked([Record(str(path), path, 0, 0, "train") for path in paths])
    return {path: record.same_as for path, record in zip(paths, marked, strict=True) if record.same_as}


def draw_pairs(groups: Sequence[list[Path]], path: Path) -> None:
    sheet = Image.new("RGB", (8 * SIDE, (len(groups) // 4 + 1) * SIDE))
    for number, group in enumerate(groups):
        for side, member in enumerate((group[0], group[-1])):
            picture = Image.open(member).convert("RGB").resize((SIDE - 4, SIDE - 4))
            sheet.paste(picture, ((number % 4 * 2 + side) * SIDE, number // 4 * SIDE))
    sheet.save(path)


def plant(originals: Sequence[Path], folder: Path) -> dict[Path, tuple[str, Path]]:
    """Returns each copy's change and original."""
    planted = {}
    for number, original in enumerate(random.Random(1).sample(list(originals), PLANTED * len(CHANGES))):
        name, change = list(CHANGES.items())[number % len(CHANGES)]
        image = Image.open(original).convert("RGB")
        size = round(image.width * change.scale), round(image.height * change.scale)
        image.resize(size, change.resample).save(folder / f"copy{number}.jpg", quality=change.quality)
        planted[folder / f"copy{number}.jpg"] = name, original
    return planted


def haystack(count: int, folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((32, 32), Image.Resampling.BICUBIC).save(path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--among", type=int, default=0)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    print(f"| Folder | Images | Groups | {' | '.join(CHANGES)} | Seconds |\n{'|---' * (len(CHANGES) + 4)}|")
    with tempfile.TemporaryDirectory() as scratch:
        others = haystack(args.among, Path(scratch))
        for folder in args.folders:
            originals = ImageIndex(folder).images
            members = collections.defaultdict(list)
            for path, key in groups_of(originals).items():
                members[key].append(path)
            draw_pairs(list(members.values()), args.output / f"{folder.name}.png")

            planted = plant(originals, Path(scratch))
            started = time.perf_counter()
            keys = groups_of([*originals, *planted, *others])
            seconds = time.perf_counter() - started
            recovered = collections.Counter(
                name for copy, (name, original) in planted.items() if keys.get(copy, "") == keys.get(original)
            )
            cells = [folder.name, f"{len(originals):,}", len(members), *(recovered[name] for name in CHANGES)]
            print(f"| {' | '.join(map(str, cells))} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
