"""Times the search for slices on random features, for more and more classes.

python benchmarks/slice_scaling.py
"""

import time

import numpy as np

from vitspur.checks.slices import discovery
from vitspur.stats.heads import Head, Sample, Standardiser

WIDTH = 384  # DINOv2-small's


def seconds_to_search(classes: int) -> float:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(classes), discovery.LEAST_IN_CLASS)
    centres = rng.normal(0, 0.2, (classes, WIDTH)).astype(np.float32)
    features = centres[labels] + rng.standard_normal((len(labels), WIDTH), np.float32)
    logits = Head(centres.T, np.zeros(classes, np.float32)).logits(features)
    started = time.perf_counter()
    discovery.discover(Sample(features, labels, np.zeros_like(labels)), logits, Standardiser.of(features), seed=0)
    return time.perf_counter() - started


def main() -> None:
    print("| Classes | Validation images | Seconds |\n|---|---|---|")
    for classes in (10, 100, 1000):
        print(
            f"| {classes:,} | {classes * discovery.LEAST_IN_CLASS:,} | {seconds_to_search(classes):.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
