"""Predictions from any tool are read from the columns `label,attribute,prediction`."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitspur.config import READER_OPTIONS
from vitspur.data.formats import attributes, names, scores, tables, units
from vitspur.data.formats.faults import Faults
from vitspur.data.records import SPLIT_NAMES, SPLITS, Column
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Predictions:
    classes: tuple[str, ...]
    attribute_values: tuple[str, ...]  # of the first attribute; a single empty name if there is none
    labels: np.ndarray
    attributes: np.ndarray
    predicted: np.ndarray
    columns: Sequence[Column] = ()  # all the attributes
    units: Sequence[str] = ()
    logits: np.ndarray | None = None
    warnings: Sequence[str] = ()


def read(path: Path, label: str, attribute: str, prediction: str, split: str | None, unit: str = "") -> Predictions:
    """Reads the columns of these names. Without a name, the attribute's column is `attribute`, and may be missing."""
    tables.check_file(path, "score")
    wanted = attributes.parse(attribute or "attribute", lambda name: tables.has_columns(path, [name]))
    used = [label, prediction, *attributes.columns_of(wanted)]
    if len({tables.heading(name) for name in used}) < len(used):
        raise InputError("One column cannot serve twice. Check --label-column and the like.")
    required, faults = [*(used if attribute else used[:2]), *filter(None, [unit])], Faults()
    if by_scores := prediction == "prediction" and not tables.has_columns(path, [prediction]):
        required.remove(prediction)
    try:
        header = tables.read_header(path, required)
    except tables.MissingColumnError as error:
        raise InputError(f"{error} Other names go in --label-column and the like.") from None
    unused = [name for name in header if name not in map(tables.heading, [*used, unit, "split"])]
    likely_units = [] if unit else units.likely_columns(unused)
    rows = _in_split(list(tables.each_row(path, required, [*used, "split", *likely_units], faults)), split)
    if by_scores and (known := sorted({names.as_name(row.cells[label]) for row in rows} - {""})):
        for row, answer in zip(
            rows, scores.highest(path, required, tuple(names.numbered("labels", known, str(path))), rows), strict=True
        ):
            row.cells[prediction] = answer
    for row, column in ((row, column) for row in rows for column in used[:2] if not row.cells[column]):
        faults.add(row.error(f"{column} is empty."), "Fill it in or remove the row.")
    if not (rows or faults):
        raise InputError(f"{path} has no rows{f' whose split is {split}' if split else ''}.")

    cells = {column: [names.as_name(row.cells[column]) for row in rows] for column in used}
    cells[prediction] = list(names.truths_like(cells[prediction], set(cells[label])))
    if not any(any(cells[column]) for column in used[2:]):
        wanted = {}
        log.warning(
            f"{path} gives no attribute, so the groups are the classes. Its columns are {first_few(header, 9)}."
        )
    classes = names.numbered("labels and predictions", [*cells[label], *cells[prediction]], str(path), faults)
    columns, warnings = attributes.build(wanted, cells, READER_OPTIONS["bins"], str(path), faults)
    faults.refuse(path)
    _check_predictions(path, set(cells[label]), set(cells[prediction]))
    first = columns[0] if columns else Column("", ("",), np.zeros(len(rows), int))
    for one in columns or [first]:
        names.check_groups(classes, one.values, str(path))

    labels, predicted = (np.array([classes[name] for name in cells[column]]) for column in used[:2])
    named_units = [names.as_unit(row.cells[unit]) for row in rows] if unit else []
    warnings += [*units.unread(rows, likely_units, "--unit-column"), *units.empty(named_units, unit)]
    logits = scores.beside_predictions(path, required, unused, tuple(classes), [row.line for row in rows], predicted)
    return Predictions(
        tuple(classes), first.values, labels, first.codes, predicted, columns, named_units, logits, warnings
    )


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
