"""A repair fits on copies in which each proven cue goes against the class, and in which all of them do at once."""

import dataclasses
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition
from vitspur.checks.edits import Copies
from vitspur.checks.properties.experiments import at_level, run_experiments
from vitspur.checks.properties.interventions import Cue
from vitspur.checks.properties.marks import Transplant
from vitspur.data.image_sets import ImageSet


class Target(NamedTuple):
    cue: Cue
    favoured: int  # the class that goes with its high level


class Move(NamedTuple):
    cue: Cue
    to_high: bool


def moved_copies(context: Context, names: Container[str]) -> list[Copies]:
    """Moves the properties of these names. Rows are those of the examined images."""
    images, _ = context.examined()
    targets = _targets(context, names)
    if not targets:
        return []
    by_content: dict[tuple[object, ...], Copies] = {}
    for chosen in [*([target] for target in targets), targets]:
        is_favoured = images.labels[:, None] == [target.favoured for target in chosen]
        for pattern in np.unique(is_favoured, axis=0):
            rows = np.flatnonzero((is_favoured == pattern).all(axis=1)).tolist()
            moves = [Move(target.cue, not favoured) for target, favoured in zip(chosen, pattern, strict=True)]
            if possible := [move for move in moves if _is_possible(move)]:
                copies = _copies(context, images, rows, possible)
                by_content.setdefault((copies.name, *copies.rows), copies)
    return list(by_content.values())


def _targets(context: Context, names: Container[str]) -> list[Target]:
    experiments = context.once(run_experiments)
    targets = [
        Target(experiment.cue, experiment.pairs.answers.favoured_class())
        for experiment in experiments
        if experiment.pairs and experiment.cue.name in names
    ]
    if not targets:
        return []
    # A head that loses one cue turns to the next that is correlated with the class.
    for experiment in experiments:
        cue = experiment.cue
        if cue.name in names or context.decision(Definition("property", cue.name)) == "expected":
            continue
        if cue.link and cue.link.with_class and cue.link.is_high and experiment.verdict in ("inconclusive", "harder"):
            targets.append(Target(cue, cue.link.label))
    return targets


def _is_possible(move: Move) -> bool:
    assert move.cue.variation
    return move.to_high or not move.cue.variation.one_way


def _copies(context: Context, originals: ImageSet, rows: list[int], moves: Sequence[Move]) -> Copies:
    unedited = originals.subset(rows)
    images = unedited
    phrases = []
    for cue, to_high in moves:
        images = at_level(context, _with_training_donors(cue, originals), images, to_high, unedited)
        low, high = cue.in_full or (f"made {cue.low}", f"made {cue.high}")
        phrases.append(high if to_high else low)
    return Copies(" and ".join(phrases), rows, images)


def _with_training_donors(cue: Cue, examined: ImageSet) -> Cue:
    """No part of a held-out image is to get into the training data."""
    assert cue.variation
    held_out = {
        digest for digest, record in zip(examined.digests, examined.records, strict=True) if record.split != "train"
    }
    to_low, to_high = (
        [edit for edit in edits if not (isinstance(edit, Transplant) and edit.donor in held_out)] or edits
        for edits in (cue.variation.to_low, cue.variation.to_high)
    )
    return dataclasses.replace(cue, variation=dataclasses.replace(cue.variation, to_low=to_low, to_high=to_high))
