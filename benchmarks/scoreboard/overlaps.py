"""The masks that vitspur finds are compared with the data's own. An image without a usable mask counts as 0."""

import csv
import random
from pathlib import Path

import numpy as np

from vitspur.annotators.objects import ObjectFinder
from vitspur.annotators.tokens import PatchReader
from vitspur.data import image_sets, masks
from vitspur.data.records import Record
from vitspur.progress import silent

GIVEN = 10


def of_all(data: Path, count: int = 300) -> dict[str, list[float]]:
    """Draws the lesions from the test rows of `trap1`, which set no threshold."""
    lesions = csv.DictReader((data / "lesions/table.csv").read_text().splitlines())
    birds = data / "birds50/ingredients"
    sets = {
        "lesions": _beside([data / "lesions" / line["path"] for line in lesions if line["trap1"] == "test"]),
        "objects": _beside(sorted((data / "objects/images").iterdir())),
        "birds": {
            path: birds / "segmentations" / path.parent.name / f"{path.stem}.png"
            for path in sorted((birds / "CUB_200_2011/images").glob("*/*.jpg"))
        },
    }
    drawn = {name: dict(random.Random(0).sample(list(truth.items()), count)) for name, truth in sets.items()}
    return {name: [mean_overlap(truth, 0), mean_overlap(truth, GIVEN)] for name, truth in drawn.items()}


def mean_overlap(truth: dict[Path, Path], num_given: int) -> float:
    """Gives vitspur the first few masks, and judges it on the images after the first ten."""
    images = image_sets.checked([Record(str(path), path, 0, 0, "test") for path in truth], "images", silent)
    true_masks = list(truth.values())
    given = dict(zip(images.ids[:num_given], true_masks, strict=False))
    finder = ObjectFinder(PatchReader("", silent), images, given, images.subset(range(num_given)))
    masked = finder.masked(images)
    overlaps = np.zeros(len(truth))
    for row, mask in zip(masked.rows, masked.masks, strict=True):
        true = masks.decode(true_masks[row]) > 0.5
        ours = masks.covered(mask, true.shape[::-1])
        overlaps[row] = (true & ours).sum() / (true | ours).sum()
    return float(overlaps[GIVEN:].mean())


def _beside(images: list[Path]) -> dict[Path, Path]:
    return {path: path.parent.with_name("masks") / f"{path.stem}.png" for path in images}
