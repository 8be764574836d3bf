"""Times `score` and refusals of bad input, each in a new process, beside importing NumPy and scipy.stats.

python benchmarks/start_up.py
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from prepare_scaling import write_table
from rounds import ROUNDS, alternating, processor, ratio


def seconds(folder: str, status: int, *arguments: str) -> float:
    started = time.perf_counter()
    env = os.environ | {"VITSPUR_CACHE": f"{folder}/cache"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} ended with status {done.returncode}: {done.stderr}")
    return time.perf_counter() - started


def write_predictions(path: Path, rows: int, classes: int, values: int) -> None:
    rng = np.random.default_rng(0)
    numbers = np.arange(rows)
    labels = numbers % classes
    predictions = np.where(rng.random(rows) < 0.8, labels, rng.integers(classes, size=rows))
    table = np.stack([labels, numbers // classes % values, predictions], axis=1)
    np.savetxt(path, table, "c%d,a%d,c%d", header="label,attribute,prediction", comments="")


def main() -> None:
    own = "train --config=own_data --config.data.source="
    commands = {
        "`score`, 100 rows": (0, "score few.csv"),
        "`score`, 100,000 rows of 200 classes by 100 values": (0, "score many.csv"),
        "`score`, 100,000 rows of 2 classes by 10,000 values": (0, "score values.csv"),
        "refusing an unknown key": (2, "train --config.train.step=1"),
        "refusing a table without labels": (2, f"{own}few.csv"),
        "refusing a missing image": (2, f"{own}missing.csv"),
        "refusing missing weights": (2, f"{own}data.csv --config.model.weights=./none.npz"),
        "refusing an audit's data": (2, "audit --data=few.csv"),
        "refusing an audit's model": (2, "audit --data=data.csv --model=./none.onnx"),
        "refusing a folder that is no run": (2, "eval --workdir=none"),
    }
    print(f"{processor()}, medians of {ROUNDS} rounds.\n")
    print("| Command | Seconds | Of the imports |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "missing.csv").write_text(write_table(Path(folder), 100).read_text() + "\nnone.jpg,0,0")
        for name, sizes in {"few": (100, 2, 2), "many": (100_000, 200, 100), "values": (100_000, 2, 10_000)}.items():
            write_predictions(Path(folder, f"{name}.csv"), *sizes)
        imports, *times = alternating(
            functools.partial(seconds, folder, 0, "-c", "import numpy, scipy.stats"),
            *(
                functools.partial(seconds, folder, code, "-m", "vitspur", *line.split())
                for code, line in commands.values()
            ),
        )
    for name, own_times in zip(commands, times, strict=True):
        print(f"| {name} | {statistics.median(own_times):.2f} | {ratio(own_times, imports)} |")


if __name__ == "__main__":
    main()
