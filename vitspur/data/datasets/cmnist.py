"""ColorMNIST has white zeros and ones on a background whose colour goes with the digit."""

import numpy as np

from vitspur.data.datasets import mnist
from vitspur.data.datasets.colouring import COLOURS, deal, paint
from vitspur.data.records import Record, Source, ood_record

NAMES = tuple(COLOURS)
# Each training digit appears twice: on red or green, and on purple or pink. The shares are in the order of NAMES.
TRAIN_SHARES = {0: [(0.9, 0.1, 0, 0), (0, 0, 0.9, 0.1)], 1: [(0.1, 0.9, 0, 0), (0, 0, 0.1, 0.9)]}
EQUAL_SHARES = (0.25, 0.25, 0.25, 0.25)
TEST_SHARES = {"all": EQUAL_SHARES, "paper": (0.5, 0.5, 0, 0)}  # by `data.test_colours`
VALIDATION_SHARE = 0.1
OOD_DIGITS = (5, 6, 7, 8, 9)
OOD_SHARES = (0.5, 0.5, 0, 0)
FOUR_COLOURS = "; tested on four colours, not the paper's two (data.test_colours=paper)"
MNIST_COUNTS = {"train": [5923, 6742], "t10k": [980, 1135]}


def read(source: str, *, test_colours: str) -> Source:
    parts = mnist.read(source)
    rng = np.random.RandomState(0)  # The dataset is the same for every run's seed.
    records: list[Record] = []
    ink: dict[str, np.ndarray] = {}

    def add(part: str, indices: np.ndarray, shares: tuple[float, ...], split: str) -> None:
        images, digits = parts[part]
        for index, colour in zip(indices, deal(len(indices), shares, rng), strict=True):
            image = paint(images[index] > 0, NAMES[colour])
            records.append(Record(f"{part}/{index:05d}/{NAMES[colour]}", image, int(digits[index]), int(colour), split))
            if split == "test":
                ink[records[-1].id] = images[index] > 0

    for digit, copies in TRAIN_SHARES.items():
        indices = np.flatnonzero(parts["train"][1] == digit)
        held_out = deal(len(indices), (1 - VALIDATION_SHARE, VALIDATION_SHARE), rng) == 1
        for shares in copies:
            add("train", indices[~held_out], shares, "train")
        add("train", indices[held_out], EQUAL_SHARES, "val")
        add("t10k", np.flatnonzero(parts["t10k"][1] == digit), TEST_SHARES[test_colours], "test")

    images, digits = parts["t10k"]
    unseen = np.flatnonzero(np.isin(digits, OOD_DIGITS))
    ood = [
        ood_record(f"t10k/{index:05d}/{NAMES[colour]}", paint(images[index] > 0, NAMES[colour]))
        for index, colour in zip(unseen, deal(len(unseen), OOD_SHARES, rng), strict=True)
    ]

    official = all(np.bincount(parts[part][1])[:2].tolist() == counts for part, counts in MNIST_COUNTS.items())
    description = "ColorMNIST, from MNIST" if official else "a variant of ColorMNIST: its digit counts are not MNIST's"
    if test_colours != "paper":
        official = False
        description = description + FOUR_COLOURS
    return Source(records, ("0", "1"), NAMES, "background colour", official, description, ood, ink)
