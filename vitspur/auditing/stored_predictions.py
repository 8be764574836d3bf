"""`--predictions` names a table of `path,prediction`, which is joined to the data by path."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from vitspur.classifiers import class_map
from vitspur.data.formats import names, scores, tables
from vitspur.data.formats.faults import Faults
from vitspur.data.records import Record
from vitspur.errors import InputError, first_few

KEY = "--predictions"


class Stored(NamedTuple):
    classes: tuple[str, ...]  # the data's, and then any that only the predictions have
    predicted: np.ndarray
    logits: np.ndarray | None
    notes: list[str]


def read(path: Path, records: Sequence[Record], classes: Sequence[str], renaming: str, path_column: str) -> Stored:
    """Returns a prediction for each record. The paths may be under `path`, `id` or the data's own `path_column`."""
    tables.check_file(path, KEY)
    column = next(
        (one for one in ("path", path_column, "file_name", "id") if one and tables.has_columns(path, [one])), "path"
    )
    required, faults = [column, *["prediction"] * tables.has_columns(path, ["prediction"])], Faults()
    header = tables.read_header(path, required)
    listed = list(tables.each_row(path, required, ["prediction"], faults))
    rows = _joined(path, listed, column, records, faults)
    if "prediction" not in required and not faults:
        for row, answer in zip(rows, scores.highest(path, required, classes, rows), strict=True):
            row.cells["prediction"] = answer
    for row in (row for row in rows if "prediction" in required and not row.cells["prediction"]):
        faults.add(row.error(f"the prediction for {row.cells[column]} is empty."), "Fill it in.")
    faults.refuse(path)

    answers = [names.as_name(row.cells["prediction"]) for row in rows]
    answers = answers if renaming else list(names.truths_like(answers, classes))
    said = {name: place for place, name in enumerate(sorted(set(answers)))}
    matched = class_map.match(list(said), classes, renaming, by_number=False, whole=False)
    if left_out := [name for name, target in zip(said, matched.targets, strict=True) if target < 0]:
        raise InputError(f"{class_map.KEY} leaves out {first_few(left_out)}, which {path} predicts. Give them a class.")
    predicted = matched.targets[[said[answer] for answer in answers]]
    others = [name for name in header if name not in map(tables.heading, required)]
    # A score column goes by the name that the predictions have, if just one of those means the class.
    spelt = {target: name for name, target in zip(said, matched.targets.tolist(), strict=True)}
    spellings = (
        [spelt.get(place, name) for place, name in enumerate(matched.classes)] if len(spelt) == len(said) else []
    )
    logits = None
    for columns in filter(None, dict.fromkeys([tuple(spellings), matched.classes])):
        if logits is None:
            logits = scores.beside_predictions(path, required, others, columns, [row.line for row in rows], predicted)
    notes = [f"{len(listed) - len(rows):,} of its rows are of other images."] * (len(listed) > len(rows))
    notes += ["It has no score for each class, so there is no AUROC or calibration error."] * (logits is None)
    return Stored(matched.classes, predicted, logits, notes)


def _joined(
    path: Path, listed: list[tables.Row], column: str, records: Sequence[Record], faults: Faults
) -> list[tables.Row]:
    """Matches paths as the data lists them, or else as files, from the table's folder or the current one."""
    first: dict[str, tables.Row] = {}
    for row in listed:
        if not row.cells[column]:
            faults.add(row.error(f"{column} is empty."), "Fill it in or remove the row.")
        elif (earlier := first.setdefault(_plain(row.cells[column]), row)) is not row:
            faults.add(row.error(f"{row.cells[column]} is on line {earlier.line} too."), "List each image once.")
    keys = [_plain(record.id) for record in records]
    for base in (path.parent, Path()):
        if not all(key in first for key in keys):
            as_files = {_plain(str(base.absolute() / name)): row for name, row in first.items()}
            files = [_plain(str(one.image.absolute())) if isinstance(one.image, Path) else "" for one in records]
            if sum(file in as_files for file in files) > sum(key in first for key in keys):
                first, keys = as_files, files
    example = f" Its paths look like {listed[0].cells[column]}." if listed else ""
    for record in (record for record, key in zip(records, keys, strict=True) if key not in first):
        faults.add(f"{path} has no row for {record.id}.", f"Give each image of the data one.{example}")
    return [first[key] for key in keys if key in first]


def _plain(path: str) -> str:
    return os.path.normpath(normalize("NFC", path).replace("\\", "/"))
