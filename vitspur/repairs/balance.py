"""The cues and the user's attributes give each image a weight and a group."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from vitspur.checks.estimates import Estimator
from vitspur.checks.names.grouping import LEAST_SEPARATION, NO_GROUP, Grouping
from vitspur.data.records import Column
from vitspur.repairs.search import Search
from vitspur.stats.overlap import overlap
from vitspur.stats.screening import two_sides

SIDES = ("with the cues", "against the cues")
MOST_TO_ESTIMATE_FROM = 4000  # images
MOST_VALUES = 50  # of an attribute. The rarer ones count as one.


@dataclasses.dataclass(frozen=True)
class Balance:
    measures: np.ndarray  # (images, measures)
    weights: np.ndarray
    sides: Grouping  # whether an image's cues, taken together, speak for its class
    by_cue: Sequence[Grouping]  # for each attribute, and each cue that an image plainly has or lacks
    num_cues: int
    has_attributes: bool
    is_model_labelled: bool

    @property
    def is_of_one_cue(self) -> bool:
        return self.num_cues == len(self.by_cue) == 1

    @property
    def groups(self) -> Grouping:
        """Returns the one grouping that stands for all the cues."""
        return self.by_cue[0] if self.is_of_one_cue else self.sides


def balance(
    labels: np.ndarray, columns: Sequence[Column], found: Search | None, describe: Callable[[], np.ndarray]
) -> Balance | None:
    """Returns None if nothing was measured. `describe` gives a row of unit length for each image."""
    measures = [_one_hot(column) for column in columns]
    by_cue = [_by_value(column) for column in columns]
    if found and (found.presence or found.companions):
        in_the_sample = np.column_stack([*found.presence.values(), *found.companions])
        presence = _for_every_image(in_the_sample, found.rows, len(labels), describe)
        for name, values in zip(found.presence, presence.T, strict=False):
            has_it, separation = two_sides(values)
            if separation >= LEAST_SEPARATION or len(np.unique(values)) == 2:
                by_cue.append(Grouping((f"without {name}", f"with {name}"), has_it.astype(int)))
                values[:] = has_it  # How clearly an image shows it is no part of the cue.
        measures += np.hsplit(presence, presence.shape[1])
    if not measures:
        return None
    table = np.hstack(measures)
    weights, is_against = overlap(table, labels)
    is_model_labelled = len(measures) > len(columns) or any(column.model_labelled for column in columns)
    sides = Grouping(SIDES, is_against.astype(int))
    return Balance(table, weights, sides, by_cue, len(measures), bool(columns), is_model_labelled)


def _one_hot(column: Column) -> np.ndarray:
    commonest = np.argsort(-np.bincount(column.codes), kind="stable")[:MOST_VALUES]
    return np.asarray(column.codes[:, None] == commonest, float)


def _by_value(column: Column) -> Grouping:
    names = [f"{column.name}={value}" for value in column.values]
    return Grouping(names, np.where(column.known, column.codes, NO_GROUP))


def _for_every_image(values: np.ndarray, rows: list[int], count: int, describe: Callable[[], np.ndarray]) -> np.ndarray:
    """Estimates the cues of the images beyond the sample."""
    presence = np.zeros((count, values.shape[1]))
    if len(rows) < count:
        descriptions = describe()
        fitted_on = slice(MOST_TO_ESTIMATE_FROM)
        presence = Estimator(descriptions[rows][fitted_on], values[fitted_on])(descriptions)
    presence[rows] = values
    return presence
