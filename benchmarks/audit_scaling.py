"""Measures the time and peak memory of `vitspur audit`: on stored predictions, and as a model's images grow.

python benchmarks/audit_scaling.py
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax

FUNCTION = "import numpy as np\ndef scores(images): return [np.asarray(one)[0, 0, :2] / 50 for one in images]\n"


def measure(what: str, folder: Path, *flags: str) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-m", "vitspur", "audit", "--data=data.csv", "--workdir=audit", *flags]
    environment = os.environ | {"VITSPUR_CACHE": str(folder / "cache")}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{what} failed: {' '.join(command)}")
    print(f"| {what} | {time.perf_counter() - started:.0f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)


def write_predictions(folder: Path, count: int, classes: int, scores: bool) -> None:
    rng = np.random.default_rng(0)
    with (folder / "data.csv").open("w") as data, (folder / "answers.csv").open("w") as answers:
        rows = csv.writer(data)
        answer_rows = csv.writer(answers)
        rows.writerow(["path", "label", "site", "sex", "age", "patient"])
        answer_rows.writerow(["path", "prediction", *(f"score_c{label}" for label in range(classes if scores else 0))])
        for row, (label, site, sex, age) in enumerate(rng.integers([classes, 20, 2, 70], size=(count, 4))):
            chances = softmax(rng.normal(size=classes) + 3 * (np.arange(classes) == label))
            rows.writerow([f"images/{row}.jpg", f"c{label}", f"s{site}", "FM"[sex], 18 + age, row // 3])
            answer_rows.writerow([f"images/{row}.jpg", f"c{chances.argmax()}", *(chances.round(6) if scores else ())])


def write_images(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    lines = ["path,label,attribute"]
    for row in range(count):
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((400, 300)).save(folder / f"{row}.jpg")
        lines.append(f"{row}.jpg,{row % 2},{'ab'[row // 2 % 2]}")
    (folder / "data.csv").write_text("\n".join(lines))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for classes, scores in [(2, True), (10, True), (200, False), (200, True)]:
            write_predictions(folder, 100_000, classes, scores)
            what = f"100,000 predictions, {classes} classes, {'with' if scores else 'no'} scores"
            columns = "--attribute-column=site,sex,age", "--unit-column=patient"
            measure(what, folder, "--quick", "--predictions=answers.csv", *columns)
        (folder / "net.py").write_text(FUNCTION)
        for count in (2000, 20_000):
            write_images(folder, count)
            measure(f"{count:,} images, a function", folder, "--quick", "--model=net.py:scores")
            measure(f"{count:,} images, a small ViT in JAX", folder, "--quick", "--model=vit_test")
            # The other two interventions need real weights, and see only the sample.
            edits = "--config.eval.interventions=properties,occlusion"
            measure(f"{count:,} images, that ViT without --quick", folder, "--model=vit_test", edits)


if __name__ == "__main__":
    main()
