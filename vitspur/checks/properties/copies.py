"""A repair fits on copies in which each proven cue goes against the class, and in which all of them do at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitspur.checks.base import NoEvidenceError
from vitspur.checks.context import Context
from vitspur.checks.edits import Copies
from vitspur.checks.properties.experiments import at_level, run_experiments
from vitspur.checks.properties.interventions import Cue
from vitspur.data.image_sets import ImageSet


class Target(NamedTuple):
    cue: Cue
    favoured: int  # the class that goes with its high level


class Move(NamedTuple):
    cue: Cue
    to_high: bool


def moved_copies(context: Context, images: ImageSet) -> list[Copies]:
    targets = _targets(context)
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


def _targets(context: Context) -> list[Target]:
    experiments = context.once(run_experiments)
    targets = [
        Target(experiment.cue, experiment.pairs.answers.favoured_class())
        for experiment in experiments
        if experiment.pairs and experiment.verdict == "shortcut"
    ]
    if not targets:
        raise NoEvidenceError("no mark or image property was shown to be a shortcut")
    # A head that loses one cue turns to the next that is correlated with the class.
    for experiment in experiments:
        link = experiment.cue.link
        if link and link.with_class and link.is_high and experiment.verdict in ("inconclusive", "harder"):
            targets.append(Target(experiment.cue, link.label))
    return targets


def _is_possible(move: Move) -> bool:
    assert move.cue.variation
    return move.to_high or not move.cue.variation.one_way


def _copies(context: Context, originals: ImageSet, rows: list[int], moves: Sequence[Move]) -> Copies:
    unedited = originals.subset(rows)
    images = unedited
    phrases = []
    for cue, to_high in moves:
        images = at_level(context, cue, images, to_high, unedited)
        low, high = cue.in_full or (f"made {cue.low}", f"made {cue.high}")
        phrases.append(high if to_high else low)
    return Copies(" and ".join(phrases), rows, images)
