"""Hides the attribute, draws validation from the training rows, runs refit.method=best, and scores the true groups.

python benchmarks/without_labels.py DATA WORKDIR [--sets=birds,styles] [--seeds=3] [--no-test]

DATA has birds50/ and styles/. With --no-test the test rows are left out, for work on the method.
"""

import argparse
import collections
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from vitspur import files
from vitspur.data import readers
from vitspur.data.formats import tables

SETS = ("birds", "agreeing", "styles", "composed")


class Row(NamedTuple):
    path: str
    label: str
    split: str
    attribute: str


def vitspur(*flags: str) -> None:
    subprocess.run([sys.executable, "-m", "vitspur", *flags], check=True, stdout=subprocess.DEVNULL)


def cells(path: Path, *columns: str) -> list[list[str]]:
    return [[row.cells[name] for name in columns] for row in tables.read_rows(path, columns)]


def rows_of(name: str, data: Path, workdir: Path) -> list[Row]:
    """Returns the training and test rows. The source's own validation split, which has no shortcut, is left out."""
    if name == "styles":
        listed = cells(data / "styles/table.csv", "path", "label", "split", "style")
        return [Row(str(data / "styles" / path), *rest) for path, *rest in listed]
    folder = data / "birds50/waterbird_complete95_forest2water2"
    if name == "composed":
        folder = workdir / "birds_even/waterbird_complete50_forest2water2"
        if not folder.exists():
            parts = (f"--{part}={data / 'birds50/ingredients'}" for part in ("cub", "masks", "places"))
            vitspur("compose", *parts, f"--output={folder.parent}", "--correlation=0.5")
    source = readers.read("waterbirds", str(folder))
    return [
        Row(str(record.image), source.classes[record.label], record.split, source.attributes[record.attribute])
        for record in source.records
        if record.split == "test"
        or (record.split == "train" and (name != "agreeing" or record.attribute == record.label))
    ]


def true_figures(predictions: Path, rows: list[Row]) -> tuple[float, float]:
    """Returns the worst group's accuracy and the average, in percent."""
    attributes = {row.path: row.attribute for row in rows}
    right = collections.defaultdict(list)
    for path, label, predicted in cells(predictions, "id", "label", "prediction"):
        right[label, attributes[path]].append(100 * (label == predicted))
    return min(map(statistics.fmean, right.values())), statistics.fmean(
        answer for part in right.values() for answer in part
    )


def measure(name: str, rows: list[Row], seed: int, workdir: Path) -> dict[str, Any]:
    has_test = any(row.split == "test" for row in rows)
    run = workdir / f"{name}_{seed}{'' if has_test else '_no_test'}"
    table = run.with_suffix(".csv")
    files.write_atomically(table, "".join(map(tables.line, [Row._fields[:3], *(row[:3] for row in rows)])))
    settings = {"data.source": table, "data.test_share": 0, "train.frozen": True, "refit.method": "best", "seed": seed}
    settings |= {"eval.analyses": "", "eval.slices": "off", "eval.splits": "val,test" if has_test else "val"}
    vitspur("train", "--config=own_data", f"--workdir={run}", *(f"--config.{k}={v}" for k, v in settings.items()))

    results = files.read_json(run / "results.json")
    names = list(dict.fromkeys(cue["name"] for cue in results["cues"]))[:3]
    found = {"verdict": results["verdict"], "names": names, "chosen": results["refitted_head"] or "trained"}
    folders = {"trained": run / "predictions", **{head.name: head for head in sorted(run.glob("refit/*"))}}
    heads = {head: true_figures(folder / "test.csv", rows) for head, folder in folders.items() if has_test}
    return found | {"heads": heads | ({"best": heads[found["chosen"]]} if heads else {})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-test", action="store_true")
    args = parser.parse_args()
    for name in args.sets.split(","):
        rows = rows_of(name, args.data.absolute(), args.workdir.absolute())
        rows = [row for row in rows if row.split != "test" or not args.no_test]
        runs = [measure(name, rows, seed, args.workdir.absolute()) for seed in range(args.seeds)]
        print(f"{name}:")
        for run in runs:
            print(f"  {run['verdict']} ({', '.join(run['names'])}); best takes {run['chosen']}")
        for head in (head for head in runs[0]["heads"] if all(head in run["heads"] for run in runs)):
            worst, average = zip(*(run["heads"][head] for run in runs), strict=True)
            spread = f"{min(worst):.1f} to {max(worst):.1f}"
            print(f"  {head}: worst {statistics.fmean(worst):.1f} ({spread}), average {statistics.fmean(average):.1f}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
