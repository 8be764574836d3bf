"""`--predictions` names a table of `path,prediction`, which is joined to the data by path."""

from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats import answers, names, repeats, tables
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.repeats import plain
from vitspur.data.records import Record

KEY = "--predictions"


def read(
    path: Path, records: Sequence[Record], classes: Sequence[str], renaming: str, path_column: str
) -> tuple[answers.Answers, list[str]]:
    """Returns an answer for each record, and notes. The paths may be under `path`, `id` or the data's `path_column`."""
    tables.check_file(path, KEY)
    candidates = filter(None, ("path", path_column, "file_name", "id"))
    column = next((name for name in candidates if tables.has_columns(path, [name])), "path")
    has_predictions = tables.has_columns(path, ["prediction"])
    required = [column, "prediction"] if has_predictions else [column]
    unused = [name for name in tables.read_header(path, required) if name not in map(tables.heading, required)]
    faults = Faults()
    listed = list(tables.each_row(path, required, (), faults))
    distinct = repeats.each_once(listed, column, required, unused, faults)
    rows = _joined(path, distinct, column, records, faults)
    for row in rows:
        if has_predictions and not row.cells["prediction"]:
            faults.add(row.error(f"the prediction for {row.cells[column]} is empty."), "Fill it in.")
    faults.refuse(path)

    labels = [classes[record.label] for record in records]
    predictions = [names.as_name(row.cells["prediction"]) for row in rows] if has_predictions else None
    stored = answers.read(answers.Table(path, required, unused, rows, labels, predictions), classes, renaming)
    notes = repeats.note(len(listed) - len(distinct))
    if len(distinct) > len(rows):
        notes.append(f"{len(distinct) - len(rows):,} of its rows are of other images.")
    if stored.logits is None:
        notes.append("It has no score for each class, so there is no AUROC or calibration error.")
    return stored, notes


def _joined(
    path: Path, listed: list[tables.Row], column: str, records: Sequence[Record], faults: Faults
) -> list[tables.Row]:
    """Matches paths as the data lists them, or else as files, from the table's folder or the current one."""
    by_path: dict[str, tables.Row] = {}
    for row in listed:
        if row.cells[column]:
            by_path[plain(row.cells[column])] = row
        else:
            faults.add(row.error(f"{column} is empty."), "Fill it in or remove the row.")
    keys = [plain(record.id) for record in records]
    for base in (path.parent, Path()):
        matched = sum(key in by_path for key in keys)
        if matched == len(keys):
            break
        by_file = {plain(str(base.absolute() / name)): row for name, row in by_path.items()}
        files = [plain(str(record.image.absolute())) if isinstance(record.image, Path) else "" for record in records]
        if sum(file in by_file for file in files) > matched:
            by_path = by_file
            keys = files
    example = f" Its paths look like {listed[0].cells[column]}." if listed else ""
    for record, key in zip(records, keys, strict=True):
        if key not in by_path:
            faults.add(f"{path} has no row for {record.id}.", f"Give each image of the data one.{example}")
    return [by_path[key] for key in keys if key in by_path]
