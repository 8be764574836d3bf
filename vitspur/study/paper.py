"""The values that Ghosal, Ming and Li published stand beside ours only where the two compare.

A cell of `paper.csv` is in percent: the mean, then the deviation if they give one.
Of two tables that have a value, it is the earlier one's.
"""

import csv
import functools
from collections.abc import Mapping
from importlib import resources
from typing import Any

from vitspur.study.metrics import METRICS

IMAGENET_21K = ("vit_b16", "vit_s16", "vit_ti16", "bit_m_r50x3", "bit_m_r101x1", "bit_m_r50x1")
IMAGENET_1K = ("deit_b16", "deit_s16", "deit_ti16", "bit_s_r50x3", "bit_s_r101x1", "bit_s_r50x1")
ALL_MODELS = IMAGENET_21K + IMAGENET_1K
PROBES = {"consistency": "pairs", "ood": "OOD images"}
# What can still differ when vitspur finds no difference.
CAVEATS = {
    "waterbirds": "The paper's Waterbirds files have no published checksums: the images and pairs are known by their "
    "counts, and the OOD scenes by their layout.",
    "cmnist": "On ColorMNIST the paper has no validation split; vitspur keeps a tenth of the training digits for one.",
}


@functools.cache
def _published() -> dict[tuple[str, str], dict[str, str]]:
    lines = resources.files("vitspur.study").joinpath("paper.csv").read_text().splitlines()
    return {(row["dataset"], row["model"]): row for row in csv.DictReader(lines)}


def value(dataset: str, model: str, metric: str) -> list[float]:
    """Returns the published mean and perhaps its deviation, as shares, or nothing if there is none."""
    return [round(float(part) / 100, 6) for part in _published().get((dataset, model), {}).get(metric, "").split()]


def differences(results: Mapping[str, Any], metric: str) -> list[str]:
    """Returns which of the things behind a run's figure are not the paper's."""
    differing = [name for name, same in results["paper"].items() if not same]
    analysis = METRICS[metric].analysis
    if analysis in PROBES and results.get(analysis) and not results["analyses"][analysis]["paper"]:
        differing.append(PROBES[analysis])
    return differing
