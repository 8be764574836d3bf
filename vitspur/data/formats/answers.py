"""A table's predictions and scores become a model's answers. `score` and `audit` both read them here."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vitspur.data.formats import class_map, names, score_columns, scores, tables
from vitspur.data.formats.class_map import ClassMap
from vitspur.data.formats.faults import Faults
from vitspur.errors import InputError, first_few

LEAST_AGREEMENT = 0.8  # of the predictions with the highest scores
FRACTION = re.compile(r"-?\d*[.,]\d+([eE]-?\d+)?|\d[eE]-\d+")


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    required: Sequence[str]  # the columns that its header is known by
    unused: Sequence[str]  # those that may hold scores
    rows: Sequence[tables.Row]
    labels: Sequence[str]
    predictions: Sequence[str] | None  # if it has such a column

    def numbers(self, columns: Sequence[str]) -> np.ndarray:
        return score_columns.read(self.path, self.required, columns, [row.line for row in self.rows])


class Answers(NamedTuple):
    classes: tuple[str, ...]  # the data's, and then any that only the model has
    predicted: np.ndarray
    logits: np.ndarray | None
    warnings: list[str]


class _Scores(NamedTuple):
    columns: dict[str, str]  # by the model's name for each class
    values: np.ndarray


class _UnusableError(InputError):
    """Columns that look like scores are none for these classes. Predictions can do without them."""


def read(table: Table, classes: Sequence[str], renaming: str = "") -> Answers:
    """`renaming` is the user's class map. Without one, a class that the data lacks counts as a mistake."""
    if table.predictions is not None and not renaming:
        table = dataclasses.replace(table, predictions=names.truths_like(table.predictions, classes))
        _refuse_other_spellings(table, classes)
    try:
        scores = _scores(table, classes)
        answers = _matched(table, classes, renaming, scores)
        unread = [column for column in table.unused if not (scores and column in scores.columns.values())]
        reason = f"A score's column is named after its class, as in score_{classes[0]}."
    except _UnusableError as error:
        if table.predictions is None:
            raise InputError(f"{table.path} has no column prediction. {error}") from None
        answers = _matched(table, classes, renaming, None)
        unread = list(table.unused)
        reason = str(error)
    unread = [
        column
        for column in unread
        if score_columns.SCORE_LIKE.fullmatch(column) or column in reason.replace(",", " ").split()
    ]
    if unread:
        answers.warnings.append(f"Not read: {first_few(unread)}. {reason}")
    return answers


def _refuse_other_spellings(table: Table, classes: Sequence[str]) -> None:
    """Refuses predictions that are scores, or that call a class by another name than the labels do."""
    assert table.predictions is not None
    known = set(map(scores.comparable, classes))
    predicted = {name: scores.comparable(name) for name in set(table.predictions)}
    strange = sorted(name for name, form in predicted.items() if form not in known)
    sizes = collections.Counter(table.labels)
    pairs = collections.Counter(zip(table.labels, table.predictions, strict=True))
    in_place_of_a_label = any(
        count > max(2, sizes[label] / 2)
        and predicted[name] not in known
        and scores.comparable(label) not in predicted.values()
        for (label, name), count in pairs.items()
    )
    if len(strange) == len(predicted) or in_place_of_a_label or any(map(FRACTION.fullmatch, strange)):
        raise InputError(
            f"{table.path}: the predictions ({first_few(strange)}) are not among the labels ({first_few(classes)}). "
            f"Write both with the same names or numbers, and no probabilities. An audit also takes {class_map.KEY}."
        )


def _scores(table: Table, classes: Sequence[str]) -> _Scores | None:
    every_name = list(dict.fromkeys([*classes, *sorted(set(table.predictions or ()))]))
    named = score_columns.by_name(table.unused, every_name)
    numbered = score_columns.by_number(table.unused)
    is_named = len(named.keys() & set(every_name)) >= min(len(numbered), len(classes))
    columns = list((named if is_named else numbered).values())
    if not columns:
        if table.predictions is None:
            raise _UnusableError(
                f"Nor has it one for each class, such as score_{classes[0]}. For `score`, other names go in "
                "--prediction-column. An audit also takes a submission, which has only an id and the answer."
            )
        return None
    scores = _Scores(named, table.numbers(columns))
    _refuse_ranks(table, columns, scores.values, are_numbered=set(columns) == set(numbered.values()))
    if is_named:
        return _of_classes_alone(table, scores, every_name)
    return scores._replace(columns=_in_their_order(table, numbered, scores.values, classes))


def _refuse_ranks(table: Table, columns: list[str], values: np.ndarray, are_numbered: bool) -> None:
    if score_columns.are_ranks(values):
        raise _UnusableError(f"{first_few(columns)} hold ranks, of which the least or the greatest may be the best.")
    is_constant = len(set(table.predictions or ())) == 1
    if are_numbered and len(columns) > 1 and (np.diff(values) <= 0).all() and not is_constant:
        raise _UnusableError(f"{first_few(columns)} fall in every row, so they are the top scores, and no class's.")


def _of_classes_alone(table: Table, given: _Scores, known: Sequence[str]) -> _Scores | None:
    """Leaves out the columns that are only named like a class's, such as p_value, and one-hot labels."""
    is_known = np.array([name in known for name in given.columns])
    are_bare = all(scores.comparable(name) == scores.comparable(column) for name, column in given.columns.items())
    if are_bare and table.predictions is not None and np.isin(given.values, (0, 1)).all():
        return None
    if are_bare and not score_columns.add_up(given.values):
        _refuse_other_fractions(table, list(given.columns.values()))
    if (
        is_known.sum() > 1
        and score_columns.add_up(given.values[:, is_known])
        and not score_columns.add_up(given.values)
    ):
        columns = {name: column for name, column in given.columns.items() if name in known}
        return _Scores(columns, given.values[:, is_known])
    return given


def _refuse_other_fractions(table: Table, columns: list[str]) -> None:
    others = [column for column in table.unused if column and column not in columns]
    first = next(tables.each_row(table.path, table.required, others, Faults()))
    fractions = [column for column in others if FRACTION.fullmatch(first.cells[column])]
    if fractions:
        raise _UnusableError(
            f"Beside {first_few(columns)}, {first_few(fractions)} could be a class's too. Call each score_<class>."
        )


def _in_their_order(
    table: Table, numbered: dict[int, str], values: np.ndarray, classes: Sequence[str]
) -> dict[str, str]:
    """Returns the class of each numbered column. Where loaders would number them differently, the predictions say."""
    known = set(map(scores.comparable, classes))
    others = sorted({name for name in table.predictions or () if scores.comparable(name) not in known})
    order = [*classes, *others]
    listed = first_few(list(numbered.values()))
    is_one_of_two = len(order) == 2 and len(numbered) == 1 and max(numbered) < 2
    if list(numbered) != list(range(len(order))) and not is_one_of_two:
        raise _UnusableError(f"{listed} do not count the {len(order):,} classes from 0. Call each score_<class>.")
    if rival := names.other_order(order):
        highest = values.argmax(axis=1)
        fitting = [
            candidate
            for candidate in (order, rival)
            if [candidate[place] for place in highest] == list(table.predictions or ())
        ]
        if len(fitting) != 1:
            raise _UnusableError(
                f"{listed} could count the classes as {first_few(order, 12)}, or as {first_few(rival, 12)}. "
                "Call each score_<class>."
            )
        order = fitting[0]
    return {order[number]: column for number, column in numbered.items()}


def _matched(table: Table, classes: Sequence[str], renaming: str, scores: _Scores | None) -> Answers:
    own = sorted({*(table.predictions or ()), *(scores.columns if scores else ())})
    matched = class_map.match(own, classes, renaming or class_map.KEEP_OTHERS, by_number=False, whole=False)
    target_of = dict(zip(own, matched.targets.tolist(), strict=True))
    logits = _logits(table, scores, matched.classes, target_of) if scores else None
    warnings = []
    if extra := matched.classes[len(classes) :]:
        warnings.append(f"No row has the label {first_few(extra)}, so those predictions count as wrong.")
    if table.predictions is None:
        assert logits is not None
        return Answers(matched.classes, _highest(table, logits), logits, warnings)

    if left_out := sorted(name for name in set(table.predictions) if target_of[name] < 0):
        raise InputError(
            f"{class_map.KEY} leaves out {first_few(left_out)}, which {table.path} predicts. Give them a class."
        )
    predicted = np.array([target_of[name] for name in table.predictions])
    if scores and logits is not None and not _agree(logits, predicted):
        listed = first_few(list(scores.columns.values()))
        raise _UnusableError(f"The scores in {listed} go against the predictions. Check which class each is of.")
    return Answers(matched.classes, predicted, logits, warnings)


def _logits(table: Table, scores: _Scores, classes: tuple[str, ...], target_of: dict[str, int]) -> np.ndarray:
    columns = list(scores.columns.values())
    targets = [target_of[name] for name in scores.columns]
    if len(columns) == 1 and len(classes) == 2 and targets[0] >= 0 and table.predictions is not None:
        targets.insert(0, 1 - targets[0])
    if absent := [classes[place] for place in np.setdiff1d(range(len(classes)), targets)]:
        raise _UnusableError(f"There are scores in {first_few(columns)} but none for {first_few(absent)}.")
    return ClassMap(classes, np.array(targets)).merge(score_columns.as_logits(scores.values, columns, table.path))


def _highest(table: Table, logits: np.ndarray) -> np.ndarray:
    tied = np.flatnonzero((logits == logits.max(axis=1, keepdims=True)).sum(axis=1) > 1)
    if len(tied):
        raise table.rows[tied[0]].error("two classes have the highest score. Add a column prediction.")
    return np.asarray(logits.argmax(axis=1))


def _agree(logits: np.ndarray, predicted: np.ndarray) -> bool:
    if logits.shape[1] > 2:
        return bool(np.mean(logits[np.arange(len(logits)), predicted] >= logits.max(axis=1)) > LEAST_AGREEMENT)
    # At whatever threshold, the images of the second class must be those with its higher scores.
    chosen = predicted == 1
    margins = logits[:, 1] - logits[:, 0]
    return bool(chosen.all() or not chosen.any() or np.median(margins[chosen]) > np.median(margins[~chosen]))
