"""`--predictions` names a table of `path,prediction`, which is joined to the data by path."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vitspur.data.formats import answers, folders, names, repeats, score_columns, scores, submissions, tables
from vitspur.data.formats.answers import Answers
from vitspur.data.formats.class_map import OneLabel
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.repeats import plain
from vitspur.data.records import Record

KEY = "--predictions"
ID_COLUMNS = ("file_name", "id", *repeats.PATH_COLUMNS, *repeats.ID_COLUMNS)


class Asked(NamedTuple):
    renaming: str
    path_column: str  # the data's
    positive_class: str
    data: Path


class _Joined(NamedTuple):
    rows: list[tables.Row]  # one for each record
    unused: list[str]  # columns
    notes: list[str]


def read(path: Path, records: Sequence[Record], classes: Sequence[str], asked: Asked) -> tuple[Answers, list[str]]:
    """Returns an answer for each record, and notes."""
    tables.check_file(path, KEY)
    column = _id_column(path, asked.path_column)
    answer_column = "prediction" if tables.has_columns(path, ["prediction"]) else ""
    pair = submissions.columns_of(path) or ()
    is_submission = column in pair and path.resolve() != asked.data.expanduser().resolve()
    if is_submission:
        answer_column = pair[1 - pair.index(column)]
    required = [column, *filter(None, [answer_column])]
    rows, unused, notes = _join(path, required, records)

    labels = [classes[record.label] for record in records]
    cells = [names.as_name(row.cells[answer_column]) for row in rows] if answer_column else None
    table = answers.Table(path, required, unused, rows, labels, cells)
    if is_submission and cells and (submissions.holds_scores(cells, classes) or _is_a_score(answer_column, classes)):
        stored, note = submissions.read_scores(table, answer_column, classes, asked.positive_class)
        return stored, [note, *notes]
    stored = answers.read(table, classes, asked.renaming)
    if stored.logits is None:
        notes.append("It has no score for each class, so there is no AUROC or calibration error.")
    return stored, notes


def label_columns(path: Path, path_column: str) -> dict[str, str]:
    """Returns the column of each label's scores: those named as scores, or else all but the images'."""
    tables.check_file(path, KEY)
    column = _id_column(path, path_column)
    others = [name for name in tables.read_header(path, [column]) if name and name != tables.heading(column)]
    return score_columns.by_stem(others) or {name: name for name in others}


def of_a_label(path: Path, records: Sequence[Record], label: OneLabel, path_column: str) -> tuple[Answers, list[str]]:
    """Returns the answers about one label, which is predicted from a probability of 0.5."""
    required = [_id_column(path, path_column)]
    joined = _join(path, required, records)
    every = list(label_columns(path, path_column).values())
    values = score_columns.read(path, required, every, [row.line for row in joined.rows])
    logits = label.merge(score_columns.of_sigmoids(values, every, path))
    answered = Answers(label.classes, (logits[:, 1] >= 0).astype(int), logits, [])
    return answered, [*joined.notes, *label.notes()]


def _is_a_score(column: str, classes: Sequence[str]) -> bool:
    """Tells a column that is called after a class, or as a score is, even if it holds only 0 and 1."""
    is_a_class = column.removeprefix("is_") in map(scores.comparable, classes)
    return is_a_class or bool(score_columns.by_name([column], classes))


def _id_column(path: Path, path_column: str) -> str:
    """Returns the column that names the images. In a submission that is the first, whatever it is called."""
    candidates = filter(None, ("path", path_column, *ID_COLUMNS))
    known = next((name for name in candidates if tables.has_columns(path, [name])), "")
    return tables.heading(known) or (submissions.columns_of(path) or ["path"])[0]


def _join(path: Path, required: Sequence[str], records: Sequence[Record]) -> _Joined:
    """The first of the `required` columns names the images."""
    column = required[0]
    unused = [name for name in tables.read_header(path, required) if name not in required]
    faults = Faults()
    listed = list(tables.each_row(path, required, (), faults))
    distinct = repeats.each_once(listed, column, required, unused, faults)
    rows = _row_of_each(path, distinct, column, records, faults)
    for row, name in itertools.product(rows, required[1:]):
        if not row.cells[name]:
            faults.add(row.error(f"the {name} for {row.cells[column]} is empty."), "Fill it in.")
    faults.refuse(path)
    notes = repeats.note(len(listed) - len(distinct))
    if len(distinct) > len(rows):
        notes.append(f"{len(distinct) - len(rows):,} of its rows are of other images.")
    return _Joined(rows, unused, notes)


def _row_of_each(
    path: Path, listed: list[tables.Row], column: str, records: Sequence[Record], faults: Faults
) -> list[tables.Row]:
    """Matches paths as the data lists them; or as files, from the table's folder or the current one; or by name."""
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
    if not any(key in by_path for key in keys):
        by_path, keys = _by_name_alone(by_path, records) or (by_path, keys)
    example = f" Its paths look like {listed[0].cells[column]}." if listed else ""
    for record, key in zip(records, keys, strict=True):
        if key not in by_path:
            faults.add(f"{path} has no row for {record.id}.", f"Give each image of the data one.{example}")
    return [by_path[key] for key in keys if key in by_path]


def _by_name_alone(
    by_path: dict[str, tables.Row], records: Sequence[Record]
) -> tuple[dict[str, tables.Row], list[str]] | None:
    """A submission gives an image's name without its folder, or its suffix. That will do where no two share one."""

    def stem(name: str) -> str:
        file = Path(plain(name))
        return file.stem if folders.has_image_suffix(file) else file.name

    by_stem = {stem(name): row for name, row in by_path.items() if "/" not in name}
    keys = [stem(record.id) for record in records]
    return (by_stem, keys) if len(by_stem) == len(by_path) and len(set(keys)) == len(keys) else None
