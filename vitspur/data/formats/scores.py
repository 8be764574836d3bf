"""A model's scores may be logits or probabilities, and a table may have a column of them for each class."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vitspur.data.formats import names, tables
from vitspur.data.formats.faults import Faults
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

PREFIXES = ("logit_", "logits_", "score_", "scores_", "probability_", "proba_", "prob_", "p_", "")
SUFFIXES = ("_logit", "_score", "_probability", "_proba", "_prob")
LEAST = 1e-300  # stands for a probability of 0, whose logarithm is not finite
LEAST_AGREEMENT = 0.8  # of the predictions with the highest scores


def comparable(name: str) -> str:
    """Returns the form in which a model's class and the data's are the same."""
    return re.sub(r"^label_(?=\d+$)", "", tables.heading(names.look(names.as_name(name))))


def are_probabilities(scores: np.ndarray) -> bool:
    """Tells rows of shares that add up to 1, even if they were rounded to two decimals."""
    tolerance = min(0.005 * scores.shape[1] + 1e-3, 0.1)
    return bool(scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() <= tolerance)


def as_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(LEAST)).astype(np.float32)


def beside_predictions(
    path: Path,
    required: Sequence[str],
    header: Sequence[str],
    classes: Sequence[str],
    lines: Sequence[int],
    predicted: np.ndarray,
) -> np.ndarray | None:
    """Returns the logits of the table's score columns, or None if it has none that can be trusted."""
    if not (columns := _columns(header, classes)):
        return None
    logits = _read(path, required, columns, lines)
    if set(columns.values()) <= set(map(comparable, classes)) and np.isin(logits, as_logits(np.arange(2))).all():
        return None  # They are one-hot labels or predictions.
    rows, chosen = np.arange(len(logits)), predicted == 1
    if len(classes) > 2:
        agree = np.mean(logits[rows, predicted] >= logits.max(axis=1)) > LEAST_AGREEMENT
    else:  # At whatever threshold, the images of the second class must be those with its higher scores.
        margins = logits[:, 1] - logits[:, 0]
        agree = chosen.all() or not chosen.any() or np.median(margins[chosen]) > np.median(margins[~chosen])
    if not agree:
        listed = first_few(list(columns.values()))
        log.warning(
            f"The scores in {listed} go against the predictions, so they are not read. Name them score_<class>."
        )
    return logits if agree else None


def highest(path: Path, required: Sequence[str], classes: Sequence[str], rows: Sequence[tables.Row]) -> list[str]:
    """Returns each row's class of the highest score, for a table that lacks the column of predictions."""
    header = [name for name in tables.read_header(path, required) if name not in map(tables.heading, required)]
    if not len(columns := _columns(header, classes)) == len(classes) > 1:
        raise InputError(
            f"{path} has no column prediction, nor one for each class, such as score_{classes[0]}. "
            "For `score`, other names go in --prediction-column."
        )
    logits = _read(path, required, columns, [row.line for row in rows])
    if len(tied := np.flatnonzero((logits == logits.max(axis=1, keepdims=True)).sum(axis=1) > 1)):
        raise rows[tied[0]].error("two classes have the highest score. Add a column prediction.")
    return [classes[place] for place in logits.argmax(axis=1)]


def _columns(header: Sequence[str], classes: Sequence[str]) -> dict[int, str]:
    """Returns the score column of each class, or of one of two classes, or nothing.

    Failing their names, `logit_0` and the like may count the classes, as vitspur's own predictions do.
    """
    spellings = [[comparable(name) for name in classes], list(map(str, range(len(classes))))]
    forms = [*(f"{prefix}{{}}" for prefix in PREFIXES), *(f"{{}}{suffix}" for suffix in SUFFIXES)]
    present = {names.look(column): column for column in header}
    found = [
        {label: present[column] for label, name in enumerate(spelling) if (column := form.format(name)) in present}
        for spelling in spellings
        for form in forms
        if spelling is spellings[0] or (form != "{}" and form.format(len(classes)) not in present)
    ]
    # By itself, a column that is just called after a class may be anything.
    best = max((one for one in found if len(one) != 1 or not {*one.values()} & {*spellings[0]}), key=len, default={})
    if len(best) < len(classes) and (len(best) > 1 or len(classes) > 2):
        if len(best) > 1:
            absent = first_few([name for label, name in enumerate(classes) if label not in best])
            log.warning(f"There are scores in {first_few(list(best.values()))} but none for {absent}, so none is read.")
        return {}
    return best


def _read(path: Path, required: Sequence[str], columns: Mapping[int, str], lines: Sequence[int]) -> np.ndarray:
    """Returns the logits in these lines of the table. It is read a row at a time, as classes can be many."""
    faults, places = Faults(), {line: place for place, line in enumerate(lines)}
    wanted = list(columns.values())
    scores = np.zeros((len(lines), max(len(columns), 2)), np.float32 if len(columns) > 2 else float)
    for row in tables.each_row(path, required, wanted, faults):
        if row.line in places:
            try:
                numbers = list(map(float, "\0".join(map(row.cells.__getitem__, wanted)).replace(",", ".").split("\0")))
            except ValueError:
                numbers = [math.nan]
            if len(numbers) != len(wanted) or not all(abs(number) < 1e30 for number in (sum(numbers), max(numbers))):
                problem = row.error(f"a score of {row.cells[required[0]]} is empty, or no finite number.")
                faults.add(problem, "Give every class a score in every row.")
                continue
            scores[places[row.line], list(columns) if len(columns) == 1 else slice(None)] = numbers
    faults.refuse(path)
    named_logits = all("logit" in column for column in columns.values())
    if len(columns) == 1 and not named_logits and 0 <= scores.min() <= scores.max() <= 1:
        scores[:, 1 - next(iter(columns))] = 1 - scores.sum(axis=1)
    if not named_logits and are_probabilities(scores):
        return np.concatenate([as_logits(part) for part in np.array_split(scores, 1 + scores.size // 1_000_000)])
    if not named_logits and scores.min() >= 0 and (scores.max() <= 1 or are_probabilities(scores / 100)):
        raise InputError(
            f"{path}: the scores in {first_few(list(columns.values()))} look like probabilities, but do not add up to "
            "1 in every row. Make them add up, or name the columns logit_<class> if they are logits."
        )
    return scores.astype(np.float32, copy=False)
