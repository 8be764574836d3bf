"""The quick start uses scikit-learn's bundled 8 x 8 digits (Alpaydin and Kaynak), on red or green."""

import numpy as np

from vitspur.data.datasets.colouring import deal, paint
from vitspur.data.records import SPLITS, Record, Source, ood_record
from vitspur.errors import InputError

CLASSES = {"0to3": (0, 1, 2, 3), "4to7": (4, 5, 6, 7)}
OOD_DIGITS = (8, 9)
COLOURS = ("red", "green")  # the usual one for each class, in order
SPLIT_SHARES = (0.6, 0.1, 0.3)
ALIGNED_IN_TRAINING = 0.95


def read(source: str) -> Source:
    if source:
        raise InputError("data.source is set, but data.name=digits is built in and reads no files. Change one of them.")
    from sklearn.datasets import load_digits  # A second to import, which no other dataset should pay.

    digits = load_digits()
    rng = np.random.RandomState(0)  # The dataset is the same for every run's seed.
    records = []
    ink = {}
    for label, members in enumerate(CLASSES.values()):
        indices = np.flatnonzero(np.isin(digits.target, members))
        splits = deal(len(indices), SPLIT_SHARES, rng)
        for number, split in enumerate(SPLITS):
            chosen = indices[splits == number]
            aligned = ALIGNED_IN_TRAINING if split == "train" else 0.5
            for index, swapped in zip(chosen, deal(len(chosen), (aligned, 1 - aligned), rng), strict=True):
                colour = label ^ int(swapped)
                image = paint(digits.images[index] / 16, COLOURS[colour])
                records.append(Record(f"{index:04d}/{COLOURS[colour]}", image, label, colour, split))
                if split == "test":
                    ink[records[-1].id] = digits.images[index] / 16
    unseen = np.flatnonzero(np.isin(digits.target, OOD_DIGITS))
    ood = [
        ood_record(f"{index:04d}/{COLOURS[colour]}", paint(digits.images[index] / 16, COLOURS[colour]))
        for index, colour in zip(unseen, deal(len(unseen), (0.5, 0.5), rng), strict=True)
    ]
    description = "scikit-learn's digits on coloured backgrounds, a demonstration"
    return Source(records, tuple(CLASSES), COLOURS, "background colour", False, description, ood, ink)
