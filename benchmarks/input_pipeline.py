"""Training batches at 384 px from 500 x 375 JPEGs: images per second per core, and memory by epoch.

    python benchmarks/input_pipeline.py

The images are cuts of scikit-learn's two sample photographs. They pass through the TFDS store, as a run's do.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from vitspur.configs.common import vit_recipe

from vitspur.data import pipeline
from vitspur.data import preparation as data
from vitspur.progress import silent

IMAGES, EPOCHS, BATCH, SIZE = 2048, 10, 128, 384


def write_photographs(folder: Path) -> None:
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    lines = ["path,label,split"]
    for number in range(IMAGES):
        top, left = rng.integers(50), rng.integers(140)
        cut = photographs[number % 2][top : top + 375, left : left + 500]
        Image.fromarray(cut).save(folder / f"{number}.jpg", quality=90)
        lines.append(f"{number}.jpg,{number % 2},train")
    (folder / "images.csv").write_text("\n".join(lines))


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VITSPUR_CACHE"] = folder
        write_photographs(Path(folder))
        config = vit_recipe("vit_b16", "table")
        config.data.source, config.eval.splits, config.train.eval_every = f"{folder}/images.csv", (), 0
        config.data.val_share = config.data.test_share = 0.0
        examples = data.prepare(config, silent).examples("train")

        cores = len(os.sched_getaffinity(0))
        print(f"{cores} cores.\n\n| Crop | Images/s per core | MB after each of {EPOCHS} epochs |\n|---|---|---|")
        for name, crop in {"ViT's": True, "none": False}.items():
            memory, started = [], time.perf_counter()
            stream = pipeline.train_batches(examples, size=SIZE, batch_size=BATCH, crop=crop, seed=0, first_step=0)
            with stream as batches:
                for _ in range(EPOCHS):
                    for _ in range(IMAGES // BATCH):
                        next(batches)
                    memory.append(f"{resident_megabytes():.0f}")
            rate = EPOCHS * IMAGES / (time.perf_counter() - started) / cores
            print(f"| {name} | {rate:.0f} | {', '.join(memory)} |", flush=True)


if __name__ == "__main__":
    main()
