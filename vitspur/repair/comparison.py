"""The trained head and the refitted ones stand on the same held-out groups, and `best` chooses among them there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vitspur.analysis import slices
from vitspur.analysis.choosing import Judge
from vitspur.repair.pool import Pool

TRAINED = "trained"


def compare(
    pool: Pool, judge: Judge, scored: np.ndarray, trained: np.ndarray, held_out: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Returns each head's figures on the `scored` rows, from its held-out logits."""
    own, heads = (np.arange(len(trained)), pool.labels), {}
    before = slices.margins(trained)[own]
    for name, logits in {TRAINED: trained, **held_out}.items():
        right = logits.argmax(axis=1) == pool.labels
        gain, *interval = judge.gain(before, slices.margins(logits)[own])
        heads[name] = {
            "groups": (groups := judge.accuracies(right)),
            "worst_group": min(groups.values()),
            "ordinary": float(right[scored & pool.is_original].mean()),
            "gain": gain,
            "interval": interval,
        }
    return {
        "counts": {name: len(rows) for name, rows in judge.groups.items()},
        "with_training": bool((scored & pool.of_training & pool.is_original).any()),
        "heads": heads,
    }


def choose(compared: Mapping[str, Any], has_evidence: bool) -> tuple[str | None, str]:
    """Returns the head with the largest gain of those that are clearly better, or else None; and the reason."""
    heads = compared["heads"]
    if not has_evidence or len(heads) < 2:
        return None, "There was no intervention, attribute or word to choose on, and the classes alone can mislead."
    clear = [
        name
        for name, one in heads.items()
        if name != TRAINED and one["interval"][0] > 0 and one["worst_group"] >= heads[TRAINED]["worst_group"]
    ]
    if not clear:
        return None, "No head's gain is clear of the noise."
    return max(clear, key=lambda name: heads[name]["gain"]), "Its gain is the largest that is clear of the noise."
