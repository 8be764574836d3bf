"""A competition's submission has two columns: an image's id, and its class or the probability of a class."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitspur.data.formats import names, score_columns, scores, tables
from vitspur.data.formats.answers import Answers, Table
from vitspur.errors import InputError, first_few

THRESHOLD = 0.5


def columns_of(path: Path) -> tuple[str, str] | None:
    """Returns the columns of the ids and the answers, if the table has only those, beside pandas's unnamed index."""
    header = tables.widest_header(path)
    named = [name for name in header.names if name] if header else []
    return (named[0], named[1]) if len(named) == 2 else None


def holds_scores(cells: Sequence[str], classes: Sequence[str]) -> bool:
    """Tells a number that is not whole, and so no class. A stray cell beside it is then named as a faulty score."""
    known = set(map(scores.comparable, classes))
    others = [cell for cell in set(cells) if scores.comparable(cell) not in known]
    values = (score_columns.as_numbers([cell])[0] for cell in others)
    return any(math.isfinite(value) and not value.is_integer() for value in values)


def read_scores(table: Table, column: str, classes: Sequence[str], positive_class: str) -> tuple[Answers, str]:
    """Returns the answers, and a note on how the column was read."""
    if len(classes) != 2:
        raise InputError(
            f"{table.path} has one score an image, in {column}, but the data has {len(classes):,} classes. Give a "
            f"column for each, such as score_{classes[0]}."
        )
    positive = _positive(column, classes, positive_class, table.path)
    values = table.numbers([column])
    says_what_it_is = "logit" in column or score_columns.PROBABILITY.fullmatch(column)
    if not (says_what_it_is or 0 <= values.min() <= values.max() <= 1):
        raise InputError(
            f"{table.path}: {column} lies between {values.min():g} and {values.max():g}, so it is no probability. Call "
            f"it logit_{classes[positive]} for logits, or prob_{classes[positive]} for percentages."
        )
    logits = score_columns.as_logits(values, [column], table.path)
    predicted = np.where(logits[:, 1] >= logits[:, 0], positive, 1 - positive)
    note = f"Its {column} is the score of {classes[positive]}, which is predicted from a probability of {THRESHOLD}."
    return Answers(tuple(classes), predicted, logits[:, :: 1 if positive else -1], []), note


def _positive(column: str, classes: Sequence[str], named: str, path: Path) -> int:
    forms = [scores.comparable(name) for name in classes]
    stems = [column.removeprefix("is_"), *map(scores.comparable, score_columns.by_name([column], classes))]
    for stem in stems:
        if stem in forms:
            return forms.index(stem)
    truths = [names.TRUTHS.get(form) for form in forms]
    if set(truths) == {True, False}:
        return truths.index(True)
    if named in classes:
        return classes.index(named)
    raise InputError(
        f"{path}: {column} could be the probability of either class ({first_few(classes)}). Name its class, as in "
        f"--positive-class={classes[1]}."
    )
