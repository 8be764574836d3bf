"""Times `vitspur prepare` on 10,000 and on 100,000 small images, with and without the search for copies. Linux only.

python benchmarks/prepare_scaling.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from rounds import ROUNDS

SIZE = 32


def write_table(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(0)
    lines = ["path,label,attribute"]
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (SIZE, SIZE, 3), np.uint8)).save(folder / f"{number}.jpg")
        lines.append(f"{number}.jpg,{number % 2},{number // 2 % 2}")
    (folder / "data.csv").write_text("\n".join(lines))
    return folder / "data.csv"


def prepare(table: Path, cache: str = "cache", *flags: str) -> tuple[float, float]:
    """Returns the seconds, and the peak gigabytes."""
    command = [sys.executable, "-m", "vitspur", "prepare", "--config=own_data", f"--config.data.source={table}", *flags]
    started = time.perf_counter()
    env = os.environ | {"VITSPUR_CACHE": str(table.with_name(cache))}
    _, status, usage = os.wait4(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("vitspur prepare failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    print("| Images | First time, s | Peak memory, GB | From the cache, s | First time without copies, s |")
    print("|---|---|---|---|---|")
    for count in (100, 10_000, 100_000):  # The first is nearly all start-up.
        with tempfile.TemporaryDirectory() as folder:
            table = write_table(Path(folder), count)
            seconds, memory = prepare(table)
            again = statistics.median(prepare(table)[0] for _ in range(ROUNDS))
            plain, _ = prepare(table, "other cache", "--config.data.join_copies=False")
        print(f"| {count:,} | {seconds:.1f} | {memory:.2f} | {again:.1f} | {plain:.1f} |", flush=True)


if __name__ == "__main__":
    main()
