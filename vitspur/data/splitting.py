"""Seeded draws give the splits that a source lacks, and the images that a run goes without."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

from vitspur.data.records import Record


def shuffled(records: Sequence[Record], seed: int) -> list[Record]:
    """Shuffles by each id's hash, so that neither the order of the rows nor a library's version has a say."""

    def rank(record: Record) -> bytes:
        return hashlib.sha256(f"{seed} {record.id}".replace("\\", "/").encode()).digest()

    return sorted(records, key=rank)


def smallest_group(records: Sequence[Record], seed: int) -> list[Record]:
    """Returns the first of the smallest training groups, shuffled."""
    groups = _training_groups(records)
    return shuffled(min((groups[group] for group in sorted(groups)), key=len), seed)


def draw_from_train(records: Sequence[Record], shares: Mapping[str, float], seed: int) -> list[Record]:
    """Moves these shares of each training group to other splits.

    Each split gets at least one image of a group, in the order of `shares`, as long as one stays in training.
    """
    moved = {}
    for members in _training_groups(records).values():
        remaining = shuffled(members, seed)
        for split, share in shares.items():
            for _ in range(min(max(round(share * len(members)), 1), len(remaining) - 1)):
                moved[remaining.pop().id] = split
    return [
        dataclasses.replace(record, split=moved.get(record.id, "train")) if record.split == "train" else record
        for record in records
    ]


def holdout(records: Sequence[Record], share: float, seed: int) -> set[str]:
    """Returns the ids of that share of each class's training images. The attribute has no say."""
    training = [dataclasses.replace(record, attribute=0) for record in records if record.split == "train"]
    return {record.id for record in draw_from_train(training, {"holdout": share}, seed) if record.split == "holdout"}


def _training_groups(records: Sequence[Record]) -> dict[tuple[int, int], list[Record]]:
    groups = collections.defaultdict(list)
    for record in records:
        if record.split == "train":
            groups[record.label, record.attribute].append(record)
    return groups
