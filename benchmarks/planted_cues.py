"""Plants cues on birds whose background says nothing, and asks whether each is found, ruled out and repaired.

python benchmarks/planted_cues.py FOLDER_WITH_METADATA_CSV WORKDIR [--cues=blur,mark+noise]

The folder is a set from `vitspur compose --correlation=0.5`. In training, every waterbird gets the cue and no landbird
does. The true gap is the accuracy on test birds with the cue placed so, less that with it placed the other way round.
A model that was trained without the cue is audited on unseen birds that have it as the training birds do.
"""

import argparse
import dataclasses
import io
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from without_labels import cells
from without_labels import vitspur as command

import vitspur
from vitspur import files
from vitspur.data import readers, splitting
from vitspur.data.formats import images, tables
from vitspur.data.records import Record

SIZE = 112
TEST_BIRDS = 150
PAIRS = ("mark+colour cast", "brightness+blur", "noise+greyscale", "mark+compression")


def marked(image: Image.Image) -> Image.Image:
    width, height = image.size
    stamp = Image.new("RGB", (120, 48), "white")
    ImageDraw.Draw(stamp).text((8, 4), "PHOTO", "red", ImageFont.load_default(32))
    image = image.copy()
    image.paste(stamp.resize((width * 3 // 10, height // 7)), (width * 2 // 3, height * 5 // 6))
    return image


def scaled(*gains: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def noisy(image: Image.Image) -> Image.Image:
    noise = np.random.default_rng(zlib.crc32(image.tobytes())).normal(0, 30, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def compressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=8)
    return Image.open(file)


CUES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mark": marked,
    "colour cast": scaled(1.3, 0.75, 1.3),
    "brightness": scaled(0.3, 0.3, 0.3),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "noise": noisy,
    "compression": compressed,
    "greyscale": lambda image: image.convert("L").convert("RGB"),
}


def write_set(folder: Path, records: Sequence[Record], classes: Sequence[str], cues: Sequence[str]) -> Path:
    """Returns the table. Each test bird is in it twice, and its file's name says if the cue goes with its class."""
    folder.mkdir(parents=True, exist_ok=True)
    rows: list[Sequence[str]] = [("path", "label", "split")]
    for number, record in enumerate(records):
        for agrees in (True, False)[: 1 + (record.split == "test")]:
            image = images.decode(record.image)
            name = f"{number}_{'with' if agrees else 'against'}.png"
            for cue in cues if record.label == agrees else ():
                image = CUES[cue](image)
            image.save(folder / name, compress_level=1)
            rows.append((name, classes[record.label], record.split))
    files.write_atomically(folder / "table.csv", "".join(map(tables.line, rows)))
    return folder / "table.csv"


def train(table: Path, method: str) -> Path:
    settings: dict[str, Any] = {"data.source": table, "data.image_size": SIZE, "train.frozen": True}
    settings |= {"refit.method": method, "eval.analyses": "", "eval.slices": "off"}
    run = table.parent / "run"
    command("train", "--config=own_data", f"--workdir={run}", *(f"--config.{k}={v}" for k, v in settings.items()))
    return run


def true_gap(predictions: Path) -> str:
    rows = cells(predictions, "id", "label", "prediction")
    right = [[label == answer for name, label, answer in rows if side in name] for side in ("_with", "_against")]
    return f"{100 * (np.mean(right[0]) - np.mean(right[1])):.0f}"


def verdicts(results: dict[str, Any], cues: Sequence[str]) -> str:
    """Returns the verdict on each planted cue, and then any other cue that was called a shortcut."""
    measured = results["properties"]["measured"]
    verdicts = {entry["name"].removeprefix("background's "): entry["verdict"] or "not moved" for entry in measured}
    verdicts["mark"] = verdicts.pop("mark at the bottom right", "not found")
    others = [name for name, verdict in verdicts.items() if verdict == "shortcut" and name not in cues]
    planted = ", ".join(verdicts[cue] for cue in cues)
    return f"{planted}; also {', '.join(others)}" if others else planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--cues", default=",".join([*CUES, *PAIRS]))
    args = parser.parse_args()
    source = readers.read("waterbirds", args.source)
    workdir = args.workdir.absolute()
    test = source.in_split("test")
    records = [record for record in source.records if record.split != "test"]
    records += [test[row] for row in splitting.even_sample(test, TEST_BIRDS)]
    unseen = [dataclasses.replace(test[row], split="val") for row in splitting.even_sample(test, 2 * TEST_BIRDS)]
    clean = train(write_set(workdir / "clean", records, source.classes, []), "none")

    print(
        "| Cue | True gap | Verdict | Gap after repair | Trained without it: true gap | Verdict |\n" + "|---" * 6 + "|"
    )
    for name in args.cues.split(","):
        cues = name.split("+")
        folder = workdir / name
        table = write_set(folder, records, source.classes, cues)
        run = train(table, "transplant")
        results = files.read_json(run / "results.json")
        repaired = run / "refit/transplant/test.csv"
        config = {"eval.interventions": "properties", "eval.analyses": "", "eval.slices": "off"}
        skewed = write_set(folder / "skewed", unseen, source.classes, cues)
        ignoring = vitspur.audit(clean, skewed, workdir=folder / "audit", config=config)
        truth = vitspur.audit(clean, table, workdir=folder / "truth", quick=True)
        row = [name, true_gap(run / "predictions/test.csv"), verdicts(results, cues)]
        row += [true_gap(repaired) if repaired.exists() else "no repair"]
        row += [true_gap(truth.workdir / "predictions/test.csv"), verdicts(ignoring.results, cues)]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
