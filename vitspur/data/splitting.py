"""Seeded draws give the splits that a source lacks, and the images that a run goes without."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from vitspur.data.records import Record, Source


def shuffled(records: Sequence[Record], seed: int) -> list[Record]:
    """Shuffles by each id's hash, so that neither the order of the rows nor a library's version has a say."""

    def rank(record: Record) -> bytes:
        return hashlib.sha256(f"{seed} {record.id}".replace("\\", "/").encode()).digest()

    return sorted(records, key=rank)


def even_sample(records: Sequence[Record], count: int) -> list[int]:
    """Returns up to `count` rows. The classes take turns, and a unit's second image comes after all first ones."""
    row_of = {record.id: row for row, record in enumerate(records)}
    ranks: dict[int, tuple[int, int]] = {}
    in_unit = collections.Counter[tuple[int, str]]()
    in_class = collections.Counter[int]()
    repeats = []
    for record in shuffled(records, seed=0):
        unit = record.label, record.unit or record.id
        repeats.append((in_unit[unit], record))
        in_unit[unit] += 1
    for place, (_, record) in enumerate(sorted(repeats, key=lambda pair: pair[0])):
        ranks[row_of[record.id]] = in_class[record.label], place
        in_class[record.label] += 1
    return sorted(ranks, key=ranks.__getitem__)[:count]


def smallest_group(records: Sequence[Record], seed: int) -> list[Record]:
    """Returns the first of the smallest training groups, shuffled."""
    groups = _training_groups(records)
    return shuffled(min((groups[group] for group in sorted(groups)), key=len), seed)


def with_drawn_splits(source: Source, val_share: float, test_share: float, seed: int) -> Source:
    """Returns the source with those of the two splits that it lacks, and says so in its description."""
    given = {record.split for record in source.records}
    wanted = {"test": test_share, "val": val_share}
    shares = {split: share for split, share in wanted.items() if split not in given and share}
    if not shares:
        return source
    drawn = " and ".join(f"{split} ({share:.0%})" for split, share in shares.items())
    description = f"{source.description}, with {drawn} drawn from each training group (data.split_seed={seed})"
    if source.unit_name:
        description += f", each {source.unit_name} in one split"
    return dataclasses.replace(source, records=draw_from_train(source.records, shares, seed), description=description)


def draw_from_train(records: Sequence[Record], shares: Mapping[str, float], seed: int) -> list[Record]:
    """Moves these shares of each training group to other splits. Images that belong together move together.

    Each split gets at least one image of a group, in the order of `shares`, as long as one stays in training.
    """
    moved: dict[str, str] = {}
    for remaining in _strata([record for record in records if record.split == "train"], seed):
        total = sum(map(len, remaining))
        for split, share in shares.items():
            taken = 0
            while len(remaining) > 1 and (not taken or taken + len(remaining[-1]) / 2 <= round(share * total)):
                taken += len(remaining[-1])
                for record in remaining.pop():
                    moved[record.id] = split
    return [
        dataclasses.replace(record, split=moved[record.id])
        if record.split == "train" and record.id in moved
        else record
        for record in records
    ]


def folds(records: Sequence[Record], count: int, seed: int) -> np.ndarray:
    """Returns each record's fold. Classes are spread evenly, and images that belong together share a fold."""
    fold_of: dict[str, int] = {}
    overall = [0] * count
    for bundles in _strata([dataclasses.replace(record, attribute=0) for record in records], seed):
        sizes = [0] * count
        for bundle in sorted(bundles, key=len, reverse=True):
            fold = min(range(count), key=lambda index: (sizes[index], overall[index]))
            sizes[fold] = sizes[fold] + len(bundle)
            overall[fold] = overall[fold] + len(bundle)
            fold_of |= {record.id: fold for record in bundle}
    return np.array([fold_of[record.id] for record in records])


def bundle_numbers(records: Sequence[Record]) -> np.ndarray | None:
    """Returns a number that is equal for records that share a unit or an image, or None if none could."""
    if not any(record.unit or record.same_as for record in records):
        return None
    from scipy.sparse import coo_array, csgraph  # Not above: a refusal need not wait for it.

    firsts: dict[tuple[str, str], int] = {}
    links = [
        (row, firsts.setdefault(key, row))
        for row, record in enumerate(records)
        for key in (("unit", record.unit), ("image", record.same_as))
        if key[1]
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(records),) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], int)


def _strata(records: Sequence[Record], seed: int) -> list[list[list[Record]]]:
    """Returns the bundles, shuffled, under the rarest group of each."""
    sizes = collections.Counter((record.label, record.attribute) for record in records)
    rarity = {group: (size, group) for group, size in sizes.items()}
    strata = collections.defaultdict(list)
    for bundle in _bundles(shuffled(records, seed)):
        strata[min([rarity[record.label, record.attribute] for record in bundle])[1]].append(bundle)
    return [strata[group] for group in sorted(strata)]


def _bundles(records: Sequence[Record]) -> list[list[Record]]:
    """Joins the records that share a unit or an image."""
    components = bundle_numbers(records)
    if components is None:
        return [[record] for record in records]
    bundles = collections.defaultdict(list)
    for record, component in zip(records, components.tolist(), strict=True):
        bundles[component].append(record)
    # By its least id, since a bundle would come early if the earliest of its many images placed it.
    heads = {min(record.id for record in bundle): bundle for bundle in bundles.values()}
    return [heads[record.id] for record in records if record.id in heads]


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
