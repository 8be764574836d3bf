"""Predictions from any tool are read from the columns `label,attribute,prediction`."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from vitspur.config import READER_OPTIONS
from vitspur.data.formats import answers, attributes, names, repeats, tables, units
from vitspur.data.formats.columns import NO_COLUMN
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
    named_unit = "" if unit == NO_COLUMN else unit
    required = [*(used if attribute else used[:2]), *filter(None, [named_unit])]
    faults = Faults()
    by_scores = prediction == "prediction" and not tables.has_columns(path, [prediction])
    if by_scores:
        required.remove(prediction)
    try:
        header = tables.read_header(path, required)
    except tables.MissingColumnError as error:
        raise InputError(f"{error} Other names go in --label-column and the like.") from None
    unused = [name for name in header if name not in map(tables.heading, [*used, named_unit, "split"])]
    likely_units = [] if unit else units.likely_columns(unused)
    id_column = next((name for name in (*repeats.PATH_COLUMNS, *repeats.ID_COLUMNS) if name in unused), "")
    optional = [*used, "split", *likely_units, *filter(None, [id_column])]
    listed = _in_split(list(tables.each_row(path, required, optional, faults)), split)
    if id_column == "id":
        repeats.refuse_repeated_ids(listed, id_column)
    rows = repeats.each_once(listed, id_column, required, unused, faults) if id_column else listed
    for row, column in itertools.product(rows, [label] if by_scores else [label, prediction]):
        if not row.cells[column]:
            faults.add(row.error(f"{column} is empty."), "Fill it in or remove the row.")
    if not (rows or faults):
        raise InputError(f"{path} has no rows{f' whose split is {split}' if split else ''}.")

    cells = {column: [names.as_name(row.cells[column]) for row in rows] for column in used}
    if not any(any(cells[column]) for column in used[2:]):
        wanted = {}
        log.warning(
            f"{path} gives no attribute, so the groups are the classes. Its columns are {first_few(header, 9)}."
        )
    labelled = names.numbered("labels", cells[label], str(path), faults)
    columns, warnings = attributes.build(wanted, cells, READER_OPTIONS["bins"], str(path), faults)
    faults.refuse(path)
    first = columns[0] if columns else Column("", ("",), np.zeros(len(rows), int))
    _check_groups(labelled, columns or [first], path)

    table = answers.Table(path, required, unused, rows, cells[label], None if by_scores else cells[prediction])
    predicted = answers.read(table, tuple(labelled))
    classes = names.numbered("labels and predictions", predicted.classes, str(path))
    _check_groups(classes, columns or [first], path)
    places = np.array([classes[name] for name in predicted.classes])
    never_predicted = np.setdiff1d(range(len(labelled)), predicted.predicted)
    if len(never_predicted):
        listed_classes = first_few([predicted.classes[place] for place in never_predicted])
        warnings.append(f"No row predicts {listed_classes}. If that is no class but a missing label, remove its rows.")

    unit_column, on_units = (named_unit, []) if unit else units.chosen(rows, likely_units, "--unit-column")
    named_units = [names.as_unit(row.cells[unit_column]) for row in rows] if unit_column else []
    warnings += [*predicted.warnings, *repeats.note(len(listed) - len(rows))]
    warnings += [*on_units, *units.empty(named_units, unit_column)]
    return Predictions(
        classes=tuple(classes),
        attribute_values=first.values,
        labels=np.array([classes[name] for name in cells[label]]),
        attributes=first.codes,
        predicted=places[predicted.predicted],
        columns=columns,
        units=named_units,
        logits=None if predicted.logits is None else predicted.logits[:, np.argsort(places)],
        warnings=warnings,
    )


def _check_groups(classes: Collection[str], columns: Sequence[Column], path: Path) -> None:
    for column in columns:
        names.check_groups(classes, column.values, str(path))


def _in_split(rows: list[tables.Row], split: str | None) -> list[tables.Row]:
    if split:
        return [row for row in rows if SPLITS[row.code("split", SPLIT_NAMES)] == split]
    if len(splits := sorted({names.as_name(row.cells["split"]).lower() for row in rows})) > 1:
        raise InputError(f"{rows[0].path} mixes the splits {first_few(splits)}. Name one, as in --split=test.")
    return rows
