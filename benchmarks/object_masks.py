"""Compares the masks that are found without labels with given ones, and counts the usable masks of other sets.

python benchmarks/object_masks.py IMAGES [--masks=FOLDER] [--count=200]
"""

import argparse
import random
from pathlib import Path

import numpy as np

from vitspur.annotators.objects import ObjectFinder
from vitspur.data import image_sets, masks
from vitspur.data.formats import folders
from vitspur.data.records import Record
from vitspur.devices import runtime
from vitspur.progress import silent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--masks", type=Path, help="a folder with a PNG under each image's own relative path")
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    runtime.start()
    paths = random.Random(0).sample(sorted(folders.images_below(args.images)), args.count)
    records = [Record(str(path.relative_to(args.images)), path, 0, 0, "test") for path in paths]
    images = image_sets.checked(records, "images", silent, "images")
    masked = ObjectFinder("", images, {}, silent).masked(images)
    print(masked.failure or f"{masked.usable_share:.0%} of {args.count} masks are usable.")
    if args.masks and masked.rows:
        overlaps = np.zeros(args.count)
        for row, found_mask in zip(masked.rows, masked.masks, strict=True):
            given = masks.decode((args.masks / records[row].id).with_suffix(".png")) > 0.5
            ours = masks.covered(found_mask, given.shape[::-1])
            overlaps[row] = (given & ours).sum() / (given | ours).sum()
        print(f"Mean IoU: {overlaps[masked.rows].mean():.3f} of those, {overlaps.mean():.3f} with the rest as 0.")


if __name__ == "__main__":
    main()
