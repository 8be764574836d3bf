"""A table may have a column of scores for each class: logits, probabilities or percentages."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitspur.data.formats import names, scores, tables
from vitspur.data.formats.faults import Faults
from vitspur.errors import InputError, first_few

PREFIXES = ("logit_", "logits_", "score_", "scores_", "probability_", "proba_", "prob_", "p_")
SUFFIXES = ("_logit", "_score", "_probability", "_proba", "_prob")
FORMS = [*((prefix, "") for prefix in PREFIXES), *(("", suffix) for suffix in SUFFIXES)]
SCORE_LIKE = re.compile(r"(.*_)?(logits?|scores?|prob[a-z]*|conf(idence)?|rank|top_?\d+)(_.*|\d+)?")
PROBABILITY = re.compile(r"p_.*|prob[a-z]*_.*|.*_prob[a-z]*")


def by_name(header: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """Returns the column of each class that has one, and of any other class whose column is named alike."""
    known = {scores.comparable(name): name for name in classes}
    best: dict[str, str] = {}
    most = 0
    for prefix, suffix in FORMS:
        stems = _stems(header, prefix, suffix)
        count = len(stems.keys() & known.keys())
        if count > most:
            best = {known.get(stem, stem): column for stem, column in stems.items()}
            most = count
    # By itself, a column that is just called after a class may be anything.
    bare = {known[stem]: column for stem, column in _stems(header, "", "").items() if stem in known}
    return bare if len(bare) > max(most, 1) else best


def by_number(header: Sequence[str]) -> dict[int, str]:
    """Returns the columns that count the classes, as `logit_0` does in vitspur's own predictions."""
    matches = (
        {int(stem): column for stem, column in _stems(header, *form).items() if re.fullmatch(r"\d{1,6}", stem)}
        for form in FORMS
    )
    return dict(sorted(max(matches, key=len).items()))


def by_stem(header: Sequence[str]) -> dict[str, str]:
    """Returns the columns that are named as scores in the commonest way, by the rest of their names."""
    return max((_stems(header, *form) for form in FORMS), key=len)


def _stems(header: Sequence[str], prefix: str, suffix: str) -> dict[str, str]:
    pattern = re.compile(f"{prefix}(.+){suffix}")
    matches = ((pattern.fullmatch(names.look(column)), column) for column in header)
    return {scores.comparable(match[1]): column for match, column in matches if match}


def read(path: Path, required: Sequence[str], columns: Sequence[str], lines: Sequence[int]) -> np.ndarray:
    """Returns the numbers in these lines of the table. It is read a row at a time, as classes can be many."""
    faults = Faults()
    places = {line: place for place, line in enumerate(lines)}
    values = np.zeros((len(lines), len(columns)), np.float32 if len(columns) > 2 else float)
    for row in tables.each_row(path, required, columns, faults):
        if row.line not in places:
            continue
        numbers = as_numbers([row.cells[column] for column in columns])
        if len(numbers) == len(columns) and abs(sum(numbers)) < 1e30 and max(numbers) < 1e30:
            values[places[row.line]] = numbers
        else:
            problem = row.error(f"a score of {row.cells[required[0]]} is empty, or no finite number.")
            faults.add(problem, "Give every class a score in every row.")
    faults.refuse(path)
    return values


def as_numbers(cells: Sequence[str]) -> list[float]:
    text = "\0".join(cells).replace(",", ".")  # One pass over the row is quicker than one for each cell.
    try:
        if "%" not in text:
            return list(map(float, text.split("\0")))
        return [float(cell[:-1]) / 100 if cell.endswith("%") else float(cell) for cell in text.split("\0")]
    except ValueError:
        return [math.nan]


def are_ranks(values: np.ndarray) -> bool:
    """Tells places in an order: of the classes within each row, or of the rows within one column."""
    count = values.shape[1] if values.shape[1] > 1 else len(values)
    if not (values == values.round()).all() or values.min() < 0 or not 1 < values.max() <= count:
        return False
    ordered = np.sort(values, axis=1) if values.shape[1] > 1 else np.sort(values.T)
    return bool((np.diff(ordered) == 1).all() or (values.shape[1] > 1 and values.min() == 1))


def add_up(values: np.ndarray) -> bool:
    return scores.are_probabilities(values) or scores.are_probabilities(values / 100)


def as_logits(values: np.ndarray, columns: Sequence[str], path: Path) -> np.ndarray:
    """Returns a logit for each column. A single one gets that of the other class in front."""
    if all("logit" in column for column in columns):
        return scores.for_each_class(values).astype(np.float32, copy=False)
    named_probabilities = all(map(PROBABILITY.fullmatch, columns))
    if values.shape[1] == 1:
        return _of_one_column(values, named_probabilities, f"{path}: the scores in {columns[0]}")
    for scale in (1, 100):
        if scores.are_probabilities(values / scale):
            parts = np.array_split(values, 1 + values.size // 1_000_000)
            return np.concatenate([scores.as_logits(part / scale) for part in parts])
    are_logarithms = values.max() <= 0 and scores.are_probabilities(np.exp(values))
    if (named_probabilities and not are_logarithms) or 0 <= values.min() <= values.max() <= 1:
        raise InputError(
            f"{path}: the scores in {first_few(columns)} look like probabilities or percentages, but do not add up to "
            "1 in every row. Give every class's, and no sigmoids, or name the columns logit_<class> if they are logits."
        )
    return values.astype(np.float32, copy=False)


def of_sigmoids(values: np.ndarray, columns: Sequence[str], path: Path) -> np.ndarray:
    """Returns the logits of independent labels. All the columns are read alike, as a rare label's may never be high."""
    if all("logit" in column for column in columns):
        return values.astype(np.float32)
    which = f"{path}: the scores in {first_few(columns)}"
    both = _of_one_column(values.reshape(-1, 1), all(map(PROBABILITY.fullmatch, columns)), which)
    return np.diff(both).reshape(values.shape)


def _of_one_column(values: np.ndarray, named_probabilities: bool, which: str) -> np.ndarray:
    if named_probabilities and 1.01 < values.max() <= 100:
        values = values / 100
    if 0 <= values.min() <= values.max() <= 1:
        return scores.as_logits(np.hstack([1 - values, values]))
    if values.min() < 0 < values.max() and not named_probabilities:
        return scores.for_each_class(values).astype(np.float32)
    raise InputError(
        f"{which} lie between {values.min():g} and {values.max():g}. Name the column prob_<class> for probabilities "
        "or percentages, or logit_<class> for logits."
    )
