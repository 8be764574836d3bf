"""Hides a Waterbirds set's backgrounds, finds slices, repairs by them, and scores both against the hidden truth.

python benchmarks/hidden_attribute.py FOLDER_WITH_METADATA_CSV WORKDIR
"""

import argparse
import collections
import statistics
import subprocess
import sys
from pathlib import Path

from sklearn.metrics import balanced_accuracy_score

from vitspur import files
from vitspur.data import readers
from vitspur.data.formats import tables

# By path: whether the bird is on the other class's background.
Unusual = dict[str, bool]


def vitspur(*flags: str) -> None:
    subprocess.run([sys.executable, "-m", "vitspur", *flags], check=True, stdout=subprocess.DEVNULL)


def cells(path: Path, *columns: str) -> list[dict[str, str]]:
    return [row.cells for row in tables.read_rows(path, columns)]


def hide_backgrounds(folder: Path, table: Path) -> Unusual:
    source = readers.read("waterbirds", str(folder.absolute()))
    rows = [(record.image, source.classes[record.label], record.split) for record in source.records]
    files.write_atomically(table, "".join(map(tables.line, [("path", "label", "split"), *rows])))
    return {str(record.image): record.attribute != record.label for record in source.records}


def print_slices(run: Path, unusual: Unusual) -> None:
    rows = [row for row in cells(run / "slices.csv", "id", "label", "attribute", "split") if row["split"] == "test"]
    first = {one["class"]: one for one in reversed(files.read_json(run / "results.json")["slices"]["found"])}
    print("| Class | Balanced accuracy | Accuracy in the slice, in the rest | Share of training |\n|---|---|---|---|")
    for name in sorted({row["label"] for row in rows}):
        if not (one := first.get(name)):
            print(f"| {name} | no slice | | |")
            continue
        pairs = [(unusual[row["id"]], row["attribute"] == "slice") for row in rows if row["label"] == name]
        agreement = balanced_accuracy_score(*zip(*pairs, strict=True))
        inside, rest = (one["test"][side]["accuracy"] for side in ("slice", "rest"))
        print(f"| {name} | {agreement:.1%} | {inside:.1%}, {rest:.1%} | {one['share_of_training']:.1%} |")


def print_heads(run: Path, unusual: Unusual) -> None:
    chosen = files.read_json(run / "results.json")["refitted_head"]
    print("| Head | True worst group on test |\n|---|---|")
    for name, folder in {"trained": run / "predictions", **{p.name: p for p in sorted(run.glob("refit/*"))}}.items():
        right = collections.defaultdict(list)
        for row in cells(folder / "test.csv", "id", "label", "prediction"):
            right[row["label"], unusual[row["id"]]].append(row["label"] == row["prediction"])
        print(f"| {name}{' (best)' * (name == chosen)} | {min(map(statistics.fmean, right.values())):.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("workdir", type=Path)
    args = parser.parse_args()
    table, run = args.workdir / "images.csv", args.workdir / "run"
    unusual = hide_backgrounds(args.source, table)

    given = f"--config.data.source={table}", "--config.train.frozen=True", "--config.eval.analyses="
    vitspur("train", "--config=own_data", f"--workdir={run}", *given)
    vitspur("eval", f"--workdir={run}", "--config.refit.method=best", f"--config.refit.groups={run / 'slices.csv'}")
    print_slices(run, unusual)
    print()
    print_heads(run, unusual)


if __name__ == "__main__":
    main()
