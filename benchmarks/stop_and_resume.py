"""Runs the real `train` command on generated images, stops it with SIGTERM, and lets it finish.

    python benchmarks/stop_and_resume.py

The weights are random, so nothing is downloaded. It fails unless the run resumes where it stopped and learns the task,
which is to tell dark images from light ones.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES = 400
STEPS = 120
EVAL_EVERY = 30
LEAST_ACCURACY = 0.9


def write_images(folder: Path, size: int) -> None:
    rng = np.random.default_rng(0)
    rows = ["path,label,attribute"]
    for number in range(IMAGES):
        label = number % 2
        tint = number // 2 % 2
        pixels = rng.integers(0, 60, (size, size, 3), np.uint8) + np.uint8(150 * label)
        pixels[..., tint] += 40
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
        rows.append(f"{number}.jpg,{('dark', 'light')[label]},{('red', 'green')[tint]}")
    (folder / "images.csv").write_text("\n".join(rows))


def check(folder: Path, args: argparse.Namespace) -> None:
    write_images(folder, args.image_size)
    settings = {"model.name": args.model, "model.weights": "random", "data.name": "table", "data.source": "images.csv"}
    settings |= {"data.image_size": args.image_size, "train.batch_size": args.batch_size, "train.steps": STEPS}
    settings |= {"train.learning_rate": 0.01, "train.eval_every": EVAL_EVERY, "eval.attention_distances": 1}
    command = [sys.executable, "-m", "vitspur.main", "--config=vit_s16_waterbirds", "--workdir=run"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    env = os.environ | {"VITSPUR_CACHE": str(folder / "cache")}
    stopped = None

    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as first:
        for line in first.stderr or ():
            print(line, end="", flush=True)
            if line.startswith(f"Step {EVAL_EVERY}, val"):
                first.send_signal(signal.SIGTERM)
            stopped = re.search(r"saved at step (\d+)", line) or stopped
    if first.returncode != 128 + signal.SIGTERM or not stopped:
        raise SystemExit(f"The run should have saved and stopped, but its status is {first.returncode}.")

    subprocess.run(command, cwd=folder, env=env, check=True)
    results, cost = (json.loads((folder / "run" / name).read_text()) for name in ("results.json", "cost.json"))
    accuracy = results["splits"]["test"]["average"]
    rate = STEPS * args.batch_size / cost["training"]
    print(f"Resumed from step {results['resumed_from']}: {accuracy:.1%} right, {rate:,.0f} images/s with compiling.")
    if results["resumed_from"] != int(stopped[1]) or results["step"] != STEPS or accuracy < LEAST_ACCURACY:
        raise SystemExit(f"It should have resumed from step {stopped[1]}, and reached {LEAST_ACCURACY:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="vit_ti16")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=128)
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
