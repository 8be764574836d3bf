"""A repair takes a trained network's features, their labels and the checks' evidence, and fits a new head."""

import abc
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from vitspur.checks.names.grouping import Grouping
from vitspur.repairs.baseline import Baseline
from vitspur.repairs.evidence import Evidence, Kind
from vitspur.repairs.pool import FoldHeads, Pool, Recipe
from vitspur.stats.heads import Head, Sample

Settings = dict[str, float]  # that a repair has tuned


@dataclasses.dataclass(frozen=True)
class RepairInputs:
    """It holds no test image."""

    features: Callable[[str], Sample]  # of train, val or holdout
    pool: Pool
    trained: Head
    baseline: Baseline
    given: Grouping | None  # of the pool's originals, by the attribute or `refit.groups`
    given_in: str  # the table of `refit.groups` in words, if there is one
    evidence: Evidence
    seed: int


@dataclasses.dataclass(frozen=True)
class Fitted:
    head: Head
    settings: Settings
    method: str  # in words
    fitted_on: str
    attribute_from: Sequence[str]  # the splits whose attribute it read
    pool_logits: np.ndarray  # from heads that saw neither the image nor its original
    fold_heads: FoldHeads
    saw_training: bool  # If so, only the validation rows of `pool_logits` are held out.
    recipe: Recipe | None = None  # of a pooled head


class Repair(abc.ABC):
    name: str  # its `refit.method`
    splits: Sequence[str]  # in which it needs images of every class
    evidence: Sequence[Kind] = ()  # what it goes on, if it needs no attribute
    needs_groups = False

    @abc.abstractmethod
    def fit(self, inputs: RepairInputs) -> Fitted | None:
        """Returns None if it has nothing to go on."""
