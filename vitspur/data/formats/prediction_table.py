"""Predictions from any tool are read from the columns `label,attribute,prediction`."""

import dataclasses
import logging
import re
from pathlib import Path

import numpy as np

from vitspur.data.formats import names, tables
from vitspur.data.records import SPLIT_NAMES, SPLITS
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Predictions:
    classes: tuple[str, ...]
    attribute_values: tuple[str, ...]  # a single empty name if there is no attribute
    labels: np.ndarray
    attributes: np.ndarray
    predicted: np.ndarray


def read(path: Path, label: str, attribute: str, prediction: str, split: str | None) -> Predictions:
    """Reads the columns of these names. Without a name, the attribute's column is `attribute`, and may be missing."""
    tables.check_file(path, "score")
    required, column = [label, prediction, *filter(None, [attribute])], attribute or "attribute"
    if len({tables.heading(name) for name in (label, column, prediction)}) < 3:
        raise InputError("One column cannot serve twice. Check --label-column and the like.")
    try:
        header, rows = tables.read_table(path, required, optional=[column, "split"])
    except tables.MissingColumnError as error:
        raise InputError(f"{error} Other names go in --label-column and the like.") from None
    if not (rows := _in_split(rows, split)):
        raise InputError(f"{path} has no rows{f' whose split is {split}' if split else ''}.")

    labels, predicted = ([names.as_name(row.filled(name)) for row in rows] for name in (label, prediction))
    if any(row.cells[column] for row in rows):
        values = [names.as_name(row.filled(column)) for row in rows]
    else:
        values = [""] * len(rows)
        log.warning(
            f"{path} gives no attribute, so the groups are the classes. Its columns are {first_few(header, 9)}."
        )
    classes = names.numbered("labels and predictions", [*labels, *predicted], str(path))
    _check_predictions(path, set(labels), set(predicted))
    attributes = names.numbered("attribute values", values, str(path))
    names.check_groups(classes, attributes, str(path))
    columns = ((classes, labels), (attributes, values), (classes, predicted))
    numbers = (np.array([known[name] for name in cells]) for known, cells in columns)
    return Predictions(tuple(classes), tuple(attributes), *numbers)


def _in_split(rows: list[tables.Row], split: str | None) -> list[tables.Row]:
    if split:
        return [row for row in rows if SPLITS[row.code("split", SPLIT_NAMES)] == split]
    if len(found := sorted({names.as_name(row.cells["split"]).lower() for row in rows})) > 1:
        raise InputError(f"{rows[0].path} mixes the splits {first_few(found)}. Name one, as in --split=test.")
    return rows


def _check_predictions(path: Path, labels: set[str], predicted: set[str]) -> None:
    """Refuses scores or numbers in place of names. A class that is predicted but never the label can be right."""
    strange = sorted(predicted - labels)
    if len(strange) == len(predicted) or any(
        re.fullmatch(r"-?\d*[.,]\d+([eE]-?\d+)?|\d[eE]-\d+", name) for name in strange
    ):
        raise InputError(
            f"{path}: the predictions ({first_few(strange)}) are not among the labels ({first_few(sorted(labels))}). "
            "Write both columns with the same names or numbers, and no probabilities."
        )
    if strange:
        log.warning(f"No row has the label {first_few(strange)}, so those predictions count as wrong.")
    if unused := sorted(labels - predicted):
        log.warning(f"No row predicts {first_few(unused)}. If that is no class but a missing label, remove its rows.")
