"""The plan says which bird goes in which split and on which scene. No pixels are touched here."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from vitspur.data.compose.ingredients import Bird, Scene
from vitspur.data.datasets import waterbirds
from vitspur.data.datasets.colouring import deal
from vitspur.data.datasets.waterbirds import PLACES
from vitspur.data.records import SPLITS
from vitspur.errors import InputError

VALIDATION_SHARE = 0.2  # of CUB's training birds


@dataclasses.dataclass(frozen=True)
class Composite:
    bird: Bird
    label: int
    split: int
    place: int
    scenes: tuple[Scene, ...]  # of its pair, by place. The dataset's own image is the one on `place`.


@dataclasses.dataclass(frozen=True)
class Plan:
    composites: list[Composite]
    ood: list[list[Scene]]  # by place
    notes: list[str]


def make(
    birds: Sequence[Bird],
    scenes: Sequence[Sequence[Scene]],
    *,
    correlation: float,
    seed: int,
    ood_share: float,
    correct_labels: bool,
) -> Plan:
    # Separate streams, so that another correlation leaves the splits and the OOD scenes as they were.
    for_scenes, for_splits, for_places = (np.random.RandomState([seed, stream]) for stream in range(3))
    shuffled = [[stock[index] for index in for_scenes.permutation(len(stock))] for stock in scenes]
    ood = [stock[: round(ood_share * len(stock))] for stock in shuffled]

    labels = np.array([waterbirds.label_of(bird.name, correct_labels) for bird in birds])
    splits = _splits(labels, np.array([bird.in_training for bird in birds]), for_splits)
    places = _places(labels, splits, correlation, for_places)
    by_place = []
    notes = []
    for place, name in enumerate(PLACES):
        assigned, reuse = _assign(shuffled[place][len(ood[place]) :], name, splits, places == place)
        by_place.append(assigned)
        notes += reuse
    rows = zip(birds, labels.tolist(), splits.tolist(), places.tolist(), zip(*by_place, strict=True), strict=True)
    return Plan([Composite(*row) for row in rows], ood, notes)


def _splits(labels: np.ndarray, in_training: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    splits = np.full(len(labels), SPLITS.index("test"))
    for label, name in enumerate(waterbirds.CLASSES):
        chosen = in_training & (labels == label)
        if not chosen.any():
            raise InputError(f"--cub has no {name} among its training images. Species are known by CUB's folder names.")
        splits[chosen] = deal(chosen.sum(), (1 - VALIDATION_SHARE, VALIDATION_SHARE), rng)
    return splits


def _places(labels: np.ndarray, splits: np.ndarray, correlation: float, rng: np.random.RandomState) -> np.ndarray:
    places = np.zeros(len(labels), int)
    for split, label in np.ndindex(len(SPLITS), len(waterbirds.CLASSES)):
        chosen = (splits == split) & (labels == label)
        matching = correlation if SPLITS[split] == "train" else 0.5
        places[chosen] = label ^ deal(chosen.sum(), (matching, 1 - matching), rng)
    return places


def _assign(
    scenes: Sequence[Scene], place: str, splits: np.ndarray, on_it: np.ndarray
) -> tuple[list[Scene], list[str]]:
    """Returns a scene of this place for every bird, from a stock that its split shares with no other."""
    if len(scenes) < len(SPLITS):
        raise InputError(
            f"--places: {len(scenes)} {place} scenes are left beside the OOD ones, but each split needs its own. "
            "Add scenes, or lower --ood-share."
        )
    needs = np.bincount(splits[on_it], minlength=len(SPLITS))
    # One scene each and the rest by need: no split runs short unless the whole stock does.
    further = np.cumsum(np.maximum(needs, 1) - 1)
    ends = np.arange(1, len(SPLITS) + 1) + further * (len(scenes) - len(SPLITS)) // max(further[-1], 1)

    assigned: dict[int, Scene] = {}
    short = []
    for split, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        # The dataset's own images choose first; the other halves of their pairs take what follows.
        members = sorted(np.flatnonzero(splits == split).tolist(), key=lambda index: not on_it[index])
        assigned |= dict(zip(members, itertools.cycle(scenes[start:end]), strict=False))
        if needs[split] > end - start:
            short.append(f"{end - start:,} for {needs[split]:,} {SPLITS[split]} images")
    note = f"The {place} scenes ran short ({', '.join(short)}), so some are reused within a split, never across splits."
    return [assigned[index] for index in range(len(splits))], [note] if short else []
