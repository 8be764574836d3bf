"""Accuracy is reported by group, which is one class with one attribute value."""

import dataclasses
from typing import NotRequired, TypedDict

import numpy as np

from vitspur.data.records import Source, group_names
from vitspur.stats.intervals import effective_sizes, wilson
from vitspur.stats.scored import Scored


class GroupResult(TypedDict):
    count: int
    correct: int
    accuracy: float | None
    interval: list[float] | None
    units: NotRequired[int]


class SplitResult(TypedDict):
    count: int
    average: float
    train_weighted_average: float | None
    group_mean: float
    worst_group: float
    worst_group_name: str
    groups: dict[str, GroupResult]
    predicted: dict[str, int]


@dataclasses.dataclass(frozen=True)
class GroupCounts:
    count: np.ndarray  # examples, by class and attribute
    correct: np.ndarray  # those of them that were predicted rightly
    predicted: np.ndarray  # examples, by predicted class


@dataclasses.dataclass(frozen=True)
class Groups:
    classes: tuple[str, ...]
    attributes: tuple[str, ...]  # a single empty name if there is no attribute: groups are then classes
    train_counts: np.ndarray  # by class and attribute

    @property
    def names(self) -> list[str]:
        return group_names(self.classes, self.attributes)

    @property
    def affinity(self) -> np.ndarray:
        """Returns, by class and attribute, 1 where the two meet in training above chance, and -1 where below."""
        train = self.train_counts
        return np.sign(train * train.sum() - np.outer(train.sum(axis=1), train.sum(axis=0)))

    def count(self, labels: np.ndarray, attributes: np.ndarray, predicted: np.ndarray) -> GroupCounts:
        shape = self.train_counts.shape
        cells = labels * len(self.attributes) + attributes
        return GroupCounts(
            count=np.bincount(cells, minlength=self.train_counts.size).reshape(shape),
            correct=np.bincount(cells[labels == predicted], minlength=self.train_counts.size).reshape(shape),
            predicted=np.bincount(predicted, minlength=len(self.classes)),
        )


def groups_of(source: Source) -> Groups:
    return Groups(source.classes, source.attributes, source.group_counts("train"))


def group_result(correct: int, count: int) -> GroupResult:
    if not count:
        return GroupResult(count=0, correct=0, accuracy=None, interval=None)
    accuracy = correct / count
    return GroupResult(count=count, correct=correct, accuracy=accuracy, interval=wilson(accuracy, count).tolist())


def by_group(scored: Scored, attributes: np.ndarray, groups: Groups, counts: GroupCounts | None = None) -> SplitResult:
    """Returns a split's result. Where images belong together, the intervals count units.

    The answers are counted here unless the evaluation step that gave them has their `counts`.
    """
    counts = counts or groups.count(scored.labels, attributes, scored.predicted)
    cells = scored.labels * len(groups.attributes) + attributes
    size = groups.train_counts.size
    result = _summarise(counts, effective_sizes(cells, scored.units, size), groups)
    if scored.units is not None:
        units = np.bincount(np.unique(scored.units * size + cells) % size, minlength=size)
        for group, count in zip(result["groups"].values(), units.tolist(), strict=True):
            group["units"] = count
    return result


def _summarise(totals: GroupCounts, worth: np.ndarray, groups: Groups) -> SplitResult:
    """Leaves empty groups out. `worth` is each group's effective sample size."""
    counts = totals.count.ravel()
    correct = totals.correct.ravel()
    present = counts > 0
    names = groups.names
    accuracies = correct[present] / counts[present]
    train_counts = groups.train_counts.ravel()
    # A training group that this split lacks has a weight but no accuracy.
    unknown = train_counts[~present].any() or not train_counts.any()
    weighted = None if unknown else float(np.average(accuracies, weights=train_counts[present]))
    results = {name: group_result(0, 0) for name in names}
    columns = np.flatnonzero(present), counts[present], correct[present], wilson(accuracies, worth[present])
    for at, count, right, interval in zip(*(column.tolist() for column in columns), strict=True):
        results[names[at]] = GroupResult(count=count, correct=right, accuracy=right / count, interval=interval)
    return SplitResult(
        count=int(counts.sum()),
        average=float(correct.sum() / counts.sum()),
        train_weighted_average=weighted,
        group_mean=float(accuracies.mean()),
        worst_group=float(accuracies.min()),
        worst_group_name=names[np.flatnonzero(present)[accuracies.argmin()]],
        groups=results,
        predicted=dict(zip(groups.classes, totals.predicted.tolist(), strict=True)),
    )


def only_prediction(result: SplitResult) -> str | None:
    """Returns the class, if the model predicted the same one for everything."""
    return next((name for name, count in result["predicted"].items() if count == result["count"]), None)
