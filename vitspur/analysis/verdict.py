"""Each attribute gets one of four verdicts, and the strongest of them is the model's."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vitspur.analysis.intervals import Z, effective_sizes
from vitspur.analysis.scored import Scored
from vitspur.analysis.shift import Outcome, Trial
from vitspur.data.records import Column

VERDICTS = ("shortcut", "harder", "inconclusive", "none_found")


def strongest(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=VERDICTS.index, default="inconclusive")


def outcomes(scored: Scored, columns: Sequence[Column]) -> dict[str, Outcome]:
    """Returns each attribute's outcome, the strongest first."""
    # Slices are where a model fails, so a gap between them proves nothing.
    trials = {
        column.name: Trial(scored, column) for column in columns if column.known.any() and not column.model_labelled
    }
    tests, values = (sum(getattr(trial, name) for trial in trials.values()) for name in ("tests", "values"))
    found = {column.name: Outcome("inconclusive", None, None, []) for column in columns}
    for name, trial in trials.items():
        found[name] = trial.outcome(tests, values)
        if found[name].verdict == "none_found" and not beats_chance(scored):
            found[name] = dataclasses.replace(found[name], verdict="inconclusive")
    return dict(sorted(found.items(), key=lambda item: _rank(item[1])))


def beats_chance(scored: Scored) -> bool:
    """Tells whether the balanced accuracy is clearly above that of answers which ignore the image."""
    counts = np.bincount(scored.labels)
    present = counts > 0
    recalls = np.bincount(scored.labels, scored.right)[present] / counts[present]
    sizes = effective_sizes(scored.labels, scored.units, len(counts))[present]
    return bool(recalls.sum() - Z * np.sqrt((recalls * (1 - recalls) / sizes).sum()) > 1)


def _rank(outcome: Outcome) -> tuple[Any, ...]:
    return VERDICTS.index(outcome.verdict), -(outcome.effect["interval"][0] if outcome.effect else -2)
